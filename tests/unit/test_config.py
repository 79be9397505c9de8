"""config.yaml."""

import re
from pathlib import Path

import pytest

from gpu_metrics.admin.doctor.site_checks import check_config
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.mail import MAIL_KEYS, MailSettings
from gpu_metrics.config.reader import NEEDED_KEYS, parse_settings, read_settings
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
pack_after: 30d
record_format: JobStats
mail_from: GPU help <gpu@example.org>
mail_reply_to: help@example.org
mail_domain: Example.org
mail_addresses: addresses.yaml
mail_job_domains: [example.org, lab.example]
mail_admins: a@example.org, b@example.org
sendmail: /usr/bin/msmtp
smtp_server: mail.example.org:2525
smtp_tls: implicit
smtp_ca_file: /etc/ca.pem
smtp_login: gpu
smtp_password_file: password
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
        pack_after_s=30 * 86400,
        record_format="jobstats",
        mail=MailSettings(
            mail_from=("GPU help", "gpu@example.org"),
            mail_reply_to=("", "help@example.org"),
            mail_domain="example.org",
            mail_addresses=Path("addresses.yaml"),
            mail_job_domains=("example.org", "lab.example"),
            mail_admins=("a@example.org", "b@example.org"),
            sendmail="/usr/bin/msmtp",
            smtp_server=("mail.example.org", 2525),
            smtp_tls="implicit",
            smtp_ca_file=Path("/etc/ca.pem"),
            smtp_login="gpu",
            smtp_password_file=Path("password"),
        ),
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
        (b"Mode: off", "unknown key 'Mode'"),
        (b"mdoe: off", "unknown key 'mdoe'"),
        (b"partitions: all\npartition: gpu", "unknown key 'partition'"),
        (b"exclude_partitions: [secret]", "unknown key 'exclude_partitions'"),
        (b"store-user: svc", "unknown key 'store-user'"),
        (b"store_path: /shared", "unknown key 'store_path'"),
        (b"reader: helpdesk", "unknown key 'reader'"),
        (b"main_partitions: [gpu]", "unknown key 'main_partitions'"),
        (b"mail_domain:\n  mode: off", "mail_domain must be none, or a domain"),
        (b"mail_domain: @example.org\nmode: [off", "line 2: not valid YAML"),
        (b"site:\n  mode: off", "unknown key 'site'"),
        (b"currency:\n  mode: off", "currency must be none, or a name such as EUR, not a mapping"),
        (b"mode: yes", "mode must be opt-out, always, opt-in or off, not 'yes'"),
        (b"mode: [off]", "mode must be opt-out, always, opt-in or off, not this list"),
        (b"partitions: {a: b}", "partitions must be all, or a list of partition names"),
        (b"partitions: []", "partitions must be all, or a list of partition names"),
        (b"store: here", "store must be an absolute path"),
        (b"state_dir: here", "state_dir must be an absolute path"),
        (b"readers: true", "readers must be none, everyone or a group name, not 'true'"),
        (b"store_user: 1.5", "store_user must be a user name"),
        (b"partitions: &a [*a]", "nested too deeply"),
        (b"schema: 2", "schema must be 1"),
        (b"mode: off\nmode: always", "line 2: mode is set twice"),
        (b"mode: off\n\treport: flag", "line 2: not valid YAML"),
        (b"mode=off", "expected lines of `key: value`"),
        (b"# caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_fault_in_what_measuring_needs_is_raised_as_one_line(content, message):
    with pytest.raises(Failure) as raised:
        parse_settings(content, FILE)
    assert str(raised.value).startswith(str(FILE))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("interval: 11s", "interval", "interval must be a duration from 1s to 10s, not '11s'"),
        ("merge_wait: 1:30", "merge_wait", "must be a duration such as 500ms, 5s or 1m30s"),
        ("advice_after: -5", "advice_after", "advice_after must be a duration"),
        ("report: yes", "report", "report must be flag or always"),
        ("co2_g_per_kwh: -1", "co2_g_per_kwh", "co2_g_per_kwh must be none, or a number"),
        ("on_summary: mail root", "on_summary", "must be none, or a program's absolute path"),
        ("on_summary: []", "on_summary", "must be none, or a program's absolute path"),
        ("on_sumary: /bin/true", "on_summary", "unknown key 'on_sumary'"),
        ("pack_after: 30", "pack_after", "pack_after must be none, or a day or more"),
        ("pack_afer: 30d", "pack_after", "unknown key 'pack_afer'"),
        ("mail_wiat: 5s", "mail_wait", "unknown key 'mail_wiat'"),
        ("retention: 90", "retention", "retention must be none, or a day or more"),
        ("retention: 30d\nretention: 365d", "retention", "retention is set twice"),
        ("retention: 30d\nretension: 365d", "retention", "unknown key 'retension'"),
        (
            "price_per_kwh: 0,25\nprice_per_gpu_hour: 2",
            "price_per_kwh price_per_gpu_hour",
            "price_per_kwh must be none, or a number such as 0.25",
        ),
        ("colour: blue", "", "unknown key 'colour'"),
    ],
)
def test_any_other_fault_costs_only_its_own_key(content, keys, message):
    settings = parse_settings(f"mode: opt-in\n{content}\ncurrency: EUR".encode(), FILE)
    (fault,) = settings.faults
    assert fault.startswith(f"{FILE}, line ")
    assert message in fault
    assert settings == Settings(
        mode="opt-in", currency="EUR", faults=(fault,), faulty_keys=frozenset(keys.split())
    )


