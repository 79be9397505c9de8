"""The token on the job's record, beside whatever else is there."""

import re
import shlex


def test_text_already_on_the_record_survives(cluster):
    keeps_case = cluster.release >= (23, 2)
    gets_token = {
        "billing code 7, gpu_h=1": True,
        "Mixed Case": keeps_case,
        "JS1:h4siaaaa": False,
        '{"project": "x"}': False,
        "gm1:gpus=99,util=1 after": True,
    }
    jobs = {text: cluster.submit("--gres=gpu:1 --hold", "true") for text in gets_token}
    for text, job in jobs.items():
        cluster.run(f"scontrol update job={job} AdminComment={shlex.quote(text)}")
        cluster.run(f"scontrol release {job}")
    cluster.settle(",".join(jobs.values()))

    for text, job in jobs.items():
        (comment,) = cluster.sacct(job, "AdminComment")
        if text.startswith("gm1:"):
            assert re.fullmatch(r"gm1:gpus=1,\S+ after", comment)
        elif gets_token[text]:
            assert re.fullmatch(rf"{text} gm1:gpus=1,\S+", comment)
        else:
            assert comment == text
            assert f"job {job}: no token in AdminComment" in "".join(cluster.syslog())
        assert cluster.summary(job)["final"]


def test_record_field_chooses_where_the_token_goes(cluster):
    for field, expected in (("SystemComment", r"\|gm1:\S+"), ("none", r"\|")):
        cluster.configure(record_field=field)
        job = cluster.finish("--gres=gpu:1", "true")
        assert re.fullmatch(expected, cluster.sacct(job, "AdminComment,SystemComment")[0])
        assert cluster.summary(job)["job"]["state"] == "COMPLETED"


def test_while_accounting_is_down_reports_come_and_the_record_waits(cluster):
    cluster.stop("slurmdbd")
    try:
        swept = cluster.finish("-w node1 --gres=gpu:1 --gpu-metrics", "true")
        retried = cluster.finish("-w node2 --gres=gpu:1", "true")
        assert cluster.summary(swept)["job"]["state"] == "COMPLETED"
        cluster.run(f"rm gpu-metrics-{swept}.txt", "alice")
        assert f"job {swept} stays queued: sacct failed" in cluster.syslog()[0]
        assert cluster.attempt("gpu-metrics sweep", host="node1").returncode == 1
    finally:
        cluster.start_slurmdbd()

    cluster.finish("-w node2 --gres=gpu:1", "true")
    assert cluster.token(retried)["gpus"] == "1"
    assert cluster.run("gpu-metrics sweep", host="node1") == f"finished job {swept}\n"
    assert cluster.token(swept)["gpus"] == "1"
    assert cluster.run("gpu-metrics sweep", host="node1") == ""
    assert cluster.attempt(f"ls gpu-metrics-{swept}.txt", "alice").returncode != 0
