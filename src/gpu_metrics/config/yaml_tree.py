"""A YAML file as mappings, lists and words that remember their line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import check_bytes, read_limited, size_text

NULLS = ("", "~", "null")
_MAX_DEPTH = 8
_MAX_QUOTED_CHARS = 200


class YamlLimit(NamedTuple):
    """Both limits also hold with each alias written out."""

    what: str  # as in "too large for a policy"
    max_bytes: int
    max_items: int  # keys, values, lists and mappings

    def content_of(self, file: Path) -> bytes:
        return read_limited(file, self.max_bytes, self.what)


class Word(str):
    where: str


Tree = Word | list["Tree"] | dict[Word, "Tree"]
Mapping = dict[Word, Tree]


def repeated(key: Word) -> Failure:
    return Failure(f"{key.where}: {key} is set twice; keep one")


def _refuse_repeat(key: Word) -> None:
    raise repeated(key)


def read(
    content: bytes, file: Path, limit: YamlLimit, on_repeat: Callable[[Word], None] = _refuse_repeat
) -> Mapping:
    check_bytes(file, len(content), limit.max_bytes, limit.what)
    # Lines copied from a web page bring no-break spaces, which YAML takes for letters.
    content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    try:
        # Nodes keep their spelling and line. A loader would turn `mode: off` into False.
        top = _LimitedLoader(content, _Tally(file, limit)).get_single_node()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Failure(f"{file}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise Failure(f"{file}: not UTF-8 text: {' '.join(str(error).split())}") from None
    if top is None or top.value == "":
        return {}
    tree = _tree(top, _Tally(file, limit), on_repeat, depth=0)
    if not isinstance(tree, dict):
        raise Failure(f"{file}: expected lines of `key: value`")
    return tree


def bad_value(key: Word, allowed: str, value: Tree) -> Failure:
    shown = {list: "this list", dict: "a mapping"}.get(type(value)) or quoted(str(value))
    return Failure(f"{key.where}: {key} must be {allowed}, not {shown}")


def quoted(text: str) -> str:
    return f"'{text[:_MAX_QUOTED_CHARS]}...'" if len(text) > _MAX_QUOTED_CHARS else f"'{text}'"


class _Tally:
    def __init__(self, file: Path, limit: YamlLimit) -> None:
        self._file, self._limit = file, limit
        self._item_count = self._char_count = 0

    def add(self, line_index: int, depth: int, text: str = "") -> str:
        """Counts an item, and returns where it is."""
        where, limit = f"{self._file}, line {line_index + 1}", self._limit
        self._item_count += 1
        self._char_count += len(text)
        if depth > _MAX_DEPTH:
            raise Failure(f"{where}: nested too deeply: over {_MAX_DEPTH} levels")
        if self._item_count > limit.max_items:
            excess = f"{limit.max_items:,} keys and values"
        elif self._char_count > limit.max_bytes:
            excess = size_text(limit.max_bytes)
        else:
            return where
        raise Failure(
            f"{self._file} is too large for {limit.what}: over {excess}, with any alias written out"
        )


class _LimitedLoader(yaml.BaseLoader):
    """Stops at the limit, where PyYAML would go on until the stack or the memory ran out."""

    def __init__(self, content: bytes, tally: _Tally) -> None:
        super().__init__(content)
        self._tally, self._depth = tally, 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._tally.add(self.peek_event().start_mark.line, self._depth)  # type: ignore[no-untyped-call]
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _tree(node: yaml.Node, tally: _Tally, on_repeat: Callable[[Word], None], depth: int) -> Tree:
    where = tally.add(node.start_mark.line, depth, node.value if type(node.value) is str else "")
    if isinstance(node, yaml.ScalarNode):
        word = Word(node.value.strip())
        word.where = where
        return word
    if isinstance(node, yaml.SequenceNode):
        return [_tree(item, tally, on_repeat, depth + 1) for item in node.value]
    mapping: Mapping = {}
    for key_node, value_node in node.value:
        key = _tree(key_node, tally, on_repeat, depth + 1)
        if not isinstance(key, Word):
            raise Failure(f"{where}: a key must be a word; put text with braces in quotes")
        if key in mapping:
            on_repeat(key)
        mapping[key] = _tree(value_node, tally, on_repeat, depth + 1)
    return mapping
