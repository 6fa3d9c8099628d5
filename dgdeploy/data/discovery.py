"""Finding image files in folders as people keep them. A folder that is out of reach is an error, never a gap."""

import errno
import fnmatch
import logging
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from dgdeploy.data.ordering import natural_order, naturally_sorted
from dgdeploy.errors import DgdeployError

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
}
DOCUMENT_SUFFIXES = {".txt", ".md", ".pdf", ".html", ".log", ".csv", ".json", ".xml", ".yaml", ".yml"}
SYSTEM_FILES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found"),
}
MOST_DEPTH = 100  # of folders, below the one that is being read
MOST_VISITS = 100  # to one link. Folders that link to one another have more ways through them than any job could try
UNMOUNTED = "it is empty, as a share is while it is not mounted"
WILDCARD = re.compile(r"[*?[]")


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path's own raises for a name that is too long or a closed folder


def entries(folder: Path) -> list[os.DirEntry[str]]:
    return sorted(_visible(folder), key=lambda entry: natural_order(entry.name))


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    with _reaching(folder), os.scandir(folder) as found:
        yield from (entry for entry in found if entry.name[0] != "." and entry.name.casefold() not in SYSTEM_FILES)


@contextmanager
def _reaching(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if os.path.islink(path):  # noqa: PTH114 - Path's own raises in a closed folder
            raise DgdeployError(
                f"The link {path} leads to {path.readlink()}, which cannot be reached ({error.strerror})",
                "Mount or restore what it leads to, or remove the link.",
            ) from error
        raise DgdeployError(
            f"The folder {path} cannot be read ({error.strerror})",
            "Check that it is still there, and that you may open it and the folders above it.",
        ) from error


def _is_folder(path: Path) -> bool:
    """What cannot be reached may be a whole domain, unless its name shows that it is one file."""
    if is_image_name(path.name) or path.suffix.lower() in DOCUMENT_SUFFIXES:
        return os.path.isdir(path)  # noqa: PTH112 - Path's own raises in a closed folder
    with _reaching(path):
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
        except OSError as error:
            if error.errno == errno.ELOOP:  # nothing lies behind a link to itself
                return False
            raise
        if is_folder and path.is_symlink() and _may_be_a_mount_point(path):
            raise FileNotFoundError(errno.ENOENT, UNMOUNTED)
    return is_folder


def _may_be_a_mount_point(folder: Path) -> bool:
    with suppress(PermissionError), os.scandir(folder) as found:  # a path may lead through one that cannot be listed
        return not any(found) and not os.path.ismount(folder.resolve())
    return False


def _is_folder_entry(entry: os.DirEntry[str]) -> bool:
    """The listing itself tells what is no link, so a folder that is moved away later is still known as one."""
    return _is_folder(Path(entry)) if entry.is_symlink() else entry.is_dir()


def subfolders(folder: Path) -> list[Path]:
    """Apart from links back to it, or to a folder above."""
    found = filter(_is_folder_entry, entries(folder))
    return [Path(entry) for entry in found if not (entry.is_symlink() and _leads_back(Path(entry)))]


def images_under(folder: Path) -> Iterator[Path]:
    """Every image at any depth, in a fixed order."""
    return _images_among(files_under(folder))


def _images_among(files: Iterable[Path]) -> Iterator[Path]:
    passed_over, example = 0, None
    for path in files:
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
        names, inner = _names_and_folders(folder)
        for name in names:
            path = folder / name
            if name not in inner:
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


def _names_and_folders(folder: Path) -> tuple[Iterable[str], set[str]]:
    """Every name in order, and those that are folders. Entries would take far more memory than names."""
    folders = set()

    def noted(entry: os.DirEntry[str]) -> str:
        if _is_folder_entry(entry):
            folders.add(entry.name)
        return entry.name

    return naturally_sorted(map(noted, _visible(folder))), folders


def _folders_above(folder: Path) -> set[Path]:
    as_named = Path(os.path.abspath(folder))  # noqa: PTH100 - absolute() would put the working folder above ".."
    return {*folder.resolve().parents, *(parent.resolve() for parent in as_named.parents)}


def _leads_back(link: Path) -> bool:
    return link.resolve() in _folders_above(link) | set(link.parent.resolve().parents)


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        state = "is a file, not a folder" if folder.exists() else "does not exist"
        raise DgdeployError(f"The folder {folder} {state}", "Check its path.")


def require_in_reach(file: Path) -> None:
    """Of a file that was there. It may have been removed since, but not with its whole folder."""
    with _reaching(file.parent):
        try:
            file.lstat()
        except FileNotFoundError:
            with os.scandir(file.parent) as found:
                if not any(found):
                    raise FileNotFoundError(errno.ENOENT, UNMOUNTED) from None


def expand(name: str | os.PathLike[str]) -> Iterator[Path]:
    """The images that a file, a folder or a glob stands for. One that names nothing is refused at once."""
    path = Path(name)
    if path.is_dir():
        return _at_least_one(images_under(path), f"There are no images in {path}")
    if not path.exists() and WILDCARD.search(str(path)):
        return _at_least_one(_images_among(_matching(path.expanduser())), f"No images match {path}")
    if not path.exists() and not is_image_name(path.name):  # a missing image gets a row with its error instead
        raise DgdeployError(f"The input {path} does not exist", "Check its path.")
    return iter([path])


def _matching(pattern: Path) -> Iterator[Path]:
    matches = map(Path, naturally_sorted(map(str, _glob(Path(), pattern.parts))))
    covered: set[Path] = set()  # `**` matches a folder and also what is in it
    for match in matches:
        if covered.intersection(match.parents):
            continue
        if _is_folder(match):
            covered.add(match)
            yield from files_under(match)
        else:
            yield match


def _glob(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """One level at a time, since glob passes over what it cannot open, and its `**` goes round a loop of links."""
    part, *rest = parts
    if part == "**":
        inner: Iterable[Path] = (path for path, is_folder in _walk(folder) if is_folder) if rest else [folder]
    else:
        inner = (folder / name for name in _names_like(part, folder) if name.casefold() not in SYSTEM_FILES)
    for path in inner:
        if not rest:
            yield path
        elif _is_folder(path):
            yield from _glob(path, rest)


def _names_like(part: str, folder: Path) -> list[str]:
    with _reaching(folder):
        if WILDCARD.search(part):
            names = os.listdir(folder)  # noqa: PTH208 - no Path is needed for each
            return fnmatch.filter(names if part[0] == "." else [name for name in names if name[0] != "."], part)
        with suppress(FileNotFoundError):
            (folder / part).lstat()
            return [part]
    return []


def _at_least_one(paths: Iterator[Path], cause: str) -> Iterator[Path]:
    first = next(paths, None)
    if first is None:
        raise DgdeployError(cause, "Name image files, or a folder or glob that holds some.")
    return chain([first], paths)
