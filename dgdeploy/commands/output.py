"""Printing results to standard output."""

import json
import sys
from collections.abc import Iterable, Sequence


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from dgdeploy.tables import format_table

    print_text(format_table(header, rows))


def print_lines(lines: Iterable[str]) -> None:
    """For sentences that hold users' names."""
    from dgdeploy.tables import printable

    print_text("\n".join(map(printable, lines)))


def print_text(text: str, end: str = "\n") -> None:
    """A letter that the output's encoding lacks is spelled out, so that one name cannot cost the whole result."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end)
