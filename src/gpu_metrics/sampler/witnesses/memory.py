"""A card's memory in use, against what its processes hold and whose they are."""

from gpu_metrics.devices.gpu import NO_PROGRAM_MIB, Quantity, Reading
from gpu_metrics.sampler.processes import SeenProcess

OF_THE_HOST = "the sum of its processes' allocations, since the system uses this memory too"
CONTRADICTED = "the sum of its processes' allocations, which the card's own figure contradicted"
_UNLISTED = "the card's own figure is not the programs', and theirs is not known"


class MemoryWitness:
    def __init__(self, *, is_memory_the_hosts: bool) -> None:
        self.caveat = OF_THE_HOST if is_memory_the_hosts else None
        self.problems: dict[Quantity, str] = {}
        self.has_seen_process = False
        self._listed_mib: float | None = None
        # Once is no proof: a program may have started between the two calls.
        self._is_contradicted = False
        self._pids_at_start: set[int] | None = None

    @property
    def doubts_card(self) -> bool:
        return self._is_contradicted

    def amend(self, reading: Reading, seen: list[SeenProcess] | None, *, is_busy: bool) -> None:
        """`seen` is None unless the processes were listed at this reading."""
        card_mib = reading.peaks.get("mem_peak_mib")
        if self._pids_at_start is None:
            self._pids_at_start = {item.process.pid for item in seen or ()}
        if seen is not None:
            self._note_list(reading, seen, is_busy)
        elif card_mib is not None and card_mib < NO_PROGRAM_MIB and not self._is_contradicted:
            self._listed_mib = reading.peaks["others_mem_peak_mib"] = 0
        if self.caveat and card_mib is not None:
            self._replace_cards_figure(reading)

    def _note_list(self, reading: Reading, seen: list[SeenProcess], is_busy: bool) -> None:
        self.has_seen_process |= bool(seen)
        sizes_mib = [item.process.mem_mib for item in seen]
        # Load with no process means that they are hidden from us.
        is_known = None not in sizes_mib and (bool(seen) or not is_busy)
        self._listed_mib = sum(filter(None, sizes_mib)) if is_known else None
        others_mib = [item.process.mem_mib for item in seen if self._is_anothers(item)]
        card_mib = reading.peaks.get("mem_peak_mib")
        if None not in others_mib:
            reading.peaks["others_mem_peak_mib"] = sum(filter(None, others_mib))
        elif card_mib is not None:
            reading.peaks["others_mem_peak_mib"] = card_mib
        is_contradicted = card_mib is not None and card_mib < NO_PROGRAM_MIB <= (
            self._listed_mib or 0
        )
        if is_contradicted and self._is_contradicted:
            self.caveat = self.caveat or CONTRADICTED
        self._is_contradicted = is_contradicted or self.caveat == CONTRADICTED

    def _is_anothers(self, item: SeenProcess) -> bool:
        """One that no job can be found for may be the job's container, unless it came first."""
        if item.is_mps_server or item.whose == "job":
            return False
        return item.whose == "other" or item.process.pid in (self._pids_at_start or ())

    def _replace_cards_figure(self, reading: Reading) -> None:
        spans = reading.levels.pop("mem_used_mib", [])
        del reading.peaks["mem_peak_mib"]
        if self._listed_mib is None:
            self.problems = dict.fromkeys(("mem_peak_mib", "mem_used_mib"), _UNLISTED)
            return
        reading.peaks["mem_peak_mib"] = self._listed_mib
        reading.levels["mem_used_mib"] = [span._replace(value=self._listed_mib) for span in spans]
