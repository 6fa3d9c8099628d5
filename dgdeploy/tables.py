"""Tables for terminals, Markdown and LaTeX, in which users' names stay text and nothing is wrapped or cut."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

LATEX_SPELLINGS = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # after a line break they would be its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Names in the first column, and figures aligned right in the others."""
    heading, *lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in (header, *rows)]
    return "\n".join([heading, "|---|" + "--:|" * (len(header) - 1), *lines])


def markdown_text(text: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))  # a_b is safe as it is


def latex_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A tabular that needs no package, with names in the first column and figures in the others."""
    heading, *lines = [" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows)]
    opening = r"\begin{tabular}{l" + "c" * (len(header) - 1) + "}"
    return "\n".join([opening, r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}"])


def latex_text(text: object) -> str:
    return printable(text).translate(LATEX_SPELLINGS)


def printable(text: object) -> str:
    """Users' names, with control characters spelled out so that a terminal does not obey them."""
    return "".join(letter if _is_harmless(letter) else ascii(letter)[1:-1] for letter in str(text))


def _is_harmless(letter: str) -> bool:
    """Wide and no-break spaces, and the joiners that Persian and emoji need, are parts of real names."""
    return letter.isprintable() or unicodedata.category(letter) == "Zs" or letter in "\u200c\u200d"
