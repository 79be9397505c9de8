"""Sending mail, to a real SMTP server and to a sendmail program."""

import socket

import pytest

from gpu_metrics.config.reader import parse_settings
from gpu_metrics.policy import mail_routes
from gpu_metrics.policy.mailer import Mail, Mailer, NotSent
from tests.mail_hosts import (
    LOGIN,
    PASSWORD,
    FakeSendmail,
    body,
    make_certificate,
    parsed,
    smtp_keys,
    smtp_server,
)

MAIL = Mail(("ana@example.org",), "Grüße", "one\n.\nFrom here: ü\n", "<p>ü</p>\n")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def mailer(tmp_path):
    def make(keys="", folder=None):
        return Mailer(parse_settings(keys.encode(), tmp_path / "config.yaml"), folder)

    return make


@pytest.fixture
def sendmail(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return FakeSendmail(tmp_path / "bin")


def failure_of(mailer, mail=MAIL):
    with pytest.raises(NotSent) as raised:
        mailer.send(mail)
    return raised.value


def assert_is_whole(message):
    assert (message["To"], message["Subject"]) == ("ana@example.org", "Grüße")
    assert (body(message), body(message, "html")) == (MAIL.text, MAIL.html)


def test_with_no_settings_the_hosts_sendmail_gets_the_users_name(mailer, sendmail):
    plain = mailer()
    plain.send(MAIL._replace(to=plain.addresses_of("ana")))
    ((arguments, message),) = sendmail.take()
    assert arguments == ["-i", "--", "ana"]
    assert (body(message), body(message, "html")) == (MAIL.text, MAIL.html)


def test_the_site_names_the_sender_and_where_replies_go(mailer, sendmail):
    keys = "mail_from: Zoë's GPUs <gpu@example.org>\nmail_reply_to: help@example.org"
    mailer(keys).send(MAIL)
    ((arguments, message),) = sendmail.take()
    assert arguments == ["-i", "-f", "gpu@example.org", "--", "ana@example.org"]
    assert message["From"] == "Zoë's GPUs <gpu@example.org>"
    assert message["Reply-To"] == "help@example.org"


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_mail_goes_over_tls_with_a_login(mailer, certificate, tmp_path, tls):
    with smtp_server(certificate, tls) as inbox:
        mode = "" if tls == "starttls" else "smtp_tls: implicit"
        mailer(smtp_keys(tmp_path, inbox, certificate) + mode).send(MAIL)
    assert inbox.logins == [(LOGIN, PASSWORD)]
    assert inbox.recipients() == ["ana@example.org"]
    assert_is_whole(inbox.mails[0][1])


def test_a_server_without_starttls_gets_mail_only_if_the_site_says_so(mailer):
    with smtp_server() as inbox:
        server = f"smtp_server: 127.0.0.1:{inbox.port}\n"
        assert "offers no STARTTLS" in str(failure_of(mailer(server)))
        assert not inbox.mails
        mailer(server + "smtp_tls: none").send(MAIL)
    assert_is_whole(inbox.mails[0][1])


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize(
    "mistake", [("smtp_ca_file", "# smtp_ca_file"), ("127.0.0.1", "localhost")]
)
def test_a_certificate_that_is_unknown_or_another_hosts_gets_no_password(
    mailer, certificate, tmp_path, tls, mistake
):
    with smtp_server(certificate, tls) as inbox:
        keys = smtp_keys(tmp_path, inbox, certificate).replace(*mistake) + f"smtp_tls: {tls}"
        assert "certificate that is not trusted" in str(failure_of(mailer(keys)))
    assert (inbox.logins, inbox.mails) == ([], [])


def test_a_password_is_never_taken_from_an_open_file_nor_sent_in_the_clear(
    mailer, certificate, tmp_path
):
    with smtp_server() as inbox:
        keys = smtp_keys(tmp_path, inbox, certificate)
        assert "a password needs TLS" in str(failure_of(mailer(keys + "smtp_tls: none")))
        (tmp_path / "password").chmod(0o644)
        assert "is open to every user" in str(failure_of(mailer(keys)))
    assert (inbox.logins, inbox.mails) == ([], [])


def test_a_wrong_password_is_told_without_the_password(mailer, certificate, tmp_path):
    with smtp_server(certificate, "starttls") as inbox:
        failure = failure_of(mailer(smtp_keys(tmp_path, inbox, certificate, "tr0ub4dor")))
    assert "refused the login: 535" in str(failure)
    assert "tr0ub4dor" not in str(failure)


def test_refused_addresses_cost_only_their_own_mail(mailer):
    with smtp_server() as inbox:
        inbox.refused = {"gone@example.org"}
        relay = mailer(f"smtp_server: 127.0.0.1:{inbox.port}\nsmtp_tls: none")
        for _ in range(4):
            failure = failure_of(relay, MAIL._replace(to=("gone@example.org",)))
            assert "550 no such user" in str(failure)
            assert not failure.may_have_gone
        relay.send(MAIL._replace(to=("gone@example.org", "ana@example.org")))
    assert inbox.recipients() == ["ana@example.org"]


def test_a_mail_whose_receipt_was_lost_may_have_gone(mailer):
    with smtp_server() as inbox:
        inbox.drops_after_data = True
        relay = mailer(f"smtp_server: 127.0.0.1:{inbox.port}\nsmtp_tls: none")
        assert failure_of(relay).may_have_gone
    assert len(inbox.mails) == 1


def test_a_silent_server_costs_three_time_limits_in_all(mailer, monkeypatch):
    monkeypatch.setattr(mail_routes, "TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        relay = mailer(f"smtp_server: 127.0.0.1:{silent.getsockname()[1]}")
        failures = [failure_of(relay) for _ in range(4)]
    assert ["not tried" in str(failure) for failure in failures] == [False, False, False, True]
    assert all("did not answer" in str(each) and not each.may_have_gone for each in failures)


def test_a_sendmail_that_fails_is_quoted_and_one_that_hangs_is_ended(mailer, sendmail, monkeypatch):
    sendmail.behave(before="echo 'queue is full' >&2; exit 75")
    failure = failure_of(mailer())
    assert str(failure) == f"{sendmail.program} exited with 75: queue is full"
    assert not failure.may_have_gone
    monkeypatch.setattr(mail_routes, "TIMEOUT_S", 0.05)
    sendmail.behave(before="exec sleep 600")
    assert failure_of(mailer()).may_have_gone


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("sendmail: none", "mail is off"),
        ("sendmail: /no/such", "sendmail must be a program"),
        ("smtp_sever: 127.0.0.1", "no mail is sent until"),
        ("smtp_server: 127.0.0.1:port", "no mail is sent until"),
        ("smtp_server: 127.0.0.1\nsmtp_login: me", "set both smtp_login and smtp_password_file"),
        ("smtp_server: 127.0.0.1\nsmtp_ca_file: no-such", "no-such: No such file"),
        ("mail_addresses: no-such", "no-such: No such file"),
    ],
)
def test_settings_that_let_no_mail_go_are_found_before_any_is_sent(mailer, sendmail, keys, message):
    with pytest.raises(NotSent, match=message):
        mailer(keys).check()


