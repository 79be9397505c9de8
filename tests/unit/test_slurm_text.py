"""Reading what Slurm prints, in the forms of releases other than the test cluster's."""

import pytest

from gpu_metrics.schedulers.slurm.device_list import parse_rows
from gpu_metrics.schedulers.slurm.gres import parse_job_gres
from gpu_metrics.schedulers.slurm.record import FieldInUse, with_token


def record(job_id, name="x", gres="gpu:2", nodes=("n1 CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)",)):
    lines = "".join(f"     Nodes={line}\n" for line in nodes)
    return f"JobId={job_id} JobName={name}\n   UserId=u(1)\n   JOB_GRES={gres}\n{lines}\n"


def test_positions_are_the_order_of_the_gpu_rows():
    gpus = parse_rows(
        "[2026-01-01T00:00:00] Gres Name=gpu Type=a Count=1 Index=2 ID=7 File=/dev/nvidia2 Links=\n"
        "slurmd: Gres Name=mps Type=a Count=100 Index=2 ID=8 File=/dev/nvidia2 Cores=0-3\n"
        "slurmd: Gres Name=nic Type=(null) Count=1 ID=9 Links=(null) Flags=CountOnly\n"
        "Gres Name=gpu Type=3g Count=1 Index=22 ID=7 File=/dev/nvidia0,/dev/nvidia-caps/c21 x\n"
    )
    assert gpus == [
        {"type": "a", "files": ["/dev/nvidia2"], "shares": {"mps": 100}},
        {"type": "3g", "files": ["/dev/nvidia0", "/dev/nvidia-caps/c21"], "shares": {}},
    ]


def test_a_jobs_gres_by_node():
    nodes = (
        "n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0,2),nic(CNT:1),gpu:3g.40gb:1(IDX:5)",
        "n3 CPU_IDs=0 Mem=0 GRES=shard:a100:3(0/4,3/4)",
    )
    gres = parse_job_gres(record(7, gres="gpu:a100:4,gpu:3g.40gb:2", nodes=nodes))
    assert gres.whole_job.counts["gpu"] == 6
    assert gres.by_node["n2"].gpu_positions == [0, 2, 5]
    assert gres.by_node["n3"] == ({"shard": 3}, [])


@pytest.mark.parametrize(
    "name",
    [
        "x\n   JOB_GRES=gpu:4\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n",
        "x\n   JOB_GRES=gpu:4\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\nJobId=9 ",
        "x\n   UserId=u\n   JOB_GRES=gpu:4\n     Nodes=n1 CPU_IDs=0 GRES=gpu:4(IDX:0-3)\nJobId=9 ",
    ],
)
def test_a_name_cannot_claim_other_gpus(name):
    assert parse_job_gres(record(7, name)) is None


@pytest.mark.parametrize("text", ["JS1:abc", " [1]", "it's", "a\\b", "x" * 65530])
def test_no_token_is_written_where_it_would_alter_the_text(text):
    with pytest.raises(FieldInUse):
        with_token(text, "gm1:gpus=1")


def test_a_token_replaces_an_earlier_one_and_nothing_else():
    assert with_token("A  gm1:gpus=9,x=1; b ", "gm1:gpus=1") == "A  gm1:gpus=1; b "


def test_a_gpu_whose_files_have_a_row_each_still_takes_one_position():
    files = ["nvidia1", "nvidia-caps/nvidia-cap147", "nvidia-caps/nvidia-cap148", "nvidia2"]
    files += ["dri/card1", "dri/renderD128", "dri/renderD129", "dri/renderD130"]
    printed = "\n".join(f"Gres Name=gpu Type=x Count=1 Index=0 File=/dev/{file}" for file in files)
    assert [len(gpu["files"]) for gpu in parse_rows(printed)] == [3, 1, 2, 1, 1]
