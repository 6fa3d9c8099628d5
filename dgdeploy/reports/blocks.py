"""What a section of a page can hold. Every string is shown as text, so users' names need no escaping."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "warning", "bad", "neutral"]


@dataclass(frozen=True)
class Bar:
    """A table cell with a bar from 0 to 1, and perhaps a whisker."""

    text: str
    share: float
    interval: tuple[float, float] | None = None
    muted: bool = False


@dataclass(frozen=True)
class Tagged:
    """A table cell with a badge after its text."""

    text: str
    tag: str
    tone: Tone = "neutral"


Cell = str | int | Bar | Tagged


@dataclass(frozen=True)
class Table:
    """The first `text_columns` hold names, and the others figures. A long table scrolls under its header.

    On a phone, a table of many columns shows each row as a card, so that no figure is out of sight.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    text_columns: int = 1
    narrow: bool = False

    @classmethod
    def cut(cls, header: Sequence[str], rows: Sequence[Sequence[Cell]], most: int, text_columns: int = 1) -> "Table":
        """Of the first `most` rows, saying so if there are more."""
        caption = f"The first {most:,} of {len(rows):,}; --json has all" if len(rows) > most else ""
        return cls(header, rows[:most], caption, text_columns)


@dataclass(frozen=True)
class Matrix:
    """A shaded table. Each cell is its text and a shade from 0 to 1. Rows and columns share `names`."""

    names: Sequence[str]
    cells: Sequence[Sequence[tuple[str, float]]]
    corner: str
    caption: str = ""
    extra_columns: Sequence[str] = ()


@dataclass(frozen=True)
class Key:
    """One entry of a plot's legend."""

    name: str
    colour: str
    symbol: str = "●"


@dataclass(frozen=True)
class Plot:
    """Made by `plots.plot`. Narrow plots that follow one another sit side by side."""

    uri: str
    description: str  # for a reader who cannot see it
    caption: str = ""
    legend: Sequence[Key] = ()
    wide: bool = False
    phone_uri: str | None = None  # a wide plot drawn again, since it would shrink past reading


@dataclass(frozen=True)
class Picture:
    """Made by `thumbnails.thumbnail`."""

    uri: str
    title: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    caption: str = ""
    columns: int | None = None  # by default, as many as fit


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


Block = Table | Matrix | Plot | Gallery | Notes


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
