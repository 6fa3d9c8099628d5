"""What a page calls a file. Pages are sent on, so none holds a full path."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

IMAGE_PARTS = 3  # as in domain/class/image
PRIVATE_PARTS = 3  # the root and the two folders below it, as in /home/name
FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?(?:[/\\]+[^/\\'"]+)+[/\\]""")


def short_name(path: str | os.PathLike[str]) -> str:
    """The last part of a path. `.` becomes the folder's name."""
    return _absolute(path).name


def short_names(paths: Iterable[str], least: int = 1) -> dict[str, str]:
    """The last `least` parts of each path, and more of those that would otherwise get the same name."""
    parts = {path: _absolute(path).parts for path in paths}
    lengths = {one: max(min(least, len(one) - PRIVATE_PARTS), 1) for one in parts.values()}
    while True:
        counts = Counter(one[-length:] for one, length in lengths.items())
        alike = [one for one, length in lengths.items() if counts[one[-length:]] > 1 and length < len(one) - 1]
        if not alike:
            return {path: "/".join(one[-lengths[one] :]) for path, one in parts.items()}
        for one in alike:
            lengths[one] += 1


def image_names(images: Iterable[str], data: str | os.PathLike[str] | None) -> dict[str, str]:
    """Each image by its path inside DATA, or inside the folder of a table. The others get their last few parts."""
    paths = {image: os.path.abspath(image) for image in images}  # noqa: PTH100 - there may be a million
    inside = {}
    if data is not None:
        top = f"{_absolute(data) if Path(data).is_dir() else _absolute(data).parent}{os.sep}"
        inside = {image: path.removeprefix(top) for image, path in paths.items() if path.startswith(top)}
    return inside | short_names((image for image in paths if image not in inside), IMAGE_PARTS)


def without_folders(message: str) -> str:
    """An error may quote a full path, such as the target of a link."""
    return FOLDERS_OF_A_PATH.sub("", message)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow links, and absolute() keeps ".."
