"""A publisher's split: files such as `photo_train.txt`, with a path and a class number on each line."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.data.datasets.class_numbers import with_class_names
from dgdeploy.data.datasets.listings import each_once, listed_path
from dgdeploy.data.discovery import is_file, is_image_name
from dgdeploy.data.losses import require_few_lost
from dgdeploy.data.samples import Dataset, Sample, canonical, in_order
from dgdeploy.data.sampling import spread
from dgdeploy.data.text_files import read_lines
from dgdeploy.errors import DgdeployError, listing

log = logging.getLogger(__name__)

LIST_NAME = re.compile(r"(?P<domain>.+)_(?P<part>train|crossval|val|test)(_kfold)?\.txt", re.IGNORECASE)
LINE = re.compile(r"(?P<path>.*[^\s,;])[\s,;]+(?P<number>[0-9]{1,9})")
PROBED_PATHS = 20  # of each list, to find the folder that they start from

Entry = tuple[str, str]  # a path as written, and a class number


@dataclass(frozen=True)
class SplitList:
    file: Path
    domain: str
    part: str


def split_lists_among(files: Iterable[Path]) -> list[SplitList]:
    named = [(file, LIST_NAME.fullmatch(file.name)) for file in files]
    return [
        SplitList(file, canonical(name["domain"]), name["part"].lower().replace("crossval", "val"))
        for file, name in named
        if name
    ]


def read_split_lists(lists: Sequence[SplitList]) -> Dataset:
    files: dict[tuple[str, str], Path] = {}
    for one in lists:
        if (other := files.setdefault((one.domain, one.part), one.file)) != one.file:
            raise DgdeployError(f"Both {other} and {one.file} are {one.part} lists of {one.domain}", "Move one away.")
    entries = {one: read_entries(one.file) for one in lists}
    root = _image_root(lists[0].file.parent, [path for e in entries.values() for path, _ in spread(e, PROBED_PATHS)])
    numbered = {
        one.file: each_once((Sample(listed_path(root, path), one.domain, number) for path, number in listed), one.file)
        for one, listed in entries.items()
    }
    named = with_class_names(numbered)
    parts: dict[str, list[Sample]] = defaultdict(list)
    missing: dict[Path, None] = {}
    for one in lists:
        samples = named[one.file]
        absent = dict.fromkeys(sample.path for sample in samples if not is_file(sample.path))
        if len(absent) == len(samples):
            raise DgdeployError(f"None of the images in {one.file} is in {root}", "Add them, or remove the list.")
        parts[one.part] += [sample for sample in samples if sample.path not in absent]
        missing |= absent
    if missing:  # DomainBed deletes DomainNet's duplicates, which the lists still name
        listed = dict.fromkeys(sample for samples in named.values() for sample in samples)
        require_few_lost(listed, (sample for sample in listed if sample.path in missing))
        log.warning("Leaving out %d listed image(s) that do not exist: %s", len(missing), listing(missing, 3))
    validating = set(parts["val"])
    training = [sample for sample in parts["train"] if sample not in validating]
    tested = {one.domain for one in lists if one.part == "test"}
    scored = parts["test"] + [sample for sample in training + parts["val"] if sample.domain not in tested]
    return Dataset(in_order(one.domain for one in lists), scored, training=training, validation=parts["val"])


def read_entries(file: Path) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in enumerate(read_lines(file), 1):
        text = line.replace('"', "").strip().rstrip(",;\t ")
        if (found := LINE.fullmatch(text)) and is_image_name(found["path"]):
            entries.append((found["path"], str(int(found["number"]))))
        elif (entries and text) or any(map(is_image_name, re.split(r"[\s,;]", text))):  # and so not a title
            raise DgdeployError(
                f"Line {number} of {file} is not an image's path and a class number", "Write it as dog/1.jpg 0."
            )
    if not entries:
        raise DgdeployError(f"{file} lists no images", "Fill it or remove it.")
    return entries


def _image_root(folder: Path, paths: Sequence[str]) -> Path:
    def has_images(root: Path) -> bool:
        return any(is_file(listed_path(root, path)) for path in paths)

    if has_images(folder):
        return folder
    parent = (folder if folder.name not in {"", ".."} else folder.resolve()).parent
    roots = list(
        {root.resolve(): root for root in [parent, *sorted(parent.glob("[!.]*"))] if has_images(root)}.values()
    )
    if not roots:
        raise DgdeployError(
            f"The listed images, such as {paths[0]}, are not in {folder}, its parent or a folder beside it",
            "Move the lists into the folder that their paths start from.",
        )
    if len(roots) > 1:
        raise DgdeployError(
            f"The images of the lists in {folder} could be those in any of {listing(roots)}",
            "Move the lists into the folder that you mean.",
        )
    log.info("The listed images are in %s", roots[0])
    return roots[0]