def test_a_fault_in_the_keys_does_not_turn_to_the_hosts_sendmail(mailer, sendmail):
    failure_of(mailer("smtp_sever: 127.0.0.1"))
    assert sendmail.take() == []


@pytest.mark.parametrize(
    ("user", "job_mail_user", "addresses"),
    [
        ("ana", None, ["ana@example.org"]),
        ("ana", "ana", ["ana@example.org"]),
        ("ana", "a@lab.example, b@lab.example", ["a@lab.example", "b@lab.example"]),
        ("ana", "a@elsewhere.example", ["ana@example.org"]),
        ("ben", None, ["b.b@lab.example"]),
        ("ben", "x@LAB.example", ["x@LAB.example"]),
        ("robot", "a@lab.example", []),
        ("dee@ad.example", None, ["dee@ad.example"]),
        *(
            ("ana", text, ["ana@example.org"])
            for text in ("-v@lab.example", "|x@lab.example", "/x@lab.example", "a%b@lab.example")
        ),
    ],
)
def test_a_users_address(mailer, tmp_path, user, job_mail_user, addresses):
    (tmp_path / "list.yaml").write_text("ben: b.b@lab.example\nrobot: none\n")
    keys = "mail_domain: example.org\nmail_addresses: list.yaml\nmail_job_domains: [lab.example]"
    assert list(mailer(keys).addresses_of(user, job_mail_user)) == addresses


@pytest.mark.parametrize(
    ("keys", "user"), [("smtp_server: 127.0.0.1", "ana"), ("", "4711"), ("", "DOMAIN\\ana")]
)
def test_no_address_is_guessed(mailer, keys, user):
    with pytest.raises(NotSent, match="address"):
        mailer(keys).addresses_of(user)


@pytest.mark.parametrize(
    ("subject", "shown"),
    [
        ("job\r\nBcc: b@example.org", "job\\r\\nBcc: b@example.org"),
        ("=?utf-8?q?=0ABcc:_b?=", "=?utf-8?q?=0ABcc:_b?="),
        ("bad \udcff byte", "bad \\xff byte"),
        ("é" * 5000, "é" * 200),
    ],
    ids=["line break", "encoded word", "not UTF-8", "long"],
)
def test_a_subject_stays_text(mailer, tmp_path, subject, shown):
    mailer(folder=tmp_path / "out").send(MAIL._replace(subject=subject, text=subject))
    message = parsed((tmp_path / "out/ana@example.org.eml").read_bytes())
    assert message["Subject"] == shown
    assert "Bcc" not in message


def test_a_folder_gets_private_files_in_place_of_the_route(mailer, sendmail, tmp_path):
    for _ in range(2):
        mailer(folder=tmp_path / "out").send(MAIL)
    files = sorted((tmp_path / "out").iterdir())
    assert [file.name for file in files] == ["ana@example.org.2.eml", "ana@example.org.eml"]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert_is_whole(parsed(files[0].read_bytes()))
    assert sendmail.take() == []
