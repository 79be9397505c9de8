"""A JSON object with a long list in it, written and read an item at a time."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO

from gpu_metrics.base.files import to_json

_CHUNK_CHARS = 1 << 20
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
# A word or a number that a chunk has cut in two is refused from its start.
_LONGEST_WORD_CHARS = 16


class ValueTooLong(Exception):
    pass


def object_of(fields: Iterable[tuple[str, bytes]]) -> bytes:
    """From names, and values that are JSON already."""
    return b"{%s}" % b",".join(b"%s:%s" % (to_json(name), value) for name, value in fields)


def object_pieces(
    record: Mapping[str, Any], list_name: str, encode_item: Callable[[Any], bytes] = to_json
) -> Iterator[bytes]:
    yield b"{"
    for number, (name, value) in enumerate(record.items()):
        yield b"%s%s:" % (b"," if number else b"", to_json(name))
        if name == list_name:
            yield b"["
            for index, item in enumerate(value):
                yield (b"," if index else b"") + encode_item(item)
            yield b"]"
        else:
            yield to_json(value)
    yield b"}"


def read_object(
    file: TextIO, list_name: str, convert_item: Callable[[Any, dict[str, Any]], Any]
) -> dict[str, Any]:
    """`convert_item` is also given the fields before the list. Bad JSON raises ValueError."""
    tokens, record = JsonTokens(file), dict[str, Any]()
    for _ in tokens.members("{", "}"):
        name = str(tokens.value())
        tokens.expect(":")
        if name == list_name and tokens.next_char() == "[":
            record[name] = [convert_item(tokens.value(), record) for _ in tokens.members("[", "]")]
        else:
            record[name] = tokens.value()
    tokens.expect("")
    return record


class JsonTokens:
    def __init__(
        self, file: TextIO, max_value_chars: float = math.inf, space: re.Pattern[str] = _SPACE
    ) -> None:
        self._file, self._text, self._at = file, "", 0
        self._max_value_chars, self._space = max_value_chars, space
        self._line, self._line_counted_to = 1, 0

    def line(self) -> int:
        """That of the next value, or of the value that could not be read."""
        self.next_char()
        self._count_lines()
        return self._line

    def line_of(self, error: json.JSONDecodeError) -> int:
        return self.line() + self._text.count("\n", self._at, error.pos)

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops in front of each member, which the caller then reads."""
        self.expect(opening)
        if self.next_char() != closing:
            yield
            while self.next_char() != closing:
                self.expect(",")
                yield
        self.expect(closing)

    def expect(self, char: str) -> None:
        """The empty string stands for the end of the file."""
        if self.next_char() != char:
            raise ValueError(f"expected {char or 'nothing more'}")
        self._at += len(char)

    def value(self) -> Any:
        self.next_char()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > self._max_value_chars:
                    if _wants_more(error):
                        raise ValueTooLong from None
                    raise
                if not self._read_more():
                    raise
            else:
                if end - self._at > self._max_value_chars:
                    raise ValueTooLong
                # A number may go on in the next chunk, even after "1e-".
                if len(self._text) - end > 2 or not self._read_more():
                    self._at = end
                    return value

    def next_char(self) -> str:
        while True:
            if space := self._space.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK_CHARS, len(self._text) - self._at))
        if more:
            self._count_lines()
            self._text, self._at, self._line_counted_to = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _count_lines(self) -> None:
        self._line += self._text.count("\n", self._line_counted_to, self._at)
        self._line_counted_to = self._at


def _wants_more(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos < _LONGEST_WORD_CHARS
