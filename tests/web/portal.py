"""Debian's Passenger, set up as Open OnDemand sets up each user's web server.

Open OnDemand's is in nginx, and Debian builds it only for Apache.
"""

import importlib.util
import os
import pwd
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
import venv
from contextlib import contextmanager
from pathlib import Path

from gpu_metrics.base.waiting import wait_until
from tests.cluster import REPOSITORY

APACHE = Path("/usr/sbin/apache2")
MODULES = Path("/usr/lib/apache2/modules")
PREFIX = "/pun/sys/gpu-metrics"
HOST = "portal.example.org"
_PACKAGES = "blinker click flask gpu_metrics itsdangerous jinja2 markupsafe werkzeug yaml"

_CONF = """
LoadModule mpm_prefork_module {modules}/mod_mpm_prefork.so
LoadModule alias_module {modules}/mod_alias.so
LoadModule authz_core_module {modules}/mod_authz_core.so
LoadModule passenger_module {modules}/mod_passenger.so
ServerName localhost
Listen 127.0.0.1:{port}
PidFile {own}/pid
DefaultRuntimeDir {own}
ErrorLog {own}/log
DocumentRoot {documents}
<Files dashboard.html>
    ForceType text/html
</Files>
StartServers 1
PassengerRoot /usr/lib/ruby/vendor_ruby/phusion_passenger/locations.ini
PassengerInstanceRegistryDir {own}
PassengerDisableSecurityUpdateCheck on
PassengerDisableAnonymousTelemetry on
PassengerUserSwitching off
PassengerDefaultUser {user}
PassengerLoadShellEnvvars off
PassengerSpawnMethod direct
PassengerMaxInstancesPerApp 1
PassengerPython {app}/bin/python
Alias {prefix} {app}/public
<Location {prefix}>
    PassengerBaseURI {prefix}
    PassengerAppRoot {app}
</Location>
"""


def installed_python(folder):
    """With the package laid out as in its wheel. Other users may be shut out of the checkout."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in _PACKAGES.split():
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, packages / name)
    for name in ("etc", "templates"):
        shutil.copytree(REPOSITORY / name, packages / "gpu_metrics/deploy" / name)
    return folder / "bin/python"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


class UsersServer:
    def __init__(self, port):
        self.port, self.address = port, f"http://127.0.0.1:{port}"

    def get(self, path, data=None, **headers):
        """With what the portal's own Apache adds. It gives status, text and headers."""
        headers = {"Host": HOST, "X-Forwarded-Proto": "https"} | headers
        request = urllib.request.Request(self.address + PREFIX + path, data, headers)
        opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(request, timeout=90)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode(), answer.headers

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def users_server(user, app, folder, variables):
    """It runs wholly as that user, with only the variables that the portal would leave."""
    account, own = pwd.getpwnam(user), folder / user
    own.mkdir()
    shutil.chown(own, user)
    # What Passenger itself runs, and not this machine's Slurm.
    (own / "bin").mkdir()
    for name in ("chmod", "env", "id", "rm", "sh"):
        (own / "bin" / name).symlink_to(shutil.which(name, path=os.defpath))
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = UsersServer(free.getsockname()[1])
    places = {"own": own, "app": app, "documents": folder / "documents", "modules": MODULES}
    (own / "conf").write_text(_CONF.format(port=server.port, user=user, prefix=PREFIX, **places))
    environ = {
        "PATH": str(own / "bin"),
        "USER": user,
        "TMPDIR": str(own),
        "ALLOWED_HOSTS": f"{HOST},127.0.0.1",
        "SECRET_KEY_BASE": f"the secret of {user}",
    }
    process = subprocess.Popen(
        [APACHE, "-f", own / "conf", "-DFOREGROUND"],
        env=environ | variables,
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=[],
        cwd=own,
        # Apache signals its whole process group as it stops.
        start_new_session=True,
    )
    try:
        wait_until(lambda: server.is_up() or process.poll() is not None, time.monotonic() + 60, 0.1)
        assert process.poll() is None, (own / "log").read_text()
        yield server
    finally:
        process.terminate()
        process.wait()
