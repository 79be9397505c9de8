"""The manual's pages, read as a Markdown viewer reads them."""

import re
from collections import Counter
from functools import cache, cached_property
from pathlib import Path

from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
_MARKDOWN = MarkdownIt("commonmark").enable("table")


class Page:
    def __init__(self, file):
        self.file = file
        self.name = str(file.relative_to(REPOSITORY))

    @cached_property
    def _tokens(self):
        return _MARKDOWN.parse(self.file.read_text())

    def _inline(self, *kinds):
        return [
            part for whole in self._tokens for part in whole.children or () if part.type in kinds
        ]

    @property
    def code_blocks(self):
        """Pairs of a language and a text. A block that is only indented has no language."""
        kinds = ("fence", "code_block")
        return [(token.info, token.content) for token in self._tokens if token.type in kinds]

    @property
    def sh_blocks(self):
        return [text for language, text in self.code_blocks if language == "sh"]

    @property
    def code_spans(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def link_targets(self):
        tokens = self._inline("link_open", "image")
        return [token.attrGet("href") or token.attrGet("src") for token in tokens]

    @cached_property
    def anchors(self):
        """As GitHub and GitLab make them from the headings."""
        counts = Counter()
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(token.content for token in heading.children)
                counts[re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")] += 1
        repeated = {f"{name}-{n}" for name, count in counts.items() for n in range(1, count)}
        return {*counts, *repeated}


@cache
def page(name):
    return Page((REPOSITORY / name).resolve())


def pages():
    files = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]
    return [page(str(file.relative_to(REPOSITORY))) for file in sorted(files)]


def commands_in(block):
    """A block's commands, each with its continuation lines."""
    return [line for line in re.split(r"(?<!\\)\n", block) if line.strip()]
