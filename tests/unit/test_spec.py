"""SPEC, in the plugin's C and in Python."""

import ctypes
import os
import random
import subprocess

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.spec import Spec, parse_spec
from tests.cluster import REPOSITORY

INVALID, ON, OFF = range(3)


@pytest.fixture(scope="module")
def check_in_c(compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "open.c").write_text(
        '#include "spec.c"\nint check(char *s) { return spec_check(s); }'
    )
    options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}/spank"]
    subprocess.run(["cc", *options, "-o", "spec.so", "open.c"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "spec.so"))
    return lambda text: library.check(os.fsencode(text))


def check_in_python(text):
    try:
        return OFF if parse_spec(text).off else ON
    except Failure:
        return INVALID


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("", Spec()),
        ("(null)", Spec()),
        ("off", Spec(off=True)),
        ("interval=2", Spec(interval_s=2)),
        ("interval=1s500ms", Spec(interval_s=1.5)),
        ("interval=0.1m,report=out", Spec(interval_s=6, report_dir="out")),
        ("report=a,off,report=\n\udcff", Spec(report_dir="a,off,report=\n\udcff")),
    ],
)
def test_valid(text, spec, check_in_c):
    assert parse_spec(text) == spec
    assert check_in_c(text) == (OFF if spec.off else ON)


@pytest.mark.parametrize(
    "text",
    [
        *("on", "OFF", "offx", "off,", ",off", " off", "report=", "report", "interval="),
        *("interval=999ms", "interval=10.1", "interval=1e0", "interval=nan", "interval=+2"),
        *("interval=1s2", "interval=2\n", "interval=\uff12"),
        pytest.param("report=" + "x" * 4090, id="too long"),
    ],
)
def test_invalid(text, check_in_c):
    assert check_in_python(text) == check_in_c(text) == INVALID


def test_both_agree_on_scrambled_input(check_in_c):
    chance = random.Random(2)
    pieces = [
        "off",
        ",",
        ",",
        "interval=",
        "interval=",
        "report=",
        "1",
        "5",
        "0",
        ".",
        "s",
        "m",
        "h",
    ]
    texts = {"".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(60_000)}
    verdicts = {text: check_in_python(text) for text in texts}
    assert set(verdicts.values()) == {INVALID, ON, OFF}
    assert [text for text in texts if check_in_c(text) != verdicts[text]] == []
