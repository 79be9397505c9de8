"""Usage: licences.py LIBRARIES FOLDER. Writes FOLDER/third-party.txt, on what a package carries."""

import re
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path

_NOTICE = re.compile("licen[cs]e|copying|notice|authors", re.IGNORECASE)


def licence_name(library: Distribution) -> str:
    metadata = library.metadata
    classifiers = metadata.get_all("Classifier", [])
    named = [each.split(" :: ")[-1] for each in classifiers if each.startswith("License ::")]
    name = metadata.get("License-Expression") or ", ".join(named) or metadata.get("License")
    if not name:
        sys.exit(f"{library.name} names no licence")
    return name.splitlines()[0]


def notices(folder: Path, library: Distribution) -> list[str]:
    """From its metadata's folder or, failing that, the comment that heads its one module."""
    (info,) = folder.glob(f"{re.sub(r'[-.]', '_', library.name).lower()}-*.dist-info")
    files = [file for file in sorted(info.rglob("*")) if file.is_file()]
    texts = [
        file.read_text(errors="replace")
        for file in files
        if _NOTICE.search(str(file.relative_to(info)))
    ]
    if texts:
        return texts
    for name in (library.read_text("top_level.txt") or "").split():
        module = folder / f"{name}.py"
        head = re.match(r"(#.*\n)+", module.read_text()) if module.exists() else None
        if head and "Copyright" in head[0]:
            return [head[0]]
    sys.exit(f"{library.name} has no licence text")


def main(folder: Path, output: Path) -> None:
    libraries = sorted(distributions(path=[str(folder)]), key=lambda each: each.name.lower())
    others = [each for each in libraries if each.name != "gpu-metrics"]
    titles = [f"{each.name}=={each.version}  # {licence_name(each)}" for each in others]
    lines = ["This package carries these libraries. The licence of each follows.", "", *titles]
    for library, title in zip(others, titles, strict=True):
        lines += ["", "=" * 79, title, "=" * 79, *notices(folder, library)]
    (output / "third-party.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
