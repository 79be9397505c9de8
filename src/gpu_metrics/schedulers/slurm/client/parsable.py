"""Reads what `sacct --parsable2` printed, in which a field may hold the delimiter or a line break.

sacct escapes nothing. But few columns hold users' text, and many have a form of their own, which
shows where the text ends.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO

MAX_ROW_LINES = 2000
MAX_EXTRA_DELIMITERS = 1000
# From one row that can be read to the next. Slurm keeps at most 2 MB of a submit line.
MAX_STRETCH_CHARS = 8_000_000
MAX_STRETCH_LINES = 10_000
MAX_STRETCH_CPU_S = 5

_MANY_LINES = {"AdminComment", "Comment", "Extra", "JobName", "SubmitLine", "SystemComment"}
_TEXTS = _MANY_LINES | {"Constraints", "Container", "Licenses", "WCKey", "WorkDir"}
_TEXTS |= {"StdErr", "StdIn", "StdOut"}
_FORMS = {
    name: re.compile(pattern)
    for pattern, names in {
        r"\d[\w+.,:%\[\]-]*": "JobID JobIDRaw",
        r"|[A-Z_]+( by -?\d+)?\+?": "State",
        r"|\d+:\d+": "ExitCode DerivedExitCode",
        r"|Unknown|None|\d[\dT:+Z -]*": "Submit Eligible Start End",
        r"|[\d:.-]+|[A-Z][A-Za-z_]+": "Elapsed Suspended Timelimit CPUTime SystemCPU TotalCPU",
        r"|\d[\d.-]*[KMGTP]?": "AllocCPUS AllocNodes NCPUS NNodes ConsumedEnergy ConsumedEnergyRaw "
        "AssocID CPUTimeRAW DBIndex ElapsedRaw GID UID WCKeyID",
        r"|[A-Z][A-Za-z:/_ ]*": "Layout",
    }.items()
    for name in names.split()
}

Row = dict[str, str]
# A line's number, and what is wrong with it.
Complain = Callable[[int, str], None]


class Ambiguous(Exception):
    pass


class PastLimit(Exception):
    """Its message says which limit."""


class _Stretch:
    """The text's lines, and the limits on how much of it may pass without a row."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self.restart(deque())

    def restart(self, ahead: deque[tuple[int, str]]) -> None:
        self._lines, self._chars = len(ahead), sum(len(line) for _, line in ahead)
        self.restart_clock()

    def restart_clock(self) -> None:
        self._until_s = time.thread_time() + MAX_STRETCH_CPU_S

    def check_clock(self) -> None:
        if time.thread_time() > self._until_s:
            raise PastLimit(f"no row was found in {MAX_STRETCH_CPU_S} s of CPU time")

    def readline(self) -> str:
        line = self._text.readline(max(MAX_STRETCH_CHARS - self._chars, 0) + 1)
        self._lines += bool(line)
        self._chars += len(line)
        if self._chars > MAX_STRETCH_CHARS:
            raise PastLimit(f"over {MAX_STRETCH_CHARS:,} characters pass without a new row")
        if self._lines > MAX_STRETCH_LINES:
            raise PastLimit(f"over {MAX_STRETCH_LINES:,} lines pass without a new row")
        return line


