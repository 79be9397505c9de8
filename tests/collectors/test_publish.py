"""sacct's text, as it really comes."""

import fcntl
import io
import json
import subprocess
import termios

import pytest

from benchmarks.measuring import resident_mib
from gpu_metrics.schedulers.slurm.client import parsable
from tests.cluster import wait_until
from tests.conftest import GPU_METRICS
from tests.live.tools import PATIENCE_S

HEADS = "Account Comment Constraints ElapsedRaw JobID JobName Layout SubmitLine Suspended WorkDir"


def row(number, comment="", constraints="", name="train", line="sbatch a.sh", folder="/home/a"):
    return ["lab", comment, constraints, "5", str(number), name, "", line, "00:00:00", folder]


def text_of(rows, delimiter="|", ending="\n"):
    return "".join(delimiter.join(cells) + ending for cells in (HEADS.split(), *rows))


@pytest.mark.parametrize(("delimiter", "ending"), [("|", "\n"), ("|#", "\r\n"), ("|", "|\n")])
def test_line_breaks_and_delimiters_in_fields_come_through_whole(publish, delimiter, ending):
    rows = [
        row(1, name="two\nlines", line="sbatch --wrap \n\necho a\n"),
        row(2, name=f"a{delimiter}b", line=f"sbatch --wrap a {delimiter} b {delimiter} c"),
        row(3, constraints=f"a100{delimiter}h100", folder=f"/x{delimiter}y"),
        row(4, comment=f"why not{delimiter}z\nmore", name=" a\rb\x85 é "),
        row(5),
    ]
    done = publish("\ufeff" + text_of(rows, delimiter, ending))
    assert (done.rows, done.stderr, done.returncode) == (rows, "", 0)


def test_a_row_that_cannot_be_read_is_named_and_costs_no_other(publish):
    lines = text_of([row(1, name="a\nb"), row(2), row(3, "c", "a|b"), row(4)]).splitlines(True)
    lines[3:3] = ["lab|||5|9|cut short\n"]
    lines += ["sacct: error: lost\n", lines[0], lines[-1]]
    done = publish("".join(lines))
    assert ([cells[4] for cells in done.rows], done.returncode) == (["1", "2", "4", "4"], 1)
    assert [line.split(": ", 1)[1] for line in done.stderr.splitlines()] == [
        "in.txt, line 4: left out, because its 6 fields do not fit the header's 10",
        "in.txt, line 6: left out, because it is unclear which field holds the delimiter",
        "in.txt, line 8: left out, because its 1 fields do not fit the header's 10",
    ]
    assert publish("".join(lines), "--ignore-line-errors").returncode == 0


def test_a_line_break_in_the_last_or_first_column(publish):
    assert publish("JobID|JobName\n1|a\n\nb\n2|c\n\n").rows == [["1", "a\n\nb"], ["2", "c"]]
    assert publish("JobName|JobID\na\nb|1\nc|2\n").rows == [["a\nb", "1"], ["c", "2"]]


@pytest.mark.parametrize(
    ("mode", "names"),
    [("backslashreplace", ["caf\\xe9"]), ("replace", ["caf\ufffd"]), ("strict", [])],
)
def test_bytes_that_are_not_utf8(publish, mode, names):
    done = publish(b"JobID|JobName\n1|caf\xe9\n2|x\n", "--sacct-output-io-errors", mode)
    assert [name for _, name in done.rows] == [*names, "x"]
    assert ("line 2" in done.stderr) == (not names)


