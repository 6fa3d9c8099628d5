"""What label tables and split lists share: text from any editor, paths from any system, and repeated rows."""

import codecs
import logging
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError

log = logging.getLogger(__name__)


def read_lines(file: Path) -> list[str]:
    with file.open("rb") as start:  # UTF-16 is what Windows PowerShell's > and Excel's "Unicode Text" write
        encoding = "utf-16" if start.read(2) in {codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE} else "utf-8-sig"
    try:
        with file.open(encoding=encoding) as text:
            return list(text)
    except UnicodeDecodeError as error:
        raise DgdeployError(f"{file} is not UTF-8 text", "Save it as UTF-8 (in a spreadsheet, CSV UTF-8).") from error


def listed_path(folder: Path, text: str) -> Path:
    text = text.replace("\\", "/")
    if text.isascii():
        return folder / text
    # A copy from or to a Mac changes how the accents in a file's name are composed.
    spellings = [text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    return folder / next((one for one in spellings if is_file(folder / one)), text)


def each_once(samples: Iterable[Sample], file: Path) -> list[Sample]:
    """Drop repeated rows, and refuse those that disagree."""
    listed = list(samples)
    first: dict[str, Sample] = {}
    kept: dict[tuple[str, str], Sample] = {}
    for sample in listed:
        path = os.path.normpath(sample.path)
        other = first.setdefault(path, sample)
        for kind, one, two in (("labels", other.label, sample.label), ("groups", other.group, sample.group)):
            if one != two:
                raise DgdeployError(f"{file} gives {path} the {kind} {one!r} and {two!r}", "Remove the wrong row.")
        kept.setdefault((path, sample.domain), sample)
    if repeated := len(listed) - len(kept):
        log.warning("Ignoring %d repeated row(s) in %s", repeated, file)
    return list(kept.values())
