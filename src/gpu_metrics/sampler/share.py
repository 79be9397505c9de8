"""One job's part of a GPU that other jobs use too.

Each job has a sampler of its own. They all divide the card's figures over the same windows of the
node's clock and by the same weights, so that their parts cannot add up to more than the card's.
"""

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import NO_PROGRAM_MIB, GpuReader, Levels, Quantity, Reading, Span
from gpu_metrics.host.members import Whose
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.model.unused import IDLE_BELOW_PCT
from gpu_metrics.sampler.mps import NO_CLIENT_ACTIVITY, SERVER_NAME
from gpu_metrics.sampler.processes import ProcessTable, SeenProcess
from gpu_metrics.sampler.totals import GpuTotals, Integral, busiest_engine

# Each window ends with a full reading. Processes are listed twice in it, to catch short ones.
WINDOW_S = 5.0
BY_ACTIVITY = "the job's share of the card's, by its processes' activity"
UNTIED = "a process on this shared GPU could not be tied to a job"
_NOBODY = "the GPU is shared, and was busy while the driver listed no process on it"
# Of a window's activity, how much may be of unknown processes.
_MAX_UNKNOWN = 0.05


class _ShareUnknown(Exception):
    """Its argument is why the job's share of a window is not known."""


def until_next_look_s() -> float:
    return WINDOW_S / 2 - clock.monotonic_s() % (WINDOW_S / 2)


class JobShare:
    def __init__(self, held: HeldGpu, gpu: GpuReader, table: ProcessTable) -> None:
        self.totals = GpuTotals()
        self.problems: dict[Quantity, str] = {}
        self._held, self._gpu, self._table = held, gpu, table
        self._window = clock.monotonic_s() // WINDOW_S
        self._util, self._power = Integral(), Integral()
        self._seen: dict[int, SeenProcess] = {}
        self._was_listed = True
        self._last_s: float | None = None
        if held["sharing"] == "mps":
            self.problems = dict.fromkeys(("util_pct", "power_w"), NO_CLIENT_ACTIVITY)
        else:
            gpu.activity_by_pid()

    def has_window_ended(self) -> bool:
        return clock.monotonic_s() // WINDOW_S != self._window

    def add(
        self, card: Reading, seen: list[SeenProcess] | None, now_s: float, *, is_settled: bool
    ) -> None:
        """With `is_settled`, the card's figures are up to date, and a window ends."""
        self._add_memory(seen, now_s)
        if is_settled:
            self._window = clock.monotonic_s() // WINDOW_S
        if self._held["sharing"] == "mps":
            return
        for span in card.levels.get("util_pct", ()):
            self._util.add(span)
        for span in card.levels.get("power_w", ()):
            self._power.add(span)
        self._seen |= {item.process.pid: item for item in seen or ()}
        self._was_listed &= seen is not None
        if is_settled:
            self._settle(now_s, busiest_engine(card))
            self._was_listed = seen is not None
            self._util, self._power = Integral(), Integral()
            self._seen = {item.process.pid: item for item in seen or ()}

    def _add_memory(self, seen: list[SeenProcess] | None, now_s: float) -> None:
        since_s, self._last_s = self._last_s, now_s
        own_mib = [item.process.mem_mib for item in seen or () if item.whose == "job"]
        if seen is None:
            self.problems["mem_used_mib"] = self._gpu.problems.get("processes", "not measured")
        elif None in own_mib:
            self.problems["mem_used_mib"] = "the driver does not report it for each process"
        elif any(map(_may_hold_jobs_memory, seen)):
            self.problems["mem_used_mib"] = UNTIED
        else:
            held_mib = sum(filter(None, own_mib))
            spans = [] if since_s is None else [Span(now_s, now_s - since_s, held_mib)]
            self.totals.add(Reading({"mem_used_mib": spans}, {"mem_peak_mib": held_mib}, {}))

    def _settle(self, now_s: float, video: Span | None) -> None:
        weights = self._gpu.activity_by_pid()
        util, power = self._util, self._power
        if not util.covered_s:
            return
        card_pct = util.total / util.covered_s
        try:
            shares = self._shares(weights, card_pct, now_s)
        except _ShareUnknown as unknown:
            self.problems |= dict.fromkeys(("util_pct", "power_w"), unknown.args[0])
            return
        for pid, share in shares.items() if weights else ():
            self._table.credit(pid, util.total * share)
        own_pct = min(card_pct * sum(shares.values()), 100)
        levels: Levels = {"util_pct": [Span(now_s, util.covered_s, own_pct, BY_ACTIVITY)]}
        if video:
            # Whose that work was is not known, so it saves any job on the card from idleness.
            may_be_own = any(item.whose != "other" for item in self._seen.values())
            levels["decoder_pct"] = [video._replace(value=video.value * may_be_own)]
        if power.covered_s:
            # Busy time goes to whoever worked, and the rest to all by what they hold.
            of_energy = (own_pct + self._held["fraction"] * (100 - card_pct)) / 100
            watts = of_energy * power.total / power.covered_s
            levels["power_w"] = [Span(now_s, power.covered_s, watts, BY_ACTIVITY)]
        self.totals.add(Reading(levels, {}, {}))

    def _shares(
        self, weights: dict[int, float] | None, card_pct: float, now_s: float
    ) -> dict[int, float]:
        """Of the window's activity, for each of the job's processes."""
        clients = {item.whose for item in self._seen.values() if item.process.is_mps_client}
        if "job" in clients and len(clients) > 1:
            raise _ShareUnknown(NO_CLIENT_ACTIVITY)
        if not weights:
            weights = self._weights_by_presence(card_pct)
        shares, unknown_share = {}, 0.0
        for pid, weight in weights.items():
            known = self._table.identify(pid, now_s)
            # A server works for its clients, whoever started it.
            is_server = known.name == SERVER_NAME and clients
            belongs = _for_clients(clients) if is_server else known.whose
            if belongs == "job":
                shares[pid] = weight / sum(weights.values())
            elif belongs == "unknown":
                unknown_share += weight / sum(weights.values())
        if unknown_share > _MAX_UNKNOWN:
            raise _ShareUnknown(UNTIED)
        return shares

    def _weights_by_presence(self, card_pct: float) -> dict[int, float]:
        """Where the driver names nobody, that is enough unless the job had company at work."""
        if not self._was_listed:
            raise _ShareUnknown(self._gpu.problems.get("processes", "not measured"))
        present = {item.whose for item in self._seen.values()}
        if card_pct < IDLE_BELOW_PCT:
            return {pid: 1.0 for pid, item in self._seen.items() if item.whose != "unknown"}
        if not present:
            raise _ShareUnknown(_NOBODY)
        if "job" in present and len(present) > 1:
            problem = self._gpu.problems.get("process_activity")
            raise _ShareUnknown(
                f"the GPU is shared, and who used it is not known: {problem or 'no sample'}"
            )
        return dict.fromkeys(self._seen, 1.0)


def _may_hold_jobs_memory(item: SeenProcess) -> bool:
    """A display server of root's, with its few MiB, is on every card of some nodes."""
    is_program = item.process.mem_mib is None or item.process.mem_mib >= NO_PROGRAM_MIB
    return item.whose == "unknown" and is_program and not item.is_mps_server


def _for_clients(clients: set[Whose]) -> Whose:
    return "job" if clients == {"job"} else "unknown" if "unknown" in clients else "other"
