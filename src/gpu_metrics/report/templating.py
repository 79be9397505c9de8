"""Fills a template: the site's where it has one that works, else the built-in one."""

import traceback
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
from jinja2.loaders import split_template_path
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpu_metrics.base import log, units
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.limited_input import check_bytes
from gpu_metrics.model import unused
from gpu_metrics.model.metrics import CSV_FIELDS
from gpu_metrics.report import columns, escapes, grid, shown_phases
from gpu_metrics.report.time_split import is_phase

BUILT_IN = DEPLOYABLES / "templates"
# Room for a logo and a font. Such text is one token, and it is tokens that are slow to compile.
MAX_TEMPLATE_BYTES = 4 << 20
MAX_TEMPLATE_TOKENS = 100_000
_FILTERS: tuple[Callable[..., Any], ...] = (
    *(units.celsius, units.count, units.duration, units.energy, units.gpu_time, units.grams),
    *(units.memory, units.hundredths, units.number, units.percent, units.short_uuid, units.some_of),
    *(units.watts, grid.sparkline, columns.fit, columns.wrap, escapes.code, escapes.csp_hash),
    *(units.rate, units.minute, units.amount, units.pace, units.energy_each, columns.aligned),
    *(shown_phases.lanes, shown_phases.time_axis, unused.used_pct, columns.fitted),
    *(escapes.code_block, units.on_scale),
)


def fill(name: str, context: dict[str, Any], site_folder: Path) -> str:
    try:
        if site_folder.is_dir():
            text = _environment(site_folder).get_template(name).render(context)
            # A site may want no closing lines, but an empty report is a file that was cut short.
            if not text.strip() and name != "closing.txt.j2":
                raise jinja2.TemplateError(f"{name} printed nothing")
            return text
    except Exception as error:
        log.warn_once(f"{_fault(error, site_folder)}; the built-in templates are used")
    return _environment(None).get_template(name).render(context)


def _fault(error: Exception, site_folder: Path) -> str:
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f"{frame.filename}, line {frame.lineno}"
        for frame in frames
        if Path(frame.filename).is_relative_to(site_folder)
    ]
    if isinstance(error, jinja2.TemplateNotFound):
        cause = f"there is no template '{error.name}'"
    else:
        cause = (error.message if isinstance(error, jinja2.TemplateError) else "") or describe(
            error
        )
    return f"{places[-1] if places else site_folder}: {cause}"


class _SiteLoader(jinja2.FileSystemLoader):
    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        file = Path(self.searchpath[0], *split_template_path(template))
        if file.is_file():
            check_bytes(file, file.stat().st_size, MAX_TEMPLATE_BYTES, "a template")
        try:
            source, filename, is_current = super().get_source(environment, template)
        except UnicodeDecodeError:
            raise jinja2.TemplateError(f"{template} is not UTF-8 text") from None
        if any(islice(environment.lex(source, template, filename), MAX_TEMPLATE_TOKENS, None)):
            raise Failure(
                f"{file} is too large for a template: over {MAX_TEMPLATE_TOKENS:,} tokens"
            )
        return source, filename, is_current


@jinja2.pass_context
def _escaped(context: Context, value: object) -> object:
    """What autoescape does for HTML, for Markdown and CSV."""
    name = context.name or ""
    if isinstance(value, escapes.Verbatim | jinja2.Undefined):
        return value
    if name.endswith(".csv.j2"):
        return escapes.csv_cell(value)
    return escapes.markdown(value) if name.endswith(".md.j2") else value


@cache
def _environment(site_folder: Path | None) -> jinja2.Environment:
    built_in = jinja2.FileSystemLoader(BUILT_IN)
    site = [_SiteLoader(site_folder, encoding="utf-8-sig")] if site_folder else []
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"builtin": built_in}), *site, built_in]),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        finalize=_escaped,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # So that `tojson` takes a ShownGpu.
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "default": dict}
    environment.filters.update({show.__name__: show for show in _FILTERS})
    phrases: dict[str, Callable[..., str]] = {}
    environment.globals["say"] = phrases
    reworded: list[str] = []
    environment.globals["reworded"] = reworded
    environment.globals["csv_fields"] = CSV_FIELDS
    for name in ("builtin/phrases.j2", "phrases.j2") if site_folder else ("phrases.j2",):
        template = environment.get_template(name)
        macros = {
            key: item for key, item in vars(template.module).items() if isinstance(item, Macro)
        }
        phrases |= {key: _plain(macro) for key, macro in macros.items()}
        if not Path(template.filename or "").is_relative_to(BUILT_IN):
            reworded += macros
    # A site's `slice` may know only the fixed causes.
    of_cause, of_phase = phrases["slice"], phrases["phase_slice"]
    phrases["slice"] = lambda name, final: (
        of_phase(unused.phase_of(name)) if is_phase(name) else of_cause(name, final)
    )
    return environment


def _plain(macro: Macro) -> Callable[..., str]:
    """Called from HTML as a macro, its text would be trusted as markup."""
    return lambda *arguments: " ".join(str(macro(*arguments)).splitlines())
