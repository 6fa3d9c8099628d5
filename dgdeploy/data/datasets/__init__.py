"""Labelled images, in whichever form DATA has."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.datasets.cifar import find_cifar, read_cifar
from dgdeploy.data.datasets.digits import find_digits, folders_of_mnist_m, read_digits
from dgdeploy.data.datasets.label_table import read_label_table
from dgdeploy.data.datasets.npz import read_npz
from dgdeploy.data.datasets.split_lists import LIST_NAME, read_split_lists, split_lists_among
from dgdeploy.data.discovery import entries, require_folder
from dgdeploy.data.folders import are_splits, image_folders, read_folders
from dgdeploy.data.samples import Dataset, canonical, in_order, require_one_spelling
from dgdeploy.errors import DgdeployError, listing

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv")
ARRAYS_SUFFIX = ".npz"


def read_dataset(
    data: Path, layout: Layout | None = None, *, domains: Collection[str] = (), classes: Collection[str] = ()
) -> Dataset:
    """List DATA without decoding its images. `layout`, `domains` and `classes` say how to read plain folders."""
    if described := read_described(data, layout):
        if not (domains or classes) and len(described.domains) > 1 and are_splits(described.domains):
            raise DgdeployError(
                f"The domains in {data} ({listing(described.domains)}) look like splits",
                "Give the training file as DATA and the validation file as --val, or name a --source.",
            )
        listed = [*described.samples, *(described.training or ()), *described.validation]
        require_one_spelling("domains", (sample.domain for sample in listed))
        require_one_spelling("classes", (sample.label for sample in listed))
        return described
    if not layout and (unused := [entry.name for entry in entries(data) if _may_hold_labels(entry.name)]):
        log.info(
            "Reading the folders in %s, not %s. To use a table or an array, name it as DATA; "
            "to use lists, move them to a folder of their own and name that",
            data,
            listing(unused, 3),
        )
    return read_folders(data, layout, domains=domains, classes=classes)


def read_described(data: Path, layout: Layout | None = None) -> Dataset | None:
    """DATA whose files state its labels, or None where only its folder names can."""
    if not data.is_dir() and (data.exists() or data.suffix.lower() in {*TABLE_SUFFIXES, ARRAYS_SUFFIX}):
        return _read_file(data)
    require_folder(data)
    files = [Path(entry) for entry in entries(data)]
    lists, digits = split_lists_among(files), find_digits(data)
    archives = [file for file in files if file.suffix.lower() == ARRAYS_SUFFIX]
    cifars = find_cifar(data)
    if not (lists or digits or archives or cifars):
        return None
    # A stray file must not change how a tree of images is read: only lists of its own domains do.
    if trees := {canonical(folder.name) for folder in set(image_folders(data)).difference(folders_of_mnist_m(digits))}:
        listed = {one.domain for one in lists}
        if layout or trees.isdisjoint(listed):
            return None
        log.info("Following the split lists in %s; --layout reads its folders instead", data)
        try:
            return replace(read_split_lists(lists), unlabelled=[data / name for name in in_order(trees - listed)])
        except DgdeployError as error:
            remedy = f"{error.remedy} To read the folders instead, move the lists away."
            raise DgdeployError(error.cause, remedy) from error
    if bool(lists) + len(cifars) + bool(digits or archives) > 1:
        first_files = [*(one.file for one in lists[:1]), *(one.corrupted or one.clean for one in cifars)]
        held = [path.relative_to(data) for path in [*first_files, *[*digits.values(), *archives][:1]]]
        raise DgdeployError(f"{data} holds several data sets ({listing(held)})", "Name a folder that holds just one.")
    if lists:
        return read_split_lists(lists)
    if cifars:
        return read_cifar(cifars[0])
    return _together([read_digits(digits), read_npz(archives)], data)


def _may_hold_labels(name: str) -> bool:
    return name.lower().endswith((*TABLE_SUFFIXES, ARRAYS_SUFFIX)) or bool(LIST_NAME.fullmatch(name))


def _read_file(file: Path) -> Dataset:
    if not file.exists():
        raise DgdeployError(f"The file {file} does not exist", "Check its path.")
    if file.suffix.lower() == ARRAYS_SUFFIX:
        return read_npz([file])
    is_text_table = file.suffix.lower() == ".txt" and not LIST_NAME.fullmatch(file.name)  # Excel's "Unicode Text"
    if file.suffix.lower() in TABLE_SUFFIXES or is_text_table:
        return read_label_table(file)
    raise DgdeployError(f"{file} is a file, not a folder", "Name its folder, or a .csv, .tsv or .npz file.")


def _together(parts: Sequence[Dataset], data: Path) -> Dataset:
    domains = Counter(domain for part in parts for domain in part.domains)
    if twice := [domain for domain, count in domains.items() if count > 1]:
        raise DgdeployError(f"{data} holds the domain {twice[0]!r} in two forms", "Move one of them away.")
    return Dataset(
        in_order(domains),
        [sample for part in parts for sample in part.samples],
        training=[sample for part in parts for sample in part.trainable],
    )
