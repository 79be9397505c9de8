"""Reads what `sacct --parsable2` printed, in which a field may hold the delimiter or a line break.

sacct escapes nothing. But few columns hold users' text, and many have a form of their own, which
shows where the text ends.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

MAX_ROW_LINES = 2000
MAX_EXTRA_DELIMITERS = 1000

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


class Reader:
    def __init__(self, header: str, delimiter: str | None) -> None:
        """ValueError if it is no header."""
        self._return = "\r" * header.endswith("\r\n")
        header = header.rstrip("\r\n")
        # A bare CR may be part of a job's name, so it cannot also end rows.
        if "\r" in header:
            raise ValueError("its lines end in CR alone; save it with LF or CRLF")
        self._delimiter = delimiter or ("|#" if "|#" in header else "|")
        # With --parsable there is one more, which has no name.
        self._heads = [head.strip() for head in header.split(self._delimiter)]
        if not _FORMS.keys() & set(self._heads):
            raise ValueError(
                f"it is not a header of `sacct --parsable2`, split by {self._delimiter}"
            )

    def rows(
        self, lines: Iterable[str], complain: Complain, remark: Complain
    ) -> Iterator[tuple[int, Row]]:
        """Each with the number of its first line. `lines` are those after the header."""
        source = enumerate(
            (line.removesuffix("\n").removesuffix(self._return) for line in lines), 2
        )
        ahead: deque[tuple[int, str]] = deque()
        held: tuple[int, Row] | None = None
        gap, last = "", self._heads[-1]
        while first := (ahead.popleft() if ahead else next(source, None)):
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
        for taken in range(MAX_ROW_LINES):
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
