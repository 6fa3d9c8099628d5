"""The one page design: a verdict in plain words, a few headline figures, then sections."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dgdeploy import __version__
from dgdeploy.files import write_text
from dgdeploy.reports.blocks import Block, Tone
from dgdeploy.tables import printable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Headline:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    explanation: str
    blocks: Sequence[Block]


@dataclass(frozen=True, kw_only=True)
class Page:
    kind: str  # such as "Evaluation"
    title: str
    verdict: str
    tone: Tone = "neutral"
    findings: Sequence[str] = ()  # sentences under the verdict
    headlines: Sequence[Headline] = ()
    sections: Sequence[Section] = ()
    facts: Mapping[str, str] = field(default_factory=dict)  # what was run, and how; at the foot


def write_page(page: Page, path: Path) -> None:
    write_text(path, render(page))
    log.info("Wrote %s", path)


def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("dgdeploy.reports"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda value: type(value).__name__
    return environment.get_template("page.html").render(page=page, version=__version__)


def _as_text(value: object) -> object:
    """Spell out control characters, and the bytes of a file name that is not UTF-8."""
    needs_spelling = isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable()
    return printable(value) if needs_spelling else value
