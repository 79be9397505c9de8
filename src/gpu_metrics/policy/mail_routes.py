"""The two ways out for a mail: a sendmail program, and the site's SMTP server."""

import os
import re
import shutil
import signal
import smtplib
import socket
import ssl
import stat
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.base.waiting import NoAnswer, in_time
from gpu_metrics.config.settings import Settings

TIMEOUT_S = 30.0  # for one mail, from start to end
_MAX_QUOTED_BYTES = 300
_MAX_PASSWORD_BYTES = 16 << 10


class NotSent(Failure):
    """With `may_have_gone`, the route had the whole mail and never said what became of it.

    `is_route_down` says that the next mail would fare no better.
    """

    def __init__(self, why: str, *, may_have_gone: bool = False, is_route_down: bool = False):
        super().__init__(printable(why))
        self.may_have_gone = may_have_gone
        self.is_route_down = is_route_down


class Sendmail:
    def __init__(self, settings: Settings) -> None:
        named = settings.mail.sendmail
        if named is None:
            raise NotSent(f"mail is off: {settings.file} has sendmail: none, and no smtp_server")
        # A timer's PATH may lack the usual places.
        folders = f"{os.environ.get('PATH') or os.defpath}:/usr/sbin:/usr/lib"
        program = shutil.which("sendmail" if named == "auto" else named, path=folders)
        if not program and named == "auto":
            raise NotSent(f"this host has no sendmail; set smtp_server in {settings.file}")
        if not program:
            raise NotSent(f"{settings.file}: sendmail must be a program, and {named} is not")
        self._program = program
        self._names_sender = settings.mail.mail_from is not None

    def deliver(self, sender: str, recipients: Sequence[str], message: bytes) -> None:
        options = ["-i", "-f", sender] if self._names_sender else ["-i"]
        # With a pipe, our death would send half a mail, and a daemon that it starts could hold us.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
            given.write(message)
            given.seek(0)
            process = subprocess.Popen(
                [self._program, *options, "--", *recipients],
                stdin=given,
                stdout=printed,
                stderr=printed,
                start_new_session=True,
            )
            try:
                status = process.wait(TIMEOUT_S)
            except subprocess.TimeoutExpired:
                with suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(1)
                why = f"{self._program} did not finish in {TIMEOUT_S:g} s"
                raise NotSent(why, may_have_gone=True, is_route_down=True) from None
            printed.seek(0)
            said = _quoted(printed.read(_MAX_QUOTED_BYTES))
        if status < 0:
            raise NotSent(f"{self._program} was killed by signal {-status}", may_have_gone=True)
        if status:
            raise NotSent(f"{self._program} exited with {status}" + (f": {said}" if said else ""))


