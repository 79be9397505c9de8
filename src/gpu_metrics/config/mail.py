"""How the site sends mail: the keys of config.yaml for that, and what an address is."""

import re
from pathlib import Path
from typing import NamedTuple

_DOMAIN = r"[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
# Far less than RFC 5322 allows. To sendmail, other signs can name a file, a program, an option or
# a route through another host.
_MAILBOX = r"(?=[^@]{1,64}(?:@|\Z))[A-Za-z0-9_][A-Za-z0-9_+'-]*(?:\.[A-Za-z0-9_+'-]+)*"
_TLS_PORT = 465
_PORTS = {"starttls": 587, "implicit": _TLS_PORT, "none": 25}


class NamedAddress(NamedTuple):
    name: str
    address: str


class Server(NamedTuple):
    host: str
    port: int | None


class MailSettings(NamedTuple):
    """Each field has the name of its key."""

    mail_from: NamedAddress | None = None
    mail_reply_to: NamedAddress | None = None
    mail_domain: str | None = None
    mail_addresses: Path | None = None  # from the folder of config.yaml, as are the other files
    mail_job_domains: tuple[str, ...] | None = None  # None allows any
    mail_admins: tuple[str, ...] | None = None
    sendmail: str | None = "auto"
    smtp_server: Server | None = None
    smtp_tls: str = "auto"
    smtp_ca_file: Path | None = None
    smtp_login: str | None = None
    smtp_password_file: Path | None = None

    @property
    def tls(self) -> str:
        if self.smtp_tls != "auto":
            return self.smtp_tls
        return "implicit" if self.smtp_server and self.smtp_server.port == _TLS_PORT else "starttls"

    @property
    def port(self) -> int:
        return (self.smtp_server and self.smtp_server.port) or _PORTS[self.tls]


MAIL_KEYS = frozenset(MailSettings._fields)


def is_address(text: str) -> bool:
    return bool(re.fullmatch(f"{_MAILBOX}@{_DOMAIN}", text))


def is_mailbox(text: str) -> bool:
    """Whether it can stand before the @."""
    return bool(re.fullmatch(_MAILBOX, text))


def parse_domain(text: str) -> str:
    if not re.fullmatch(_DOMAIN, text):
        raise ValueError
    return text.lower()


def parse_domains(text: str) -> tuple[str, ...] | None:
    if text.lower() in ("any", "none"):
        return None if text.lower() == "any" else ()
    return tuple(parse_domain(word) for word in words_of(text))


def parse_addresses(text: str) -> tuple[str, ...]:
    if text.lower() == "none":
        return ()
    addresses = words_of(text)
    if not all(map(is_address, addresses)):
        raise ValueError
    return tuple(dict.fromkeys(addresses))


def parse_named_address(text: str) -> NamedAddress:
    named = re.fullmatch(r"([^<>]*)<([^<>]*)>", text)
    name, address = named.groups() if named else ("", text)
    if not is_address(address) or not name.isprintable():
        raise ValueError
    return NamedAddress(name.strip(' "'), address)


def parse_server(text: str) -> Server:
    found = re.fullmatch(rf"(?:({_DOMAIN})|\[([0-9A-Fa-f:]+)\])(?::([0-9]{{1,5}}))?", text)
    if not found or (found[3] and not 0 < int(found[3]) < 1 << 16):
        raise ValueError
    return Server(found[1] or found[2], int(found[3]) if found[3] else None)


def parse_login(text: str) -> str:
    if not text.isascii() or not text.isprintable():
        raise ValueError
    return text


def words_of(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)
