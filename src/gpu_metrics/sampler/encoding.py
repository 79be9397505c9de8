"""A part as JSON. Timelines are most of it, and only their last steps change between two saves."""

import json
from typing import cast

from gpu_metrics.base.files import to_json
from gpu_metrics.model.part import NodePart, Timeline

# Where a timeline goes. No text can look like this: in a JSON string the quotes are escaped.
_GAP = b'"timeline":0'
_Series = list[float | None]


class PartEncoder:
    def __init__(self) -> None:
        # For each GPU and series: the steps that were last encoded, and their text.
        self._known: dict[tuple[int, str], tuple[_Series, bytes]] = {}

    def encode(self, part: NodePart) -> bytes:
        gutted = {**part, "gpus": [{**gpu, "timeline": 0} for gpu in part["gpus"]]}
        first, *rest = to_json(gutted).split(_GAP)
        pieces = [first]
        for index, (gpu, following) in enumerate(zip(part["gpus"], rest, strict=True)):
            pieces += (b'"timeline":', self._timeline(index, gpu["timeline"]), following)
        return b"".join(pieces)

    def _timeline(self, index: int, timeline: Timeline | None) -> bytes:
        if timeline is None:
            return b"null"
        fields = [
            b'"%s":[%s]' % (name.encode(), self._series((index, name), cast(_Series, steps)))
            for name, steps in timeline.items()
            if name != "step_s"
        ]
        return b'{"step_s":%s,%s}' % (json.dumps(timeline["step_s"]).encode(), b",".join(fields))

    def _series(self, key: tuple[int, str], steps: _Series) -> bytes:
        known, text = self._known.get(key, ([], b""))
        if steps[: len(known)] != known:
            known, text = [], b""
        # The driver's last samples may yet land in the step before the last.
        settled = steps[: max(len(steps) - 2, len(known))]
        if len(settled) > len(known):
            text += _items(settled[len(known) :])
            self._known[key] = settled, text
        return (text + _items(steps[len(settled) :]))[1:]


def _items(steps: _Series) -> bytes:
    return "".join([",null" if mean is None else f",{mean!r}" for mean in steps]).encode()