class Smtp:
    def __init__(self, settings: Settings, host: str) -> None:
        mail, folder = settings.mail, settings.file.parent
        self._host, self._port, self._tls = host, mail.port, mail.tls
        self._name = f"the mail server {host}, port {mail.port},"
        self._trust = _trust(mail.smtp_ca_file and folder / mail.smtp_ca_file)
        self._login: tuple[str, str] | None = None
        if bool(mail.smtp_login) != bool(mail.smtp_password_file):
            raise NotSent(
                f"{settings.file}: set both smtp_login and smtp_password_file, or neither"
            )
        if mail.smtp_login and mail.smtp_password_file:
            if mail.tls == "none":
                raise NotSent(f"{settings.file}: smtp_tls is none, and a password needs TLS")
            self._login = (mail.smtp_login, _password(folder / mail.smtp_password_file))

    def deliver(self, sender: str, recipients: Sequence[str], message: bytes) -> None:
        handing_over, given_up, accepted = (threading.Event() for _ in range(3))

        def converse() -> None:
            with closing(self._connect()) as server:
                self._secure(server)
                _name_parties(server, sender, recipients)
                # In this order, a thread that we have left behind never sends unknown to us.
                handing_over.set()
                if given_up.is_set():
                    return
                code, reply = server.data(re.sub(rb"\r?\n", b"\r\n", message))
                if code != 250:
                    raise smtplib.SMTPDataError(code, reply)
                accepted.set()
                server.quit()

        try:
            in_time(converse, TIMEOUT_S, self._name)
        except (OSError, NoAnswer, UnicodeError) as error:
            given_up.set()
            if not accepted.is_set():
                raise self._not_sent(error, handing_over.is_set()) from None

    def _connect(self) -> smtplib.SMTP:
        # Given no name for this host, smtplib would ask DNS for one.
        place = (self._host, self._port, socket.gethostname())
        if self._tls == "implicit":
            return smtplib.SMTP_SSL(*place, timeout=2 * TIMEOUT_S, context=self._trust)
        return smtplib.SMTP(*place, timeout=2 * TIMEOUT_S)

    def _secure(self, server: smtplib.SMTP) -> None:
        server.ehlo_or_helo_if_needed()
        if self._tls == "starttls":
            if not server.has_extn("starttls"):
                raise NotSent(f"{self._name} offers no STARTTLS, so nothing was sent; see smtp_tls")
            server.starttls(context=self._trust)
            server.ehlo_or_helo_if_needed()
        if self._login:
            server.login(*self._login)

    def _not_sent(self, error: Exception, was_handed_over: bool) -> NotSent:
        # smtplib hides the socket's own time limit behind an error of its own.
        if isinstance(error, NoAnswer) or isinstance(error.__context__ or error, TimeoutError):
            why = f"{self._name} did not answer in {TIMEOUT_S:g} s"
            return NotSent(why, may_have_gone=was_handed_over, is_route_down=True)
        if isinstance(error, ssl.SSLCertVerificationError):
            why = f"has a certificate that is not trusted ({error.verify_message})"
            return NotSent(f"{self._name} {why}; see smtp_ca_file")
        if isinstance(error, smtplib.SMTPResponseException):
            # Too many wrong logins can lock the account.
            is_login = isinstance(error, smtplib.SMTPAuthenticationError)
            why = f"refused the {'login' if is_login else 'mail'}: {_reply(error)}"
            return NotSent(f"{self._name} {why}", is_route_down=is_login)
        return NotSent(f"{self._name} failed: {describe(error)}", may_have_gone=was_handed_over)


def _name_parties(server: smtplib.SMTP, sender: str, recipients: Sequence[str]) -> None:
    """One recipient who is refused does not cost the others their mail."""
    code, reply = server.mail(sender)
    if code != 250:
        raise smtplib.SMTPResponseException(code, reply)
    answers = {
        address: smtplib.SMTPResponseException(*server.rcpt(address)) for address in recipients
    }
    refused = {address: answer for address, answer in answers.items() if answer.smtp_code >= 300}
    if len(refused) == len(answers):
        raise answers[recipients[0]]
    for address, answer in refused.items():
        log.warn(f"the mail server refused {address}: {_reply(answer)}")


def _reply(answer: smtplib.SMTPResponseException) -> str:
    return f"{answer.smtp_code} {_quoted(os.fsencode(answer.smtp_error))}"


def _quoted(said: bytes) -> str:
    return printable(" ".join(said[:_MAX_QUOTED_BYTES].decode(errors="replace").split()))


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise NotSent(f"{ca_file} has no certificate in PEM form") from None
    except OSError as error:
        raise NotSent(f"{ca_file}: {error.strerror}") from None


def _password(file: Path) -> str:
    mode = file.stat().st_mode
    if not stat.S_ISREG(mode):
        raise NotSent(f"{file} must be a plain file with the password in it")
    if mode & stat.S_IRWXO:
        raise NotSent(f"{file} is open to every user, so it is not used; run chmod o= {file}")
    if file.stat().st_size > _MAX_PASSWORD_BYTES:
        raise NotSent(f"{file} is too large for a password: over {_MAX_PASSWORD_BYTES >> 10} KiB")
    password = file.read_bytes().rstrip(b"\r\n")
    if not re.fullmatch(rb"[ -~]+", password):
        raise NotSent(f"{file} must hold only the password, on one line and in ASCII")
    return password.decode()
