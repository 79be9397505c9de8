"""Every way to a page of the manual leads there."""

import os
import re
import subprocess
from urllib.parse import unquote, urlsplit

from tests.docs.manual import REPOSITORY, page, pages


def _name_of_target(source, path):
    file = source.file.parent / unquote(path) if path else source.file
    return os.path.relpath(file, REPOSITORY)


def _exists(name, anchor):
    if name.startswith("..") or not (REPOSITORY / name).exists():
        return False
    return not anchor or (name.endswith(".md") and anchor in page(name).anchors)


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(source, urlsplit(target)) for source in pages() for target in source.link_targets]
    relative = [(source, url) for source, url in links if not url.scheme]
    broken = [
        f"{source.name}: {url.geturl()}"
        for source, url in relative
        if not _exists(_name_of_target(source, url.path), unquote(url.fragment))
    ]
    assert relative
    assert not broken, "\n".join(broken)


def test_every_page_that_another_file_names_exists():
    command = ["git", "grep", "-IoE", r"\bdocs/[A-Za-z0-9_/-]+\.md(#[a-z0-9_-]+)?"]
    found = subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()
    named = [re.fullmatch(r"[^:]+:([^#]+)#?(.*)", line) for line in found]
    missing = [match[0] for match in named if not _exists(match[1], match[2])]
    assert not missing, "\n".join(missing)


def test_the_contents_list_every_page():
    contents = page("docs/README.md")
    listed = {_name_of_target(contents, urlsplit(link).path) for link in contents.link_targets}
    assert {each.name for each in pages()} - listed <= {"README.md", contents.name}


def test_every_block_of_code_names_its_language():
    """A shell block under any other name than `sh` would never be run."""
    known = {"ini", "jinja", "json", "promql", "python", "sh", "sql", "text", "toml", "yaml"}
    others = [
        f"{each.name}: {language or 'no language'}: {text.splitlines()[0]}"
        for each in pages()
        for language, text in each.code_blocks
        if language not in known
    ]
    assert not others, "\n".join(others)
