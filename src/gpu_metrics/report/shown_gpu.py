"""A GPU as a template sees it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpu_metrics.report.escapes import printable_throughout

# Fields that only reports have: each is computed from the GPU's index.
Extras = Mapping[str, Callable[[int], Any]]


class ShownGpu(Mapping[str, Any]):
    """Each field is made printable when it is asked for. Of a wide job's, few ever are."""

    __slots__ = ("_ascii", "_extras", "_gpu", "_index")

    def __init__(self, gpu: Mapping[str, Any], index: int, extras: Extras, *, ascii: bool) -> None:
        self._gpu, self._index, self._extras, self._ascii = gpu, index, extras, ascii

    def __getitem__(self, field: str) -> Any:
        if field in self._extras:
            return self._extras[field](self._index)
        return printable_throughout(self._gpu[field], ascii=self._ascii)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._gpu, *self._extras])

    def __len__(self) -> int:
        return len(self._gpu) + len(self._extras)

    def __repr__(self) -> str:
        return repr(dict(self))
