"""config.yaml."""

from pathlib import Path

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.reader import parse_settings
from gpu_metrics.config.settings import Settings
from tests.cluster import REPOSITORY

FILE = Path("/etc/gpu-metrics/config.yaml")
EVERY_KEY = """\
mode: off
partitions: [gpu, 010, no]
report: always
store: /shared/gpu métrics
state_dir: /tmp/state
store_user: gpustore
readers: helpdesk
interval: 2500ms
merge_wait: 1m30s
record_field: none
advice_after: 45
advice_rules: /srv/rules.yaml
templates: ours
array_reports: beside
co2_g_per_kwh: 230
price_per_kwh: .25
price_per_gpu_hour: 0
currency: €
on_summary: /bin/mail-it --to 'a b' $HOME
"""


@pytest.mark.parametrize(
    "content",
    [
        EVERY_KEY.encode(),
        EVERY_KEY.replace("\n", "  \r\n").encode("utf-8-sig"),
        EVERY_KEY.encode("utf-16"),
        EVERY_KEY.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
        (
            "---\n" + EVERY_KEY.replace("[gpu, 010, no]", "gpu,010, no").replace("off", '"Off"')
        ).encode(),
        EVERY_KEY.replace(
            "/bin/mail-it --to 'a b' $HOME", "[/bin/mail-it, --to, a b, $HOME]"
        ).encode(),
    ],
)
def test_every_key_however_the_file_was_saved(content):
    assert parse_settings(content, FILE) == Settings(
        mode="off",
        partitions=("gpu", "010", "no"),
        report="always",
        store=Path("/shared/gpu métrics"),
        state_dir=Path("/tmp/state"),
        store_user="gpustore",
        readers="helpdesk",
        interval_s=2.5,
        merge_wait_s=90,
        record_field=None,
        advice_after_s=45,
        advice_rules=Path("/srv/rules.yaml"),
        templates=Path("ours"),
        array_reports="beside",
        co2_g_per_kwh=230,
        price_per_kwh=0.25,
        price_per_gpu_hour=0,
        currency="€",
        on_summary=("/bin/mail-it", "--to", "a b", "$HOME"),
    )


@pytest.mark.parametrize(
    "content",
    [(REPOSITORY / "etc/config.yaml").read_bytes(), b"", b"---\n# no keys\n", b"readers:"],
)
def test_the_shipped_file_and_empty_ones_give_the_defaults(content):
    assert parse_settings(content, FILE) == Settings()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nmod: off", "line 2: unknown key 'mod'; the keys are mode, partitions,"),
        (b"mode: yes", "mode must be opt-out, always, opt-in or off, not 'yes'"),
        (b"mode: [off]", "mode must be opt-out, always, opt-in or off, not this list"),
        (b"partitions: {a: b}", "partitions must be all, or a list of partition names"),
        (b"partitions: []", "partitions must be all, or a list of partition names"),
        (b"interval: 11s", "interval must be a duration from 1s to 10s, not '11s'"),
        (b"merge_wait: 1:30", "merge_wait must be a duration such as 500ms, 5s or 1m30s"),
        (b"advice_after: -5", "advice_after must be a duration"),
        (b"store: here", "store must be an absolute path"),
        (b"readers: true", "readers must be none, everyone or a group name, not 'true'"),
        (b"store_user: 1.5", "store_user must be a user name"),
        (b"record_field: Comment", "must be AdminComment, SystemComment or none"),
        (b"price_per_kwh: 0,25", "price_per_kwh must be none, or a number such as 0.25"),
        (b"co2_g_per_kwh: -1", "co2_g_per_kwh must be none, or a number"),
        (b"on_summary: mail root", "on_summary must be none, or a program's absolute path"),
        (b"on_summary: []", "on_summary must be none, or a program's absolute path"),
        (b"partitions: &a [*a]", "nested too deeply"),
        (b"schema: 2", "schema must be 1"),
        (b"mode: off\nmode: always", "line 2: mode is set twice"),
        (b"mode: off\n\treport: flag", "line 2: not valid YAML"),
        (b"mode=off", "expected lines of `key: value`"),
        (b"# caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_fault_is_one_line_with_the_file_the_key_and_what_is_allowed(content, message):
    with pytest.raises(Failure) as raised:
        parse_settings(content, FILE)
    assert str(raised.value).startswith(str(FILE))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("key", ["store_user", "readers"])
def test_an_account_that_does_not_exist_is_named(key):
    with pytest.raises(Failure, match=f"{FILE}: {key} must be .* not 'no-such'"):
        parse_settings(f"{key}: no-such".encode(), FILE).store_spec()
