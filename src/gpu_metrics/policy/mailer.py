"""Mail of text and HTML to a site's users, sent as config.yaml says, or written in a folder.

    mailer = Mailer(settings)
    mailer.send(Mail(mailer.addresses_of(user, job_mail_user), subject, text, html))

Making a Mailer never fails. Its methods raise only NotSent, which costs that one mail.
"""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from email import charset, utils
from email.header import Header
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.nonmultipart import MIMENonMultipart
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import make_folder
from gpu_metrics.base.text import printable
from gpu_metrics.config import yaml_tree
from gpu_metrics.config.mail import (
    MAIL_KEYS,
    NamedAddress,
    is_address,
    is_mailbox,
    parse_addresses,
    words_of,
)
from gpu_metrics.config.settings import Settings
from gpu_metrics.policy.mail_routes import NotSent as NotSent
from gpu_metrics.policy.mail_routes import Sendmail, Smtp
from gpu_metrics.store.layout import file_name

ADDRESSES_LIMIT = yaml_tree.YamlLimit("a list of addresses", max_bytes=8 << 20, max_items=400_000)
_MAX_SUBJECT_CHARS = 200
_MAX_JOB_ADDRESSES = 5
# So that a dead server costs a few time limits, and not one for each mail.
_MAX_ROUTE_FAULTS_IN_A_ROW = 3


class Mail(NamedTuple):
    to: tuple[str, ...]
    subject: str  # any text
    text: str
    html: str | None = None


class Mailer:
    """With `folder`, each mail becomes a .eml file there, and nothing is sent."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self._settings = settings
        self._mail = settings.mail
        self._folder = folder
        self._route_faults: list[NotSent] = []

    def check(self) -> None:
        """Raises NotSent if the settings let no mail go. It contacts nobody."""
        with _as_not_sent():
            self._refuse_faulty_settings()
            _ = self._site_addresses, self._folder or self._route

    def addresses_of(self, user: str, job_mail_user: str | None = None) -> tuple[str, ...]:
        """Those that her job names, else the site's list's, else by domain.

        There are none for a user whom the list gives `none`.
        """
        with _as_not_sent():
            self._refuse_faulty_settings()
            listed = self._site_addresses.get(user)
        if listed == ():
            return ()
        return self._allowed_in(job_mail_user or "") or listed or (self._by_name(user),)

    def administrators(self) -> tuple[str, ...]:
        """Unless they are named, this host's root, whom only sendmail can reach."""
        if self._mail.mail_admins is not None:
            return self._mail.mail_admins
        return () if self._mail.smtp_server else ("root",)

    def send(self, mail: Mail) -> None:
        """A mail to nobody is dropped."""
        if not mail.to:
            return
        self.check()
        if odd := [to for to in mail.to if not is_address(to) and not is_mailbox(to)]:
            raise NotSent(f"'{odd[0]}' is not a plain mail address")
        with _as_not_sent():
            message = _message(mail, self._sender, self._mail.mail_reply_to)
            if self._folder:
                _write(self._folder, mail.to[0], message)
            else:
                self._deliver(mail.to, message)

    def _deliver(self, recipients: tuple[str, ...], message: bytes) -> None:
        if len(self._route_faults) >= _MAX_ROUTE_FAULTS_IN_A_ROW:
            raise NotSent(f"not tried, because {self._route_faults[-1]}")
        try:
            self._route.deliver(self._sender.address, recipients, message)
        except NotSent as fault:
            self._route_faults = [*self._route_faults, fault] if fault.is_route_down else []
            raise
        self._route_faults = []

    def _refuse_faulty_settings(self) -> None:
        """A default could send by another route, or to other people, than the site meant."""
        if self._settings.faulty_keys & MAIL_KEYS:
            raise NotSent(
                f"no mail is sent until the mail keys of {self._settings.file} are mended"
            )

    def _allowed_in(self, job_mail_user: str) -> tuple[str, ...]:
        domains = self._mail.mail_job_domains
        allowed = [
            word
            for word in words_of(job_mail_user)[:_MAX_JOB_ADDRESSES]
            if is_address(word) and (domains is None or word.partition("@")[2].lower() in domains)
        ]
        return tuple(dict.fromkeys(allowed))

    def _by_name(self, user: str) -> str:
        # Some directories name their users so.
        if is_address(user):
            return user
        # A bare number is the uid of an account that has gone.
        if is_mailbox(user) and not user.isdecimal():
            if self._mail.mail_domain:
                return f"{user}@{self._mail.mail_domain}"
            if not self._mail.smtp_server:
                return user
            raise NotSent(f"{user} has no address; set mail_domain in {self._settings.file}")
        raise NotSent(f"'{user}' makes no address; give one in the file of mail_addresses")

    @cached_property
    def _sender(self) -> NamedAddress:
        domain = self._mail.mail_domain or socket.gethostname()
        return self._mail.mail_from or NamedAddress("gpu-metrics", f"gpu-metrics@{domain}")

    @cached_property
    def _route(self) -> Sendmail | Smtp:
        if server := self._mail.smtp_server:
            return Smtp(self._settings, server.host)
        return Sendmail(self._settings)

    @cached_property
    def _site_addresses(self) -> dict[str, tuple[str, ...]]:
        if not self._mail.mail_addresses:
            return {}
        file = self._settings.file.parent / self._mail.mail_addresses
        tree = yaml_tree.read(ADDRESSES_LIMIT.content_of(file), file, ADDRESSES_LIMIT)
        return {user: _listed(user, value) for user, value in tree.items()}


