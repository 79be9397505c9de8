"""Where the tests' mail goes: a real SMTP server on this host, and a sendmail program."""

import asyncio
import email.policy
import ssl
import subprocess
import threading
from contextlib import contextmanager

from aiosmtpd.smtp import SMTP, AuthResult

LOGIN, PASSWORD = "gpu-metrics", "correct horse"


def parsed(content):
    return email.message_from_bytes(content, policy=email.policy.default)


def body(message, subtype="plain"):
    return message.get_body([subtype]).get_content().replace("\r\n", "\n")


def make_certificate(folder):
    """Self-signed, and good for 127.0.0.1 alone. Returns the file, beside which is key.pem."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


class Inbox:
    def __init__(self):
        self.port = None
        self.mails = []  # the recipients, and the message
        self.logins = []
        self.refused = set()
        self.drops_after_data = False

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, parsed(envelope.content)))
        if self.drops_after_data:
            server.transport.abort()
        return "250 OK"

    def authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=self.logins[-1] == (LOGIN, PASSWORD), handled=False)

    def recipients(self):
        return sorted(address for addresses, _ in self.mails for address in addresses)


@contextmanager
def smtp_server(certificate=None, tls="none"):
    """With STARTTLS it takes mail only after a login."""
    inbox, context = Inbox(), None
    if tls != "none":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    options = {"auth_require_tls": False}
    if tls == "starttls":
        options = {"tls_context": context, "require_starttls": True, "auth_required": True}
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(
        loop.create_server(
            lambda: SMTP(
                inbox, hostname="test", authenticator=inbox.authenticate, loop=loop, **options
            ),
            "127.0.0.1",
            0,
            ssl=context if tls == "implicit" else None,
        )
    )
    inbox.port = server.sockets[0].getsockname()[1]
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield inbox
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        for task in asyncio.all_tasks(loop):
            task.cancel()
        loop.run_until_complete(asyncio.sleep(0.01))
        loop.close()


def smtp_keys(folder, inbox, certificate, password=PASSWORD):
    """The lines of config.yaml for that server, with a login."""
    (folder / "password").write_text(f"{password}\n")
    (folder / "password").chmod(0o600)
    return (
        f"smtp_server: 127.0.0.1:{inbox.port}\nsmtp_ca_file: {certificate}\n"
        f"smtp_login: {LOGIN}\nsmtp_password_file: {folder}/password\n"
    )


class FakeSendmail:
    """FOLDER/sendmail, which keeps each mail with its arguments."""

    def __init__(self, folder):
        self.program = folder / "sendmail"
        self._spool = folder / "spool"
        self._spool.mkdir(parents=True)
        self.behave()

    def behave(self, before=":", after=":"):
        """Lines of shell around its taking of the mail, in which $to is the last recipient."""
        self.program.write_text(
            f'#!/bin/sh\nPATH=/usr/bin:/bin\nfor to; do :; done\n{before}\ncd "{self._spool}"\n'
            f'printf "%s\\n" "$@" > $$.arguments\ncat > $$.eml\n{after}\n'
        )
        self.program.chmod(0o755)

    def take(self):
        """The arguments and the message of each mail since the last call."""
        mails = []
        for file in self._spool.glob("*.eml"):
            arguments = file.with_suffix(".arguments").read_text().splitlines()
            mails.append((arguments, parsed(file.read_bytes())))
            file.unlink()
        return sorted(mails, key=lambda mail: mail[0])

    def take_recipients(self):
        return [arguments[-1] for arguments, _ in self.take()]
