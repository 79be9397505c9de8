"""A timeline's means as whole tenths, since a wide job has tens of millions of them."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_MAX_REMEMBERED = 1 << 16


class _Memo(dict[Any, Any]):
    """The same few values recur, and looking one up is faster than converting it."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __missing__(self, key: Any) -> Any:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        converted = self[key] = self._convert(key)
        return converted


def _code_of(mean: float | None) -> int:
    """One more than its tenths, which leaves 0 for a step with no reading."""
    if mean is None:
        return 0
    tenths = round(mean * 10)
    if tenths < 0 or tenths / 10 != mean:
        raise ValueError
    return tenths + 1


def _means_of(codes: Iterable[int]) -> list[float | None]:
    return [(code - 1) / 10 if code else None for code in codes]


_CODES = _Memo(_code_of)
_TEXTS = _Memo(lambda code: json.dumps(_means_of([code])[0]))


class PackedSeries(Sequence[float | None]):
    """Reads like the list that it was made from, in 2 or 4 bytes a step."""

    __slots__ = ("_packed", "_typecode")

    def __init__(self, means: list[Any]) -> None:
        """Raises TypeError, ValueError or OverflowError unless each is None or whole tenths."""
        codes = list(map(_CODES.__getitem__, means))
        try:
            packed = array("H", codes)
        except OverflowError:
            packed = array("I", codes)
        # Bytes take less room than the array itself.
        self._packed, self._typecode = packed.tobytes(), packed.typecode

    @property
    def _codes(self) -> Sequence[int]:
        return array(self._typecode, self._packed)

    def __len__(self) -> int:
        return len(self._codes)

    def __iter__(self) -> Iterator[float | None]:
        return iter(_means_of(self._codes))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _means_of(self._codes[index])
        return _means_of([self._codes[index]])[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def to_json(self) -> bytes:
        return f"[{','.join(map(_TEXTS.__getitem__, self._codes))}]".encode()
