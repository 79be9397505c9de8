"""The groups and home that the job's owner had inside the job, for writing her reports later."""

from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.sampler.folder import SamplerFolder


class Login(NamedTuple):
    groups: list[int]
    home: str | None


def write_login(folder: SamplerFolder, login: Login) -> None:
    record = {"schema": formats.OWNER_IDENTITY.version, **login._asdict()}
    write_atomically(folder.login_file, to_json(record), 0o600, sync=False)


def read_login(folder: SamplerFolder) -> Login | None:
    with suppress(OSError, Failure):
        record = formats.OWNER_IDENTITY.read(folder.login_file)
        return Login(record["groups"], record["home"])
    return None
