"""What label tables and split lists share: paths from any system, and repeated rows."""

import logging
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError

log = logging.getLogger(__name__)


def listed_path(folder: Path, text: str) -> Path:
    path = folder / text.replace("\\", "/")
    if text.isascii() or is_file(path):
        return path
    # A copy from or to a Mac changes how the accents in a name are composed, and not always in the whole path.
    found = Path()
    for name in path.parts:
        spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        found /= next((one for one in spellings if os.path.exists(found / one)), name)  # noqa: PTH110 - Path's may raise
    return found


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
