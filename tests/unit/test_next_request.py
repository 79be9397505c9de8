"""The lines for a job's next run. tests/slurm/test_next_run.py gives such lines to real Slurm."""

import copy

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm.client.request import (
    REQUEST_FIELDS,
    request_of,
    with_submit_line,
)
from tests.flux.test_captured import JOBS, parsed
from tests.scenes import HOUR, gpu, outcome_of

BUSY, IDLE, STARVED = gpu((HOUR, 90)), gpu((HOUR, 0)), gpu((HOUR, 20))
FAULTY = gpu((HOUR, 90), ecc_uncorrected=1)


def asked(submit_line="sbatch train.sh", **printed):
    """From squeue's fields."""
    row = dict.fromkeys(REQUEST_FIELDS, "N/A") | {"ReqNodes": "", "MinMemory": "0"}
    row |= {"NumTasks": "1", "cpus-per-task": "1", "BatchFlag": "1", "tres-alloc": "cpu=1,node=1"}
    row |= {name.replace("_", "-"): text for name, text in printed.items()}
    return with_submit_line(request_of(row), submit_line)


def lines_of(*nodes, **details):
    return outcome_of(*nodes, **details).summary["next_request"]


def changes_of(*nodes, **details):
    lines = lines_of(*nodes, **details)
    return {line["option"]: line["replaces"] for line in lines if line["is_changed"]}


@pytest.mark.parametrize(
    ("request_", "changes"),
    [
        (asked(tres_per_node="gres:gpu:4"), {"--gres=gpu:2": "gpu:4"}),
        (asked(tres_per_node="gres/gpu:a100=4"), {"--gres=gpu:a100:2": "gpu:a100:4"}),
        (asked(tres_per_node="gres:gpu:4,gres:ssd:9G"), {"--gres=gpu:2,ssd:9G": "gpu:4,ssd:9G"}),
        (asked(tres_per_job="gres:gpu:h100:4"), {"--gpus=h100:2": "h100:4"}),
        (asked(tres_per_task="cpu=2,gres/gpu=2", NumTasks="2"), {"--gpus-per-task=1": "2"}),
        (asked(tres_per_task="gres:gpu:1", NumTasks="4"), {"--ntasks=2": "4"}),
        (asked(tres_per_socket="gres:gpu:2"), {"--gres=gpu:2": "--gpus-per-socket=2"}),
        (
            asked("sbatch -J a --gpus-per-node 4 train.sh", tres_per_node="gres:gpu:4"),
            {"--gpus-per-node=2": "4"},
        ),
        (asked(tres_per_node="gres:gpu:a100:2,gres:gpu:h100:2"), {}),
        (None, {"--gres=gpu:2": "gpu:4"}),
    ],
)
def test_fewer_gpus_are_asked_for_as_the_job_asked(request_, changes):
    assert changes_of([BUSY, BUSY, IDLE, IDLE], request=request_) == changes


def test_every_finding_goes_into_one_request_with_the_lines_that_stay():
    request = asked(
        tres_per_node="gres:gpu:4",
        cpus_per_task="8",
        MinMemory="4G",
        tres_alloc="cpu=8,mem=32G,node=1",
        ReqNodes="n0",
    )
    faulty = gpu((HOUR, 20), ecc_uncorrected=1)
    facts = {"cpus": 8, "cpu_used_s": 8 * HOUR, "time_limit_s": 30 * HOUR}
    lines = lines_of([STARVED, faulty, IDLE, IDLE], request=request, **facts)
    assert [(line["line"], line["replaces"]) for line in lines] == [
        ("#SBATCH --nodes=1", None),
        ("#SBATCH --gres=gpu:2", "gpu:4"),
        ("#SBATCH --cpus-per-task=16", "8"),
        ("#SBATCH --mem-per-cpu=2G", "4G"),
        ("#SBATCH --time=1-06:00:00", None),
        ("#SBATCH --exclude=n0", "--nodelist=n0"),
    ]


