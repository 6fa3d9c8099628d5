"""A CSV file with a row per image: path, label, and optionally domain and group."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dgdeploy.data.datasets.listings import each_once, listed_path
from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import Dataset, Sample, canonical, in_order, require_one_spelling
from dgdeploy.data.text_files import NotUnicodeError, read_lines
from dgdeploy.errors import DgdeployError, first_line, listing
from dgdeploy.tables import printable

log = logging.getLogger(__name__)

COLUMNS = ("path", "label", "domain", "group")
DELIMITERS = ",;\t"
FAILED_FORMULA = re.compile(r"#(N/A|NV|[A-Z]{3,}[!?]|DIV/0!)")  # as a spreadsheet writes it


def read_label_table(file: Path) -> Dataset:
    try:
        samples = each_once(_decoded_samples(file), file)
    except csv.Error as error:
        raise DgdeployError(f"{file} is not valid CSV ({first_line(error)})", "Check its quotation marks.") from error
    if not samples:
        raise DgdeployError(f"{file} has no rows under its header", "Add a row for each image.")
    if not any(is_file(sample.path) for sample in samples):  # a few missing files are reported as they are read
        raise DgdeployError(
            f"None of the images in {file} exists, such as {samples[0].path}",
            "Write each path in full, or relative to the table's own folder.",
        )
    require_one_spelling("groups", (sample.group for sample in samples))
    return Dataset(in_order(sample.domain for sample in samples), samples)


def _decoded_samples(file: Path) -> list[Sample]:
    try:
        return list(_samples(read_lines(file), file))
    except NotUnicodeError:
        samples = list(_samples(read_lines(file, "cp1252"), file))  # Excel's plain CSV, in western languages
        if _unproven_letters(samples, file):
            raise
        return samples


def _unproven_letters(samples: Sequence[Sample], file: Path) -> set[str]:
    """The letters past ASCII that might stand for others, since no image was found by a path that has them."""
    used: set[str] = set()
    proven: set[str] = set()
    for sample in samples:
        path = canonical(str(sample.path).removeprefix(str(file.parent)))
        used.update(path, sample.label, sample.domain.removeprefix(canonical(file.stem)))
        if is_file(sample.path):
            proven.update(path)
    return {letter for letter in used - proven if not letter.isascii()}


def _samples(lines: Sequence[str], file: Path) -> Iterator[Sample]:
    header_line, delimiter, header = _header(lines, file)
    if unused := [name for name in header if name and name not in COLUMNS]:  # one may be a misnamed domain or group
        log.info("Not using these columns of %s: %s", file, printable(listing(unused)))
    rows = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells) or _names(cells) == header:  # tables that were joined repeat their header
            continue
        place = f"Line {header_line + rows.line_num} of {file}"
        if any(cells[len(header) :]):
            raise DgdeployError(f"{place} has more cells than the header", f"Quote any cell that holds {delimiter!r}.")
        named = dict(zip(header, cells, strict=False))
        for column in ("path", "label", "domain"):
            if column in header and not named.get(column):
                raise DgdeployError(f"{place} has no {column}", "Fill it in, or remove the row.")
        for column in COLUMNS:
            if FAILED_FORMULA.fullmatch(cell := named.get(column, "")):
                raise DgdeployError(f"{place} has {cell} as its {column}", "Correct the formula, or remove the row.")
            if "\n" in cell:  # two stray quotation marks would swallow the rows between them
                raise DgdeployError(f"{place} has a line break in its {column}", "Check its quotation marks.")
        yield Sample(
            listed_path(file.parent, named["path"]),
            canonical(named.get("domain", file.stem)),
            canonical(named["label"]),
            group=canonical(named.get("group", "")),
        )


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip().casefold() for cell in cells]


def _header(lines: Sequence[str], file: Path) -> tuple[int, str, list[str]]:
    """Its line number, its delimiter and its names. What stands above it is a title."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if "path" in names and "label" in names:
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise DgdeployError(f"{file} has two columns named {twice[0]}", "Rename one of them.")
                return number, delimiter, names
    raise DgdeployError(
        f"{file} has no header row with path and label",
        "Name its columns path, label and, if wanted, domain and group.",
    )
