"""What the rest of the program asks of a vendor.

A vendor's module is imported in front of every job. So it imports its driver's library, and the
readers that use it, only in the methods that need them.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from gpu_metrics.devices.gpu import DriverError, GpuReader
from gpu_metrics.devices.meter import LiveMeter
from gpu_metrics.devices.survey import DeviceSurvey, DriverRecording


class FoundGpu(NamedTuple):
    uuid: str
    name: str | None = None
    bus_id: str | None = None
    slice_uuids: Sequence[str] = ()
    slices_by_old_name: Mapping[str, str] = {}
    may_be_for_display: bool = False  # it then counts only where no other vendor's GPU does
    is_persistent: bool | None = None  # whether its driver stays started between jobs

    @property
    def workable_uuids(self) -> Sequence[str]:
        """A card that is cut into slices runs programs only on those."""
        return self.slice_uuids or [self.uuid]


# One vendor's GPUs, with None for each that its driver counts but cannot open.
FoundGpus = Sequence[FoundGpu | None]


class DriverRemark(NamedTuple):
    """A line of `doctor`."""

    check: Literal["driver", "gpu"]
    status: Literal["ok", "note", "fail"]
    text: str
    remedy: str | None = None


class GpuOpener(Protocol):
    """All that a sampler needs. It imports at most the standard library and pynvml."""

    def session(self, uuids: Sequence[str]) -> AbstractContextManager[None]:
        """Around the life of the readers of those GPUs. DriverError without a driver."""
        return nullcontext()

    def open_reader(self, uuid: str) -> GpuReader:
        """DriverError if there is no such GPU. The reader has then imported all that it needs."""
        ...


class Vendor(GpuOpener, Protocol):
    """A subclass gives the attributes and the methods that have no body here."""

    name: str
    article: str  # "a" or "an", before the name
    driver_remedy: str  # what `doctor` advises when the driver does not answer
    kubernetes_domain: str  # of its device plugin's resources
    # Those that limit its runtime to some GPUs. Schedulers set the first.
    visibility_variables: tuple[str, ...]
    runtime_takes_uuids: bool = False  # ours, in those variables
    can_survey: bool = False

    # Finding GPUs

    def started(self) -> AbstractContextManager[None]:
        """Inside it, `list_gpus` does not have to wait for the driver to start."""
        return nullcontext()

    def list_gpus(self) -> FoundGpus:
        """Those that this process may use, in its runtime's order. A broken driver may hang.

        DriverError without a driver.
        """
        ...

    def visible_uuids(self, gpus: FoundGpus, environ: Mapping[str, str]) -> list[str]:
        """Those of `gpus`, given in any order, that a program with this environment would use."""
        ...

    def numbers(self, gpus: FoundGpus, environ: Mapping[str, str]) -> dict[str, int]:
        """By UUID, those by which that program would know them. DriverError if all are in doubt."""
        return {uuid: number for number, uuid in enumerate(self.visible_uuids(gpus, environ))}

    def gpus_without(self, denied_files: list[str]) -> FoundGpus:
        """What `list_gpus` would give a process that may not open those device files."""
        denied = {uuid for file in denied_files for uuid in self.uuids_behind([file]) or ()}
        return [gpu for gpu in self.list_gpus() if not (gpu and gpu.uuid in denied)]

    def is_slice(self, uuid: str) -> bool:
        """Whether it names a part of a card that shares the card's power and links."""
        return False

    def card_files(self) -> list[Path]:
        """A device file for each GPU, if their names alone show them to be this vendor's."""
        return []

    def is_confined(self) -> bool:
        """Whether a device cgroup or a container keeps some of its GPUs from this process."""
        return not all(os.access(file, os.R_OK) for file in self.card_files())

    # From what a scheduler says to UUIDs

    def uuids_behind(self, files: list[str]) -> Sequence[str | None] | None:
        """Of one of a scheduler's GPUs, with None for a GPU of its own that the driver lacks.

        None if no file is of a kind that it uses, and empty if those that are are not its own.
        """
        ...

    def layout_files(self) -> list[Path]:
        """Their names change whenever a scheduler's list of GPUs may have."""
        return self.card_files()

    def uuid_named(self, name: str) -> str | None:
        """For a name that begins like its UUIDs, in a scheduler's variable."""
        return name

    def runtime_order(self, uuids: list[str]) -> list[str]:
        """All its UUIDs as its runtime numbers them, or none if it has no numbers for these."""
        return [gpu.uuid for gpu in self.list_gpus() if gpu]

    def variables_choosing(self, numbers: str) -> dict[str, str]:
        """An environment in which a program would use the GPUs of a scheduler's numbers."""
        return {self.visibility_variables[0]: numbers}

    def variables_in_container(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The same for the GPUs that a container was given, where its environment tells."""
        return {}

    def doubt_about_ids(
        self, gpus: list[FoundGpu], ids: list[int], environ: Mapping[str, str], scheduler: str
    ) -> str | None:
        """Why a job's tasks may not take a scheduler's ids for positions in `gpus`."""
        return None

    # Live views and doctor

    def start_meters(self, timeout_s: float) -> Sequence[LiveMeter]:
        """One a card, for the life of the process. A hung card must not hold this up."""
        ...

    def remarks_on(self, gpus: FoundGpus) -> Iterator[DriverRemark]:
        for position, gpu in enumerate(gpus):
            if gpu:
                yield DriverRemark("gpu", "ok", f"{position}: {gpu.uuid}, {gpu.name}")
            else:
                yield DriverRemark("gpu", "fail", "a GPU is not answering", self.driver_remedy)

    def survey(self) -> DeviceSurvey:
        """Measures the driver itself, if it `can_survey`."""
        return DeviceSurvey(rings=[], calls=[], other_devices_opened=[])

    def record(self, length_s: float) -> DriverRecording:
        """Its driver's answers over that time, if it `can_survey`."""
        raise DriverError(f"the {self.name} driver cannot be recorded")
