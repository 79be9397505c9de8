"""One job's part of a GPU that other jobs use too.

Each job has a sampler of its own. They all divide the card's figures over the same windows of the
node's clock and by the same weights, so that their parts cannot add up to more than the card's.
"""

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import GpuReader, Level, Quantity, Reading, Span
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.sampler.idle import IDLE_BELOW_PCT
from gpu_metrics.sampler.link import Whose
from gpu_metrics.sampler.mps import NO_CLIENT_ACTIVITY, SERVER_NAME
from gpu_metrics.sampler.processes import ProcessTable, SeenProcess
from gpu_metrics.sampler.totals import GpuTotals, Integral

WINDOW_S = 2.0
BY_ACTIVITY = "the job's share of the card's, by its processes' activity"
UNTIED = "a process on this shared GPU could not be tied to a job"
# Of a window's activity, how much may be of unknown processes.
_MAX_UNKNOWN = 0.05


class _ShareUnknown(Exception):
    """Its argument is why the job's share of a window is not known."""


def until_next_window_s() -> float:
    return WINDOW_S - clock.monotonic_s() % WINDOW_S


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

    def add(
        self, card: Reading, seen: list[SeenProcess] | None, now_s: float, *, is_last: bool
    ) -> None:
        self._add_memory(seen, now_s)
        if self._held["sharing"] == "mps":
            return
        for span in card.levels.get("util_pct", ()):
            self._util.add(span)
        for span in card.levels.get("power_w", ()):
            self._power.add(span)
        self._seen |= {item.process.pid: item for item in seen or ()}
        self._was_listed &= seen is not None
        window = clock.monotonic_s() // WINDOW_S
        if window != self._window or is_last:
            self._settle(now_s)
            self._window, self._was_listed = window, seen is not None
            self._util, self._power = Integral(), Integral()
            self._seen = {item.process.pid: item for item in seen or ()}

    def _add_memory(self, seen: list[SeenProcess] | None, now_s: float) -> None:
        since_s, self._last_s = self._last_s, now_s
        own_mib = [item.process.mem_mib for item in seen or () if item.whose == "job"]
        if seen is None:
            self.problems["mem_used_mib"] = self._gpu.problems.get("processes", "not measured")
        elif None in own_mib:
            self.problems["mem_used_mib"] = "the driver does not report it for each process"
        elif any(item.whose == "unknown" and not item.is_mps_server for item in seen):
            self.problems["mem_used_mib"] = UNTIED
        else:
            held_mib = sum(filter(None, own_mib))
            spans = [] if since_s is None else [Span(now_s, now_s - since_s, held_mib)]
            self.totals.add(Reading({"mem_used_mib": spans}, {"mem_peak_mib": held_mib}, {}))

    def _settle(self, now_s: float) -> None:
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
        levels: dict[Level, list[Span]] = {
            "util_pct": [Span(now_s, util.covered_s, own_pct, BY_ACTIVITY)]
        }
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
        if card_pct >= IDLE_BELOW_PCT and "job" in present and len(present) > 1:
            problem = self._gpu.problems.get("process_activity")
            raise _ShareUnknown(
                f"the GPU is shared, and who used it is not known: {problem or 'no sample'}"
            )
        return dict.fromkeys(self._seen, 1.0)


def _for_clients(clients: set[Whose]) -> Whose:
    return "job" if clients == {"job"} else "unknown" if "unknown" in clients else "other"
