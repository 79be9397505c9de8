"""The site's config.yaml: written once, and kept from then on."""

import json
import re
from pathlib import Path

from gpu_metrics.admin.install.files import PlannedFile, staged
from gpu_metrics.advice.rule_reader import checked_site_rules
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.config.reader import CONFIG_LIMIT, parse_settings
from gpu_metrics.config.settings import Settings

CONFIG = Settings().file


def planned_config(
    root: Path, chosen: dict[str, str], warnings: list[str]
) -> tuple[PlannedFile, Settings]:
    """`chosen` holds the keys that the administrator gave as options."""
    file = staged(root, CONFIG)
    content = CONFIG_LIMIT.content_of(file) if file.exists() else _with_choices(chosen)
    settings = parse_settings(content, file)
    if settings.faults:
        raise Failure(settings.faults[0])
    for key, value in chosen.items() if file.exists() else ():
        if str(getattr(settings, key) or "none") != value:
            warnings.append(f"{file} is kept as it is. To change {key} to {value}, edit it.")
    with failure_told(lambda line: warnings.append(f"{line}. The built-in rules will be used.")):
        checked_site_rules(settings)
    return PlannedFile(CONFIG, content, 0o644), settings._replace(file=CONFIG)


def _with_choices(chosen: dict[str, str]) -> bytes:
    def with_choice(line: re.Match[str]) -> str:
        value = chosen.get(line[1])
        if value is None:
            return line[0]
        if not value.isprintable():
            raise Failure(f"{line[1]} must be printable text, not '{value}'")
        is_plain = re.fullmatch(r"[\w/][\w/.-]*", value)
        return f"{line[1]}: {value if is_plain else json.dumps(value, ensure_ascii=False)}"

    return re.sub(
        r"(?m)^(\w+): .*", with_choice, (DEPLOYABLES / "etc/config.yaml").read_text()
    ).encode()