class Reader:
    def __init__(self, text: IO[str], delimiter: str | None) -> None:
        """EOFError if the text is empty, and ValueError if it starts with no header."""
        self._stretch = _Stretch(text)
        try:
            header = self._stretch.readline()
        except PastLimit:
            raise ValueError(f"it is over {MAX_STRETCH_CHARS:,} characters long") from None
        if not header:
            raise EOFError
        self._return = "\r" * header.endswith("\r\n")
        header = header.rstrip("\r\n")
        # A bare CR may be part of a job's name, so it cannot also end rows.
        if "\r" in header and header.replace("\r", "").isprintable():
            raise ValueError("its lines end in CR alone; save it with LF or CRLF")
        self._delimiter = delimiter or ("|#" if "|#" in header else "|")
        # With --parsable there is one more, which has no name.
        self._heads = [head.strip() for head in header.split(self._delimiter)]
        if not _FORMS.keys() & set(self._heads):
            raise ValueError(
                f"it is not a header of `sacct --parsable2`, split by {self._delimiter}"
            )

    def rows(self, complain: Complain, remark: Complain) -> Iterator[tuple[int, Row]]:
        """Each with the number of its first line."""
        # Told only once a row or the end follows, so that endless rubbish gets a single line.
        notes: list[tuple[Complain, int, str]] = []

        def tell_notes() -> None:
            for tell, number, text in notes:
                tell(number, text)
            notes.clear()

        rows = self._rows(
            lambda number, text: notes.append((complain, number, text)),
            lambda number, text: notes.append((remark, number, text)),
        )
        for row in rows:
            tell_notes()
            yield row
            self._stretch.restart_clock()
        tell_notes()

    def _rows(self, complain: Complain, remark: Complain) -> Iterator[tuple[int, Row]]:
        lines = iter(self._stretch.readline, "")
        source = enumerate(
            (line.removesuffix("\n").removesuffix(self._return) for line in lines), 2
        )
        ahead: deque[tuple[int, str]] = deque()
        self._stretch.restart(ahead)
        held: tuple[int, Row] | None = None
        gap, last = "", self._heads[-1]
        while first := (ahead.popleft() if ahead else next(source, None)):
            self._stretch.check_clock()
            number, line = first
            if not line.strip():
                gap += f"\n{line}"
                continue
            try:
                # Files that were joined repeat their header.
                is_header = line.lstrip("\ufeff").split(self._delimiter) == self._heads
                cells = None if is_header else self._row_from(line, ahead, source)
            except Ambiguous:
                cells, problem = None, "it is unclear which field holds the delimiter"
            else:
                count = line.count(self._delimiter) + 1
                problem = f"its {count} fields do not fit the header's {len(self._heads)}"
            if not cells and held and last in _MANY_LINES and self._delimiter not in line:
                remark(number, f"taken as more of the {last} above")
                held[1][last] += f"{gap}\n{line}"
            else:
                if held:
                    yield held
                held = None
                if cells:
                    self._stretch.restart(ahead)
                    held = (
                        number,
                        {h: cell for h, cell in zip(self._heads, cells, strict=True) if h},
                    )
                elif not is_header:
                    complain(number, problem)
            gap = ""
            if held and last not in _MANY_LINES:
                yield held
                held = None
        if held:
            yield held

    def _row_from(
        self, text: str, ahead: deque[tuple[int, str]], source: Iterator[tuple[int, str]]
    ) -> list[str] | None:
        """It takes from `ahead` the further lines that the row has, and may read more into it."""
        most_delimiters = len(self._heads) + MAX_EXTRA_DELIMITERS
        # A line without a delimiter can only be the start of the first field.
        is_fragment = self._delimiter not in text and len(self._heads) > 1
        if is_fragment and self._heads[0] not in _MANY_LINES:
            return None
        # No further line can mend a first field that is wrong.
        if not _fits(self._heads[0], text.partition(self._delimiter)[0]):
            return None
        for taken in range(MAX_ROW_LINES):
            self._stretch.check_clock()
            if text.count(self._delimiter) > most_delimiters:
                return None
            if cells := self._cells(text):
                for _ in range(taken):
                    ahead.popleft()
                return cells
            if len(ahead) == taken:
                if (following := next(source, None)) is None:
                    return None
                ahead.append(following)
            # A row that is cut short must not swallow the next.
            if _TEXTS.isdisjoint(self._heads) or (
                self._delimiter in text and self._is_row(ahead[taken][1])
            ):
                return None
            text += f"\n{ahead[taken][1]}"
        return None

    def _is_row(self, line: str) -> bool:
        try:
            return self._cells(line) is not None
        except Ambiguous:
            return True

    def _cells(self, text: str) -> list[str] | None:
        pieces = text.split(self._delimiter)
        extra = len(pieces) - len(self._heads)
        if not 0 <= extra <= MAX_EXTRA_DELIMITERS:
            return None
        if not extra:
            return pieces if all(map(_fits, self._heads, pieces)) else None
        # By the number of extra pieces used so far: the least oddness, the ways to it, and one.
        ways: dict[int, tuple[int, int, tuple[tuple[int, int], ...]]] = {0: (0, 1, ())}
        for column, head in enumerate(self._heads):
            if head not in _TEXTS:
                ways = {n: way for n, way in ways.items() if _fits(head, pieces[column + n])}
                continue
            before, ways = ways, {}
            for used, (oddness, count, joins) in before.items():
                self._stretch.check_clock()
                for now in range(used, extra + 1):
                    # A text seldom starts or ends with the delimiter, and a path is one line.
                    ends = pieces[column + used], pieces[column + now]
                    is_odd = (now > used and not all(ends)) or (
                        head not in _MANY_LINES and "\n" in "".join(ends)
                    )
                    best = ways.get(now)
                    if best is None or oddness + is_odd < best[0]:
                        ways[now] = oddness + is_odd, count, (*joins, (column, now - used))
                    elif oddness + is_odd == best[0]:
                        ways[now] = best[0], 2, best[2]
        if extra not in ways:
            return None
        if ways[extra][1] > 1:
            raise Ambiguous
        for column, more in ways[extra][2]:
            pieces[column : column + more + 1] = [
                self._delimiter.join(pieces[column : column + more + 1])
            ]
        return pieces


def _fits(head: str, cell: str) -> bool:
    form = _FORMS.get(head)
    return bool(form.fullmatch(cell)) if form else head in _TEXTS or "\n" not in cell
