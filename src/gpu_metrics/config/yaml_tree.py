"""A YAML file as mappings, lists and words that remember their line."""

from collections.abc import Callable
from pathlib import Path

import yaml

from gpu_metrics.base.errors import Failure

NULLS = ("", "~", "null")
_MAX_DEPTH = 8


class Word(str):
    where: str


Tree = Word | list["Tree"] | dict[Word, "Tree"]
Mapping = dict[Word, Tree]


def repeated(key: Word) -> Failure:
    return Failure(f"{key.where}: {key} is set twice; keep one")


def _refuse_repeat(key: Word) -> None:
    raise repeated(key)


def read(content: bytes, file: Path, on_repeat: Callable[[Word], None] = _refuse_repeat) -> Mapping:
    # Lines copied from a web page bring no-break spaces, which YAML takes for letters.
    content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    try:
        # Nodes keep their spelling and line. A loader would turn `mode: off` into False.
        top = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Failure(f"{file}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise Failure(f"{file}: not UTF-8 text: {' '.join(str(error).split())}") from None
    if top is None or top.value == "":
        return {}
    tree = _tree(top, file, on_repeat, depth=0)
    if not isinstance(tree, dict):
        raise Failure(f"{file}: expected lines of `key: value`")
    return tree


def bad_value(key: Word, allowed: str, value: Tree) -> Failure:
    shown = {list: "this list", dict: "a mapping"}.get(type(value), f"'{value}'")
    return Failure(f"{key.where}: {key} must be {allowed}, not {shown}")


def _tree(node: yaml.Node, file: Path, on_repeat: Callable[[Word], None], depth: int) -> Tree:
    where = f"{file}, line {node.start_mark.line + 1}"
    if depth > _MAX_DEPTH:
        raise Failure(f"{where}: nested too deeply")
    if isinstance(node, yaml.ScalarNode):
        word = Word(node.value.strip())
        word.where = where
        return word
    if isinstance(node, yaml.SequenceNode):
        return [_tree(item, file, on_repeat, depth + 1) for item in node.value]
    mapping: Mapping = {}
    for key_node, value_node in node.value:
        key = _tree(key_node, file, on_repeat, depth + 1)
        if not isinstance(key, Word):
            raise Failure(f"{where}: a key must be a word; put text with braces in quotes")
        if key in mapping:
            on_repeat(key)
        mapping[key] = _tree(value_node, file, on_repeat, depth + 1)
    return mapping
