"""Printing results to standard output."""

import json
from collections.abc import Iterable, Sequence


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from dgdeploy.tables import format_table

    print(format_table(header, rows))


def print_lines(lines: Iterable[str]) -> None:
    """For sentences that hold users' names."""
    from dgdeploy.tables import printable

    print("\n".join(map(printable, lines)))
