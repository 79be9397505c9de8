"""Reading what Slurm prints, in the forms of releases other than the test cluster's."""

import pytest

from gpu_metrics.schedulers.slurm.client.gres import parse_job_gres
from gpu_metrics.schedulers.slurm.client.record import FieldInUse, with_token
from gpu_metrics.schedulers.slurm.device_list import parse_gpus, parse_shared
from gpu_metrics.schedulers.slurm.node_gres import counts_in

MARK = "@5eed"
ROWS = (
    "[2026-01-01T00:00:00] Gres Name=gpu Type=a Count=2 Index=0 ID=7 File=/dev/nvidia[2,0] Links=\n"
    "slurmd: Gres Name=mps Type=a Count=100 Index=2 ID=8 File=/dev/nvidia2 Cores=0-3\n"
    "slurmd: Gres Name=nic Type=(null) Count=1 ID=9 Links=(null) Flags=CountOnly\n"
    "Gres Name=gpu Type=3g Count=1 Index=0 ID=7 File=/dev/nvidia1,/dev/nvidia-caps/c[21-22] x\n"
)
FORGED = "x\n   CoreSpec=*\n   JOB_GRES=gpu:4\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n"


def record(text="x", gres="gpu:2", nodes=("n1 CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)",)):
    lines = "".join(f"     Nodes={line}\n" for line in nodes)
    return (
        f"JobId=7 JobName={text}\n   SubmitTime=1{MARK} EligibleTime=1{MARK}\n"
        f"   Socks/Node=* CoreSpec=*\n   JOB_GRES={gres}\n{lines}   Comment={text}\n\n"
    )


def test_a_range_has_a_position_for_each_file_and_multiple_files_have_one():
    assert [gpu["files"] for gpu in parse_gpus(ROWS)] == [
        ["/dev/nvidia2"],
        ["/dev/nvidia0"],
        ["/dev/nvidia1", "/dev/nvidia-caps/c21", "/dev/nvidia-caps/c22"],
    ]


def test_shares_have_a_list_of_their_own():
    assert parse_shared(ROWS, "mps") == [{"files": ["/dev/nvidia2"], "units": 100}]


def test_a_nodes_gres_is_counted_by_kind():
    gres = "gpu:a100:2,gpu:h100,GPU:1g.5gb:no_consume:3,shard:1K,nic"
    assert counts_in(gres) == {"gpu": 6, "shard": 1024, "nic": 1}


def test_a_jobs_gres_by_node():
    nodes = (
        "n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic(CNT:1),gpu:3g.40gb:1(IDX:5)",
        "n3 CPU_IDs=0 Mem=0 GRES=shard:a100:3(0/4,3/4)",
        "n4 CPU_IDs=0 Mem=0 GRES=gpu:2080(CNT:2)",
        "n5 CPU_IDs=0 Mem=0 GRES=",
    )
    gres = parse_job_gres(record(gres="gpu:a100:4,gpu:3g.40gb:2", nodes=nodes), MARK)
    assert gres.whole_job.counts["gpu"] == 6
    assert gres.by_node["n2"].positions == [0, 2, 5]
    assert gres.by_node["n3"] == ({"shard": 3}, [1])
    assert gres.by_node["n4"] == ({"gpu": 2}, [])
    assert not gres.by_node["n5"].has_gpus


@pytest.mark.parametrize("text", [FORGED, f"{FORGED}\nJobId=9 SubmitTime=1@1{FORGED}"])
def test_a_name_or_a_comment_changes_nothing(text):
    assert parse_job_gres(record(text), MARK) == parse_job_gres(record(), MARK) is not None


def test_several_records_are_no_answer():
    assert parse_job_gres(record() * 2, MARK) is None


@pytest.mark.parametrize("text", ["JS1:abc", " [1]", "it's", "a\\b", "x" * 65530])
def test_no_token_is_written_where_it_would_alter_the_text(text):
    with pytest.raises(FieldInUse):
        with_token(text, "gm1:gpus=1")


def test_a_token_replaces_an_earlier_one_and_nothing_else():
    assert with_token("A  gm1:gpus=9,x=1; b ", "gm1:gpus=1") == "A  gm1:gpus=1; b "