def test_the_locale_does_not_matter(publish):
    done = publish("JobID|JobName\n1|café\n", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (done.rows, done.stderr) == ([["1", "café"]], "")


def test_unknown_times_and_the_hour_that_a_clock_change_repeats(publish):
    text = (
        "JobID|Partition|Submit|Start|End|Elapsed\n"
        "1|a|2026-10-25T02:40:00|2026-10-25T02:50:00|2026-10-25T02:10:00|00:20:00\n"
        "1.0||2026-10-25T01:00:00|2026-10-25T01:00:00|2026-10-25T02:30:00|02:30:00\n"
        "2|b|2026-10-25T12:00:00|None|Unknown|00:00:00\n"
        "3|b|1792922400|2026-10-25T10:00:00Z|2026-10-25T13:00:00+0200|01:00:00\n"
        "4|b|2026-13-45T12:00:00|None|Unknown|00:00:00\n"
    )
    done = publish(text, "--sacct-timezone=Europe/Zurich", "--heterogeneous-cluster-v1")
    assert [[cell.removeprefix("2026-10-25T") for cell in cells[2:5]] for cells in done.rows] == [
        ["02:40:00+02:00", "02:50:00+02:00", "02:10:00+01:00"],
        ["01:00:00+02:00", "01:00:00+02:00", "02:30:00+01:00"],
        ["12:00:00+01:00", "None", "Unknown"],
        ["11:00:00+01:00", "11:00:00+01:00", "12:00:00+01:00"],
    ]
    assert [(record["end_ds"], record["derived_cluster"]) for record in done.records] == [
        *(("2026-10-24", "c.a"), ("2026-10-24", "c.a"), (None, "c.b"), ("2026-10-25", "c.b"))
    ]
    assert "line 6: left out, because it has a time" in done.stderr
    assert publish(text, TZ="Europe/Zurich").rows == done.rows


@pytest.mark.parametrize(
    ("text", "words", "status", "cause"),
    [
        ("", (), 1, "in.txt is empty"),
        ("JobID   JobName\n------- -------\n", (), 1, "line 1: it is not a header"),
        ("JobID|JobName\r1|a\r", (), 1, "line 1: its lines end in CR alone"),
        ("JobID\n", ("--sacct-timezone=Mars",), 2, "give a zone"),
        ("JobID\n", ("--sink=kafka",), 2, "give file, otel, stdout"),
        ("JobID\n", ("--sink=file",), 2, "needs -o file_path"),
        ("JobID\n", ("--sink=file", "--sink-opt", "path=x"), 2, "takes file_path"),
        ("JobID\n", ("--sink=otel",), 2, "needs -o otel_endpoint"),
        ("JobID\n", ("--sink-opts", "x"), 2, "KEY=VALUE"),
        ("JobID\n", ("--chunk-size=big",), 2, "give bytes"),
    ],
)
def test_bad_input_is_one_line(publish, text, words, status, cause):
    done = publish(text, *words)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (status, 1, True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("cat /dev/zero", "line 1: it is over 8,000,000 characters long"),
        ("echo 'JobID|State'; echo '1|'; cat /dev/zero", "on line 2: over 8,000,000 characters"),
        ("echo 'JobID|State'; echo '1|'; cat /dev/urandom", "on line 2: over 10,000 lines"),
    ],
)
def test_endless_text_without_rows_is_refused_in_one_line(environ, source, cause):
    capped = f"prlimit --as={500 << 20} --cpu=20 {GPU_METRICS}"
    command = f"({source}) 2>/dev/null | {capped} collect sacct_publish --cluster=c"
    done = subprocess.run(command, shell=True, env=environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True)
    assert done.stdout.count("\n") == source.count("1|")


def rows_in(text):
    return [row for _, row in parsable.Reader(io.StringIO(text), None).rows(print, print)]


@pytest.mark.parametrize("line", ["\n", "more of the name\n", "JobID|JobName\n"])
def test_no_kind_of_line_may_follow_a_row_for_ever(line):
    with pytest.raises(parsable.PastLimit, match="10,000 lines"):
        rows_in("JobID|JobName\n1|a\n" + line * 10_001)


def test_the_search_for_a_row_is_limited_too(monkeypatch):
    monkeypatch.setattr(parsable, "MAX_STRETCH_CPU_S", 0.02)
    with pytest.raises(parsable.PastLimit, match="CPU time"):
        rows_in("Comment|JobName|WorkDir|JobID\n" + "a|b\n" * 5000)


def test_the_longest_submit_lines_that_slurm_keeps_are_within_the_limit():
    line = "x" * (2 << 20)
    assert (
        rows_in("JobID|SubmitLine\n" + f"1|{line}\n" * 5)
        == [{"JobID": "1", "SubmitLine": line}] * 5
    )


def is_drained(pipe):
    return not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def test_it_streams_in_constant_memory_and_delivers_what_it_has_on_term(environ, tmp_path):
    out = tmp_path / "out.jsonl"
    command = [GPU_METRICS, "collect", "sacct_publish", "--cluster=c", "--sink=file"]
    with subprocess.Popen(
        [*command, "-o", f"file_path={out}"],
        env=environ,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdin.write(text_of([]).encode())
        peaks_mib, count = [], 0
        for more in (5_000, 15_000):
            for count in range(count + 1, count + more + 1):  # noqa: B020
                process.stdin.write(("|".join(row(count, line="x" * 1000)) + "\n").encode())
            process.stdin.flush()
            wait_until(
                lambda n=count: out.exists() and out.stat().st_size > 1150 * (n - 1500), "rows"
            )
            peaks_mib.append(resident_mib(process.pid, "VmHWM"))
        wait_until(lambda: is_drained(process.stdin), "the last rows to be read")
        process.terminate()
        assert (process.wait(PATIENCE_S), b"line 20001 of" in process.stderr.read()) == (1, True)
    assert peaks_mib[1] - peaks_mib[0] < 5
    ids = [json.loads(line)["sacct"]["JobID"] for line in out.read_text().splitlines()]
    assert ids == [str(number + 1) for number in range(20_000)]