def _listed(user: yaml_tree.Word, value: yaml_tree.Tree) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    try:
        if not all(item and isinstance(item, str) for item in items):
            raise ValueError
        return parse_addresses(",".join(map(str, items)))
    except ValueError:
        raise yaml_tree.bad_value(user, "none, an address or a list of them", value) from None


@contextmanager
def _as_not_sent() -> Iterator[None]:
    try:
        yield
    except NotSent:
        raise
    except (Failure, OSError) as error:
        raise NotSent(describe(error)) from None


def _message(mail: Mail, sender: NamedAddress, reply_to: NamedAddress | None) -> bytes:
    """The older classes of `email`, because EmailMessage decodes what it finds in a header."""
    message: MIMEBase = _part("plain", mail.text)
    if mail.html:
        message = MIMEMultipart("alternative", None, [message, _part("html", mail.html)])
    message["From"] = utils.formataddr(sender)
    message["To"] = ",\n ".join(mail.to)
    if reply_to:
        message["Reply-To"] = utils.formataddr(reply_to)
    subject = printable(mail.subject[:_MAX_SUBJECT_CHARS])
    # Text that only looks encoded is encoded too, so that a reader shows it as it is.
    is_plain = subject.isascii() and "=?" not in subject
    message["Subject"] = subject if is_plain else Header(subject, "utf-8", 76, "Subject").encode()
    message["Date"] = utils.formatdate(clock.epoch_s(), localtime=True)
    message["Message-ID"] = utils.make_msgid(domain=sender.address.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    return message.as_bytes()


def _part(subtype: str, text: str) -> MIMENonMultipart:
    encoding = charset.Charset("utf-8")
    encoding.body_encoding = charset.QP
    part = MIMENonMultipart("text", subtype)
    part.set_payload(text.encode(errors="backslashreplace").decode(), encoding)
    return part


def _write(folder: Path, address: str, message: bytes) -> None:
    """Closed to others, since a mail tells of one user's jobs. No file is replaced."""
    make_folder(folder, 0o700)
    stem = file_name(address).replace("%40", "@")[:200]
    for number in itertools.count(1):
        path = folder / (f"{stem}.eml" if number == 1 else f"{stem}.{number}.eml")
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            continue
        with open(descriptor, "wb") as file:
            file.write(message)
        return
