"""Whether a GPU has failed."""

from gpu_metrics.devices.nvidia.driver import LOST, NEEDS_RESET

UNAVAILABLE = "the driver declared the GPU unavailable"
# By nvml.h's recovery action. The others leave the GPU itself at work.
_RECOVERIES = {
    **dict.fromkeys((1, 4, 6), NEEDS_RESET),
    **dict.fromkeys((2, 7), "the GPU needs a reboot of its node"),
}
_MUTE_READINGS = 3
# A GPU that answers again after less than this had only a passing error.
_MUTE_FOR_GOOD_S = 60.0


class Health:
    def __init__(self) -> None:
        self._lasting_fault: str | None = None
        self._mute_fault: str | None = None
        self._mute_readings, self._answered_s = 0, 0.0

    @property
    def fault(self) -> str | None:
        return self._lasting_fault or self._mute_fault

    def note_problem(self, problem: str) -> None:
        if problem in (LOST, NEEDS_RESET, UNAVAILABLE):
            self._lasting_fault = self._lasting_fault or problem

    def note_recovery_action(self, action: float | None) -> None:
        self._lasting_fault = self._lasting_fault or _RECOVERIES.get(int(action or 0))

    def note_reading(self, now_s: float, failure: str | None) -> None:
        """`failure` is why every call of the reading failed, if they did."""
        if failure is None:
            self._mute_fault, self._mute_readings, self._answered_s = None, 0, now_s
            return
        self._mute_readings += 1
        if self._mute_readings >= _MUTE_READINGS:
            self._mute_fault = f"the GPU stopped answering: {failure}"
            if now_s - self._answered_s >= _MUTE_FOR_GOOD_S:
                self._lasting_fault = self.fault
