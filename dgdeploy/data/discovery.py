"""Finding image files in folders as people keep them."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dgdeploy.data.ordering import natural_order, naturally_sorted
from dgdeploy.errors import DgdeployError

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
}
SYSTEM_FILES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found"),
}
MOST_DEPTH = 100  # of folders, below the one that is being read
MOST_VISITS = 100  # to one link. Folders that link to one another have more ways through them than any job could try


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's own raises for a name that is too long or a closed folder


def entries(folder: Path) -> list[os.DirEntry[str]]:
    return sorted(_visible(folder), key=lambda entry: natural_order(entry.name))


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        yield from (entry for entry in found if entry.name[0] != "." and entry.name.casefold() not in SYSTEM_FILES)


def subfolders(folder: Path) -> list[Path]:
    """Apart from links back to it, or to a folder above."""
    found = [entry for entry in entries(folder) if not entry.is_file(follow_symlinks=False) and Path(entry).is_dir()]
    return [Path(entry) for entry in found if not (entry.is_symlink() and _leads_back(Path(entry)))]


def images_under(folder: Path) -> Iterator[Path]:
    """Every image at any depth, in a fixed order."""
    passed_over, example = 0, None
    for path in files_under(folder):
        if is_image_name(path.name):
            yield path
        else:
            passed_over, example = passed_over + 1, example or path
    if passed_over:
        log.info("Passed over %d file(s) without an image extension, such as %s", passed_over, example)


def files_under(folder: Path) -> Iterator[Path]:
    return (path for path, is_folder in _walk(folder) if not is_folder)


def _walk(top: Path) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it is a folder. Links are followed, except back into a folder above."""
    visits: Counter[Path] = Counter()

    def walk(folder: Path, real: Path, above: set[Path], depth: int) -> Iterator[tuple[Path, bool]]:
        if real in above:
            return
        if depth > MOST_DEPTH:
            raise DgdeployError(
                f"{top} has folders more than {MOST_DEPTH} deep, under {folder.parents[MOST_DEPTH - 1]}",
                "Move them up, or away.",
            )
        yield folder, True
        for name in naturally_sorted(entry.name for entry in _visible(folder)):
            path = folder / name
            if not os.path.isdir(path):  # noqa: PTH112 - Path's own raises in a closed folder
                yield path, False
                continue
            if (target := (real / name).resolve()) != real / name:
                visits[real / name] += 1
                if visits[real / name] > MOST_VISITS:
                    raise DgdeployError(
                        f"The links in {top} lead to {real / name} in over {MOST_VISITS} ways",
                        "Remove the links between its folders.",
                    )
            yield from walk(path, target, above | {real}, depth + 1)

    return walk(top, top.resolve(), _folders_above(top), 0)


def _folders_above(folder: Path) -> set[Path]:
    as_named = Path(os.path.abspath(folder))  # noqa: PTH100 - absolute() would put the working folder above ".."
    return {*folder.resolve().parents, *(parent.resolve() for parent in as_named.parents)}


def _leads_back(link: Path) -> bool:
    return link.resolve() in _folders_above(link) | set(link.parent.resolve().parents)


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        state = "is a file, not a folder" if folder.exists() else "does not exist"
        raise DgdeployError(f"The folder {folder} {state}", "Check its path.")


def expand(name: str | os.PathLike[str]) -> Iterator[Path]:
    """The images that a file, a folder or a glob stands for. One that names nothing is refused at once."""
    path = Path(name)
    if path.is_dir():
        return _at_least_one(images_under(path), f"There are no images in {path}")
    if not path.exists() and re.search(r"[*?[]", str(path)):
        return _at_least_one(_matching(str(path.expanduser())), f"No images match {path}")
    if not path.exists() and not is_image_name(path.name):  # a missing image gets a row with its error instead
        raise DgdeployError(f"The input {path} does not exist", "Check its path.")
    return iter([path])


def _matching(pattern: str) -> Iterator[Path]:
    matches = map(Path, naturally_sorted(_glob(Path(pattern))))
    covered: set[Path] = set()  # `**` matches a folder and also what is in it
    for match in matches:
        if covered.intersection(match.parents) or SYSTEM_FILES.intersection(map(str.casefold, match.parts)):
            continue
        if match.is_dir():
            covered.add(match)
            yield from images_under(match)
        elif is_image_name(match.name):
            yield match


def _glob(pattern: Path) -> Iterator[str]:
    """glob's own `**` goes round a loop of links until the system stops it."""
    if "**" not in pattern.parts:
        yield from glob.iglob(str(pattern))  # noqa: PTH207
        return
    at = pattern.parts.index("**")
    rest = pattern.parts[at + 1 :]
    for top in filter(Path.is_dir, map(Path, _glob(Path(*pattern.parts[:at])))):
        for folder in (path for path, is_folder in _walk(top) if is_folder) if rest else [top]:
            yield from _glob(Path(glob.escape(str(folder)), *rest))


def _at_least_one(paths: Iterator[Path], cause: str) -> Iterator[Path]:
    first = next(paths, None)
    if first is None:
        raise DgdeployError(cause, "Name image files, or a folder or glob that holds some.")
    return chain([first], paths)