def test_a_session_gets_options_and_no_lines_of_a_script():
    request = asked("salloc --gres=gpu:1 -t 480", tres_per_node="gres:gpu:1", BatchFlag="0")
    load = gpu((600, 9), (3000, 0))
    lines = lines_of([load], request=request, interactive=True, time_limit_s=8 * HOUR)
    assert [line["line"] for line in lines] == ["--nodes=1", "--gres=gpu:1", "--time=00:30:00"]


@pytest.mark.parametrize(
    ("submit_line", "overrides"),
    [("sbatch -N 1 --gres=gpu:2 t.sh", True), ("sbatch --parsable t.sh --gres=gpu:2", False)],
)
def test_it_says_when_the_command_line_would_override_the_script(submit_line, overrides):
    lines = lines_of([BUSY, IDLE], request=asked(submit_line, tres_per_node="gres:gpu:2"))
    assert ("command line" in lines[1]["scope"]) == overrides


@pytest.mark.parametrize("load", [BUSY, gpu((400, 0), (3200, 90))])
def test_there_are_no_lines_unless_a_change_is_ready_to_paste(load):
    assert lines_of([load], request=asked(tres_per_node="gres:gpu:1")) == []


@pytest.mark.parametrize(
    ("change", "node", "changes"),
    [
        (
            "-p mig --gres=gpu:1g.10gb:1",
            [BUSY],
            {"--gpus=1g.10gb:1": "1", "--partition=mig": "gpu"},
        ),
        ("--gres=shard:2", [BUSY], {"--gres=shard:2": "--gpus=1"}),
        ("#SBATCH -C 'a|b' --nice", [BUSY], {"--constraint='a|b'": None, "--nice": None}),
        ("--exclude=n7", [FAULTY], {"--exclude=n0,n7": None}),
        ("-p mig --gres=gpu:1g.10gb:3", [BUSY, IDLE], {"--gpus=1": "2"}),
        ("module load cuda", [BUSY], {}),
        ("--comment={name}", [BUSY], {}),
    ],
)
def test_a_sites_own_change_goes_in_unless_it_contradicts_graver_advice(
    tmp_path, change, node, changes
):
    (tmp_path / "advice.yaml").write_text(
        "rules:\n  ours:\n    severity: info\n    headline: Ours\n    job: {held_s: above 0}\n"
        f'    change: {{slurm: "{change}"}}\n'
    )
    details = {"settings": Settings(file=tmp_path / "config.yaml"), "job": {"partition": "gpu"}}
    request = asked(tres_per_job=f"gres:gpu:{len(node)}")
    assert changes_of(node, request=request, name="a\n--uid=0", **details) == changes


def under_flux(name, *nodes, command=None):
    jobspec = copy.deepcopy(JOBS[name]["jobspec"])
    jobspec["tasks"][0]["command"] = command or ["train"]
    facts = parsed(name, jobspec=jobspec).facts
    known = {"request": facts.request, "slots": facts.slots, "cpus": 8 * len(nodes)}
    lines = lines_of(*nodes, job={"scheduler": "flux", "partition": None}, **known)
    return [(line["line"], line["replaces"]) for line in lines]


def test_a_flux_job_that_used_one_gpu_of_one_node():
    assert under_flux("completed", [BUSY, IDLE], [IDLE, IDLE]) == [
        ("--nodes=1", "2"),
        ("--ntasks=1", "2"),
        ("--gpus-per-task=1", "2"),
        ("--cores-per-task=1", None),
    ]


def test_a_flux_script_gives_up_its_whole_nodes_and_keeps_its_share_of_cores():
    script = ["flux", "broker", "{{tmpdir}}/script"]
    assert under_flux("whole-nodes", *[[BUSY, BUSY, IDLE, IDLE]] * 2, command=script) == [
        ("#flux: --nodes=2", None),
        ("#flux: --nslots=2", None),
        ("#flux: --gpus-per-slot=2", "--gpus-per-slot=1 --exclusive"),
        ("#flux: --cores-per-slot=4", "1"),
        ("#flux: --time-limit=10m", None),
    ]


def test_a_flux_job_of_whole_nodes_that_used_just_the_gpus_it_named():
    lines = under_flux("whole-nodes", *[[BUSY, IDLE]] * 2)
    assert ("--gpus-per-task=1", "--exclusive") in lines
