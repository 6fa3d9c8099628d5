"""The README and the pages under docs/, as a Markdown parser sees them."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


class Step(NamedTuple):
    """One shell command, or one whole block in another language."""

    language: str
    text: str


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page, *kinds):
    return [child for token in _tokens(page) for child in token.children or () if child.type in kinds]


def steps(page):
    """A block that names no language is shell, unless it is a diagram with arrows."""
    for block in _tokens(page):
        if block.type not in ("fence", "code_block") or (not block.info and "-->" in block.content):
            continue
        if block.info not in ("", "sh"):
            yield Step(block.info, block.content)
            continue
        for line in block.content.replace("\\\n", " ").splitlines():
            if command := " ".join(re.sub(r"(^|\s)#.*", "", line).split()):
                yield Step("sh", command)


def spans(page):
    return [span.content for span in _inline(page, "code_inline")]


def links(page):
    targets = [link.attrs.get("href") or link.attrs["src"] for link in _inline(page, "link_open", "image")]
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub names them."""
    tokens = _tokens(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
