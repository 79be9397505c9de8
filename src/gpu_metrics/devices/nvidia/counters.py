"""Throttled time, ECC errors and NVLink traffic: cumulative fields, read in one call."""

from typing import Any, NamedTuple

import pynvml

from gpu_metrics.devices.nvidia.driver import GARBAGE, Probe, call, is_lasting, layout_of, reason

ALL_LINKS = 0xFFFFFFFF
NS_PER_S = 1e9


class Field(NamedTuple):
    """Ids are those of nvml.h, since older bindings lack some of the names."""

    id: int
    max_per_s: float
    scope: int = 0


ECC_CORRECTED = Field(3, 1e9)
ECC_UNCORRECTED = Field(4, 1e9)
NVLINK_TX_KIB = Field(138, 1e10, ALL_LINKS)
NVLINK_RX_KIB = Field(139, 1e10, ALL_LINKS)
# A state, which comes along in the same call.
RECOVERY_ACTION = Field(230, 0)

_ANSWER = layout_of(pynvml.c_nvmlFieldValue_t, valueType="I", nvmlReturn="I", value="Q")
_OTHER_TYPES = {
    pynvml.NVML_VALUE_TYPE_DOUBLE: "dVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
}

# The amount, and over how many seconds.
Increase = tuple[float, float]


def value_of(answer: Any) -> float:
    value: float = getattr(answer.value, _OTHER_TYPES.get(answer.valueType, "ullVal"))
    return value


class Counters:
    def __init__(self, handle: Any, fields: list[Field]) -> None:
        self._fields = list(fields)
        self._handle = handle
        self._answers: Any = ()
        self._call = Probe(self._fetch)
        self._last: dict[Field, tuple[float, float]] = {}
        self._problems: dict[Field, str] = {}
        self.rejected = 0

    def problem(self, field: Field) -> str | None:
        return self._problems.get(field) or self._call.problem

    def latest(self, field: Field) -> float | None:
        return self._last[field][0] if field in self._last else None

    def read(self, now_s: float) -> dict[Field, Increase]:
        answers = self._call.read() if self._fields else None
        increases = {}
        for index, (field, (kind, code, total)) in enumerate(answers or ()):
            if code:
                self._problems[field] = reason(code)
                if is_lasting(code) and field not in self._last:
                    self._fields.remove(field)
                continue
            if kind in _OTHER_TYPES:
                total = value_of(self._answers[index])
            total_before, since_s = self._last.get(field) or (total, now_s)
            self._last[field] = total, now_s
            if field == RECOVERY_ACTION:
                continue
            if 0 <= total - total_before <= field.max_per_s * (now_s - since_s + 1):
                increases[field] = total - total_before, now_s - since_s
            else:
                self._problems[field] = GARBAGE
                self.rejected += 1
        return increases

    def _fetch(self) -> list[tuple[Field, tuple[int, int, float]]]:
        if len(self._answers) != len(self._fields):
            self._answers = (pynvml.c_nvmlFieldValue_t * len(self._fields))()
            for answer, field in zip(self._answers, self._fields, strict=True):
                answer.fieldId, answer.scopeId = field.id, field.scope
        call("nvmlDeviceGetFieldValues", self._handle, len(self._fields), self._answers)
        return list(zip(self._fields, _ANSWER.iter_unpack(self._answers), strict=True))