@pytest.mark.parametrize("content", [b"record_field: SystemComent", b"record_feild: none"])
def test_a_faulty_record_field_does_not_fall_to_a_field_that_the_site_may_use(content):
    settings = parse_settings(content, FILE)
    assert settings.record_field is None
    assert settings.faulty_keys == {"record_field"}


@pytest.mark.parametrize("content", [b"record_format: js1", b"record_fromat: jobstats"])
def test_a_faulty_record_format_writes_no_record_that_the_sites_tools_cannot_read(content):
    settings = parse_settings(content, FILE)
    assert settings.record_field is None
    assert settings.faulty_keys == {"record_field", "record_format"}


@pytest.mark.parametrize(
    "content",
    [
        "smtp_mode: tls",
        "stmp_mode: tls",
        "smtp_user: gpu",
        "smtp_password: secret",
        "mail_readers: staff",
        "digest_partitions: [gpu]",
        "smtp:\n  mode: starttls\n  store: yes",
        "mail_addresses:\n  store: a@example.org\n  reader: b@example.org",
        "mail_domain: @example.org",
        'mail_from: "GPU help" <gpu@example.org>',
        "mail_admins:\n  - a@example.org\n  - @example.org",
        "mail_admins: root",
        "smtp_server: mail.example.org:99999",
        "smtp_tls: yes",
        "sendmail: msmtp",
        "mail_domain: a.example\nmail_domain: b.example",
    ],
)
def test_a_fault_in_the_keys_for_mail_costs_only_mail(content):
    settings = parse_settings(f"mode: opt-in\n{content}\ncurrency: EUR".encode(), FILE)
    (fault,) = settings.faults
    assert fault.startswith(f"{FILE}, line ")
    assert "secret" not in fault
    assert (settings.mode, settings.currency) == ("opt-in", "EUR")
    assert settings.faulty_keys
    assert settings.faulty_keys <= MAIL_KEYS


@pytest.mark.parametrize(
    ("content", "tls", "port"),
    [
        ("smtp_server: h", "starttls", 587),
        ("smtp_server: h:465", "implicit", 465),
        ("smtp_server: '[::1]:25'", "starttls", 25),
        ("smtp_server: h\nsmtp_tls: implicit", "implicit", 465),
        ("smtp_server: h\nsmtp_tls: none", "none", 25),
    ],
)
def test_the_port_and_the_kind_of_tls_imply_each_other(content, tls, port):
    mail = parse_settings(content.encode(), FILE).mail
    assert (mail.tls, mail.port) == (tls, port)


def test_a_fault_that_is_passed_over_is_logged_once(tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(log, "warn", lines.append)
    (tmp_path / "config.yaml").write_text("price_per_kwh: cheap")
    for _ in range(2):
        read_settings(tmp_path / "config.yaml")
    assert len(lines) == 1
    assert "price_per_kwh must be" in lines[0]


def test_doctor_fails_for_each_fault_that_is_passed_over(tmp_path):
    settings = parse_settings(b"price_per_kwh: cheap\ncolour: blue", tmp_path / "config.yaml")
    assert [finding.status for finding in check_config(settings)] == ["fail", "fail"]


def test_the_manual_names_the_keys_that_measuring_needs():
    manual = (REPOSITORY / "docs/administrators/configuration.md").read_text()
    (keys,) = re.findall(r"(?m)^\|(.*)\| No job is measured", manual)
    assert set(re.findall(r"\w+", keys)) == NEEDED_KEYS


@pytest.mark.parametrize("key", ["store_user", "readers"])
def test_an_account_that_does_not_exist_is_named(key):
    with pytest.raises(Failure, match=f"{FILE}: {key} must be .* not 'no-such'"):
        parse_settings(f"{key}: no-such".encode(), FILE).store_spec()
