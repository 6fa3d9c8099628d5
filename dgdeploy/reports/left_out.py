"""The images that count in none of a page's figures."""

from collections.abc import Mapping
from pathlib import Path

from dgdeploy.reports.blocks import Table
from dgdeploy.reports.names import image_names, without_folders
from dgdeploy.reports.page import Section

LISTED = 500


def left_out_section(
    unreadable: Mapping[str, str], data: str | Path | None, counts: Mapping[str, Mapping[str, int]] | None = None
) -> Section | None:
    """`counts` gives, under a column's heading, how many images each class or domain lost for another reason."""
    names = image_names(unreadable, data)
    errors = [
        (names[image], without_folders(error.replace(image, names[image]))) for image, error in unreadable.items()
    ]
    tables = [Table.cut([heading, "images"], list(rows.items()), LISTED) for heading, rows in (counts or {}).items()]
    tables.append(Table.cut(["image", "error"], errors, LISTED, text_columns=2))
    filled = [table for table in tables if table.rows]
    return Section("Left out", "These images count in none of the figures.", filled) if filled else None
