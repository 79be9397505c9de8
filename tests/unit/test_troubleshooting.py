"""The troubleshooting page quotes only lines that the source has, and every line that it logs."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PACKAGE = REPOSITORY / "src/gpu_metrics"
PAGE = (REPOSITORY / "docs/administrators/troubleshooting.md").read_text()

# What the page puts for text that varies.
PLACEHOLDER = r"\b(?:JOB|PATH|REASON|NODE|NAME|UUID|FIELD|TEXT|PROGRAM|USER|KEY|VALUE)\b|N\b"
# Their warnings go to the person who typed the command, or to a service with a page of its own.
NOT_LOGGED = re.compile(
    r"(admin|collectors|live|web)/|cli/(?!sweep|policy\.py)|policy/(keep|digest)"
    r"|query/(?!indexing|index/|mailed|closing)|base/log"
)
LOG_CALL = r"(log\.)?(warn|warn_once|inform|failure_logged)|tell"
# These log a text that was made elsewhere, which no test can follow. Before you add a module here,
# put its texts on the page.
PASSING_ON = {
    "cli/policy.py",
    "cli/sweep.py",
    "config/reader.py",
    "finish/duties.py",
    "finish/flux_node.py",
    "finish/packing.py",
    "finish/personal_store.py",
    "finish/queued_run.py",
    "policy/one_pass.py",
    "query/mailed.py",
    "sampler/copier.py",
    "sampler/gpu.py",
    "schedulers/flux/adapter.py",
    "schedulers/flux/housekeeping.py",
    "schedulers/flux/inquiry.py",
    "schedulers/slurm/bookings.py",
    "schedulers/slurm/ending.py",
    "schedulers/slurm/launcher.py",
    "store/archive.py",
    "store/layout.py",
    "store/packs.py",
}


def quoted_lines():
    """The code in the first column of each table of lines or reasons."""
    tables = re.findall(r"(?m)^\| (?:Line|Reason) \|.*\n((?:\|.*\n)+)", PAGE)
    cells = re.findall(r"(?m)^\|([^|]*)", "".join(tables))
    return [line for _, line in re.findall(r"(``?)(.+?)\1", "".join(cells))]


def phrases(line, varying):
    """A line is put together from these, at its punctuation and around what varies."""
    pieces = (piece.strip(" .'*`") for piece in re.split(rf"{varying}|[:;,`]|\.damaged", line))
    return [piece for piece in pieces if piece not in ("", "job")]


@cache
def modules():
    return {str(file.relative_to(PACKAGE)): file.read_text() for file in PACKAGE.rglob("*.py")}


def scripts(*patterns):
    return "".join(file.read_text() for pattern in patterns for file in REPOSITORY.glob(pattern))


def texts_of(node, tree):
    """The strings in an expression, or in what its name is set to. NUL stands for each value."""
    if isinstance(node, ast.Name):
        settings = [n for n in ast.walk(tree) if isinstance(n, ast.Assign)]
        values = [n.value for n in settings if ast.unparse(n.targets[0]) == node.id]
        return [text for v in values if isinstance(v, ast.JoinedStr) for text in texts_of(v, tree)]
    if isinstance(node, ast.JoinedStr):
        return ["".join(v.value if isinstance(v, ast.Constant) else "\0" for v in node.values)]
    return [node.value] if isinstance(node, ast.Constant) else []


@cache
def logged_phrases():
    """For each use of the log, its module and the words that it has of its own."""
    uses = []
    for name, source in modules().items():
        if NOT_LOGGED.match(name) or not re.search(r"\blog\.|import tell", source):
            continue
        tree = ast.parse(source)
        nodes = list(ast.walk(tree))
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            is_name = isinstance(node, ast.Attribute) or (node in calls and type(node) is ast.Name)
            if is_name and re.fullmatch(LOG_CALL, ast.unparse(node)):
                texts = texts_of(calls[node].args[0], tree) if node in calls else []
                uses.append((name, [phrase for text in texts for phrase in phrases(text, "\0")]))
    return uses


def test_each_quoted_line_is_in_the_source():
    source = "".join(modules().values()) + scripts("hooks/*", "spank/*.c", "flux_plugin/*.lua")
    source = re.sub(r"(?m)^\s*#.*", "", source)
    # A long string is written in pieces.
    source = re.sub(r'"\n\s*f?"', "", source)
    wanted = {phrase for line in quoted_lines() for phrase in phrases(line, PLACEHOLDER)}
    assert len(wanted) > 150
    assert sorted(phrase for phrase in wanted if phrase not in source) == []


def test_each_line_that_python_logs_is_on_the_page():
    quoted = "\n".join(quoted_lines())
    logged = {(name, phrase) for name, its_phrases in logged_phrases() for phrase in its_phrases}
    assert len(logged) > 50
    assert sorted((name, phrase) for name, phrase in logged if phrase not in quoted) == []


def test_each_module_that_logs_anothers_text_is_known():
    passing_on = {name for name, its_phrases in logged_phrases() if not its_phrases}
    assert sorted(passing_on - PASSING_ON) == []


@pytest.mark.parametrize(
    ("files", "call", "varying"),
    [
        ("hooks/*", r'(?:warn|daemon\.warning)[\s\\]+"(.*?)"', r"\$\{[^}]*\}|\$[\w?]+"),
        ("spank/*.c", r'slurm_(?:error|info|spank_log)\("(.*)"', r'%[sd]|" \w+ "|", "'),
    ],
)
def test_each_line_of_a_hook_or_the_plugin_is_on_the_page(files, call, varying):
    quoted = "\n".join(quoted_lines())
    lines = re.findall(call, scripts(files))
    logged = {phrase for line in lines for phrase in phrases(line, varying)}
    assert len(logged) > 3
    assert sorted(phrase for phrase in logged if phrase not in quoted) == []
