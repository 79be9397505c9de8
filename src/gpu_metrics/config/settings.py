"""The site's settings, and what they mean for one job."""

import grp
import os
import pwd
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.mail import MailSettings
from gpu_metrics.config.spec import Spec
from gpu_metrics.model.allocation import StoreSpec

CONFIG_DIR = Path("/etc/gpu-metrics")
EVERYONE = "everyone"


class SiteStoreSpec(StoreSpec):
    state_dir: str  # where this host remembers that it has seen the store


class Settings(NamedTuple):
    file: Path = CONFIG_DIR / "config.yaml"
    mode: str = "opt-out"
    partitions: tuple[str, ...] | None = None
    report: str = "flag"
    store: Path = Path("/var/lib/gpu-metrics/store")
    state_dir: Path = Path("/var/lib/gpu-metrics/state")
    store_user: str = "root"
    readers: str | None = None
    interval_s: float = 5.0
    merge_wait_s: float = 60.0
    record_field: str | None = "AdminComment"
    record_format: str = "gm1"
    advice_after_s: float = 300.0
    advice_rules: Path = Path("advice.yaml")  # from the folder of `file`, as is the next
    templates: Path = Path("templates")
    array_reports: str = "folder"
    co2_g_per_kwh: float | None = None
    price_per_kwh: float | None = None
    price_per_gpu_hour: float | None = None
    currency: str | None = None
    on_summary: tuple[str, ...] | None = None
    retention_s: float | None = None
    pack_after_s: float | None = None
    mail_wait_s: float = 30.0
    mail: MailSettings = MailSettings()
    # What is wrong in the file, a line each, and the keys that are therefore not in force.
    # A duty that depends on such a key stays owed until the file is mended.
    faults: tuple[str, ...] = ()
    faulty_keys: frozenset[str] = frozenset()

    @property
    def rules_file(self) -> Path:
        return self.file.parent / self.advice_rules

    @property
    def templates_folder(self) -> Path:
        return self.file.parent / self.templates

    def why_unmeasured(self, spec: Spec | None, partition: str | None) -> str | None:
        """`spec` is None for a job without the flag."""
        return self.why_unmeasured_by_site(partition) or self.why_unmeasured_by_owner(spec)

    def why_unmeasured_by_site(self, partition: str | None) -> str | None:
        if self.mode == "off":
            return "this site has turned measuring off"
        if self.partitions is not None and partition not in self.partitions:
            return f"this site does not measure partition {partition}"
        return None

    def why_unmeasured_by_owner(self, spec: Spec | None) -> str | None:
        if spec and spec.off and self.mode != "always":
            return "it opted out"
        if spec is None and self.mode == "opt-in":
            return "it did not ask"
        return None

    def wants_report_files(self, spec: Spec | None) -> bool:
        return self.report == "always" if spec is None else not spec.off

    def store_spec(self) -> StoreSpec:
        """The site's store, for a process that writes to it."""
        try:
            owner = pwd.getpwnam(self.store_user)
        except KeyError:
            raise Failure(
                f"{self.file}: store_user must be an account on this host, not '{self.store_user}'"
            ) from None
        return SiteStoreSpec(
            root=str(self.store),
            state_dir=str(self.state_dir),
            owner_uid=owner.pw_uid,
            owner_gid=owner.pw_gid,
            reader_gid=self._reader_gid(),
            everyone_reads=self.readers == EVERYONE,
            personal=False,
        )

    def store_for_reading(self) -> StoreSpec:
        """Only root changes identity to read, so only root needs the site's accounts to exist."""
        return self.store_spec() if os.geteuid() == 0 else _as_caller(str(self.store))

    def caller_reads_all_jobs(self) -> bool:
        return (
            os.getuid() == 0
            or self.readers == EVERYONE
            or self.store_user == user_name(os.getuid())
            or self._reader_gid() in (os.getgid(), *os.getgroups())
        )

    def _reader_gid(self) -> int | None:
        if self.readers is None or self.readers == EVERYONE:
            return None
        try:
            return grp.getgrnam(self.readers).gr_gid
        except KeyError:
            raise Failure(
                f"{self.file}: readers must be none, everyone or a group on this host, "
                f"not '{self.readers}'"
            ) from None


def user_name(uid: int) -> str:
    """Containers often run a uid that has no name."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def personal_store() -> StoreSpec:
    """Where the caller's Flux jobs and `gpu-metrics run` commands are kept."""
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return _as_caller(os.path.join(state_home, "gpu-metrics"), personal=True)


def _as_caller(root: str, *, personal: bool = False) -> StoreSpec:
    return StoreSpec(
        root=root,
        owner_uid=os.getuid(),
        owner_gid=os.getgid(),
        reader_gid=None,
        everyone_reads=False,
        personal=personal,
    )
