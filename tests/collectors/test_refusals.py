"""What counts as a delivery, and what becomes of records that a receiver refuses."""

import json
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)

from gpu_metrics.collectors import loop, set_aside
from gpu_metrics.collectors.api import Context, Payload, ResumePoint, label
from gpu_metrics.collectors.builtin.resend import resend
from gpu_metrics.collectors.outbox import Outbox, Retries
from gpu_metrics.collectors.sinks.otel import OtelSink
from tests.collectors.receiver import Receiver

OK = (200, {}, b"")
PROTOBUF = {"Content-Type": "application/x-protobuf"}
BAD_DATA = (400, PROTOBUF, Status(message="a bad value").SerializeToString())


@dataclass(kw_only=True)
class Log(Payload):
    JobID: str
    place: int = label()
    size: int = 7


class Gauge(Log):
    is_metric = True


both_kinds = pytest.mark.parametrize("kind", [Log, Gauge])


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


@pytest.fixture
def run(receiver, tmp_path):
    """One pass over what a function of the context yields, followed by a resume point."""

    def run_pass(collect, file=tmp_path / "aside"):
        ticker = SimpleNamespace(is_stopped=False, sleep=lambda _: True)
        context, moves = Context(1, True, False, "", ticker), []
        keep = partial(set_aside.set_aside, file, context.report)
        outbox = Outbox(OtelSink(receiver.url), 0, Retries(1, 0), ticker, keep)
        point = ResumePoint(partial(moves.append, 1))
        is_whole = loop.run(lambda: [*collect(context), point], context, outbox)
        lines = file.read_text().splitlines() if file.is_file() else []
        aside = [json.loads(line)["name"].removeprefix("job ") for line in lines]
        return SimpleNamespace(is_whole=is_whole, has_moved=bool(moves), aside=aside)

    return run_pass


def records(kind, *names):
    return lambda _context: [kind(JobID=name, place=n) for n, name in enumerate(names)]


def taken(receiver):
    entries = receiver.logs + [labels for labels, _ in receiver.gauges.get("size", [])]
    return [entry["JobID"] for entry in entries if "JobID" in entry]


def rejecting(kind, count):
    if kind.is_metric:
        answer = ExportMetricsServiceResponse(partial_success={"rejected_data_points": count})
    else:
        answer = ExportLogsServiceResponse(partial_success={"rejected_log_records": count})
    answer.partial_success.error_message = "see the manual"
    return 200, PROTOBUF, answer.SerializeToString()


@both_kinds
@pytest.mark.parametrize("status", [301, 304, 308, 400, 401, 404, 413, 429, 500, 503])
def test_a_receiver_that_takes_nothing_costs_nothing(receiver, run, kind, status):
    with Receiver() as elsewhere:
        headers = {"Location": f"{elsewhere.url}/v1/logs", "Retry-After": "3600"}
        receiver.answer_to = lambda _: (status, headers, b"")
        done = run(records(kind, "a", "b", "c"))
    assert (done.is_whole, done.has_moved, done.aside, taken(elsewhere)) == (False, False, [], [])


@pytest.mark.parametrize(
    "answer", [(200, {"Content-Type": "text/html"}, b"<html>Sign in"), rejecting(Log, 9)]
)
def test_nor_does_a_200_that_takes_nothing(receiver, run, answer):
    receiver.answer_to = lambda _: answer
    done = run(records(Log, "a", "b"))
    assert (done.has_moved, done.aside) == (False, [])


def test_a_receiver_that_turns_to_refusing_everything_has_nothing_set_aside(receiver, run):
    receiver.statuses = [413, 200, *[400] * 99]
    done = run(records(Log, "a", "b", "c", "d"))
    assert (done.has_moved, done.aside, taken(receiver)) == (False, [], ["a", "b"])


@pytest.mark.parametrize("answer", [(202, {}, b"OK"), (204, {}, b""), rejecting(Log, 0)])
def test_any_other_2xx_is_a_delivery(receiver, run, answer):
    receiver.answer_to = lambda _: answer
    done = run(records(Log, "a"))
    assert (done.is_whole, done.has_moved, done.aside) == (True, True, [])


@both_kinds
@pytest.mark.parametrize("names", ["BAD", "a b BAD c d", "BAD1 BAD2 a BAD3", "BAD1 BAD2"])
def test_only_the_refused_records_are_set_aside(receiver, run, kind, names):
    receiver.answer_to = lambda request: BAD_DATA if b"BAD" in request else OK
    done = run(records(kind, *names.split()))
    assert (done.is_whole, done.has_moved) == (False, True)
    assert done.aside == [name for name in names.split() if "BAD" in name]
    assert taken(receiver) == [name for name in names.split() if "BAD" not in name]


@both_kinds
def test_a_chunk_that_is_only_too_large_is_split(receiver, run, kind):
    receiver.answer_to = lambda request: (413, {}, b"") if len(request) > 2500 else OK
    names = [letter * 1000 for letter in "abcdefg"]
    done = run(records(kind, *names))
    assert (done.is_whole, done.aside, taken(receiver)) == (True, [], names)


@both_kinds
def test_a_partial_success_is_kept_whole_and_not_sent_again(receiver, run, kind):
    receiver.answer_to = lambda _: rejecting(kind, 1)
    done = run(records(kind, "a", "b"))
    assert (done.is_whole, done.has_moved) == (False, True)
    assert done.aside == taken(receiver) == ["a", "b"]


def test_the_resume_point_stays_if_a_record_cannot_be_set_aside(receiver, run, tmp_path):
    receiver.statuses = [400]
    assert not run(records(Log, "a"), file=tmp_path).has_moved


def test_a_gauge_is_sent_again_with_its_labels_and_its_first_time(receiver, run, tmp_path):
    receiver.statuses = [400]
    run(records(Gauge, "a"))
    file = tmp_path / "aside"
    entry = json.loads(file.read_text()) | {"time": 1000}
    file.write_text(f'{{"schema":1,"ti\n{json.dumps(entry)}\n{{"schema":2}}\n')
    assert not run(partial(resend.collect, file=file), tmp_path / "again").is_whole
    assert receiver.gauges["size"] == [({"JobID": "a", "place": 0}, 7)]
    assert receiver.gauge_times_ns[-1] == 1000 * 10**9


def test_an_administrator_is_told_and_sends_it_again(receiver, publish, gpu_metrics, tmp_path):
    receiver.answer_to = lambda request: BAD_DATA if b"BAD" in request else OK
    done = publish("JobID|JobName\n1|a\n2|BAD\n3|c\n", *receiver.options)
    (file,) = tmp_path.glob(".local/state/gpu-metrics.collect/sacct_publish.*.refused.jsonl")
    reason = f"{receiver.url}/v1/logs answered 400 Bad Request: a bad value"
    assert done.stderr == f"gpu-metrics: set aside job 2 in {file}: {reason}\n"
    assert (done.returncode, file.stat().st_mode & 0o777) == (1, 0o600)
    assert json.loads(file.read_text())["schema"] == 1
    del receiver.answer_to
    assert gpu_metrics("collect", "resend", file, *receiver.options).returncode == 0
    assert [entry["sacct.JobID"] for entry in receiver.logs] == ["1", "3", "2"]
    assert receiver.logs[2].keys() == receiver.logs[0].keys()
