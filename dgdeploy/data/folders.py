"""Labelled images from a tree of domain and class folders."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

from dgdeploy.choices import Layout, require_choice
from dgdeploy.data.discovery import entries, files_under, images_under, is_image_name, require_folder, subfolders
from dgdeploy.data.labels import class_names
from dgdeploy.data.run_images import RUN_MARKER
from dgdeploy.data.samples import Dataset, Sample, canonical, in_order, require_one_spelling
from dgdeploy.errors import DgdeployError, listing, suggestion

log = logging.getLogger(__name__)

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "crossval", "test", "testing", "full"}
ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


def domain_name(root: Path) -> str:
    """The name of the one domain in a folder of classes."""
    return canonical(Path(os.path.abspath(root)).name)  # noqa: PTH100 - resolve() would follow links


def are_splits(names: Collection[str]) -> bool:
    return SPLIT_NAMES.issuperset(map(str.casefold, names))


def image_folders(root: Path) -> list[Path]:
    """The folders in `root` that hold an image at any depth, apart from runs."""
    return [folder for folder in _tree(root) if any(is_image_name(path.name) for path in files_under(folder))]


def read_folders(
    root: Path,
    layout: Layout | None = None,
    *,
    domains: Collection[str] = (),
    classes: Collection[str] = (),
    report_strays: bool = True,
) -> Dataset:
    """List a tree without opening its images. Known `domains` or `classes` settle the layout if it is not given."""
    require_folder(root)
    tree = _tree(root)
    if not tree:
        raise DgdeployError(
            f"{root} has no class folders",
            "Arrange it as <domain>/<class>/<image> or <class>/<image>, or name a CSV file of path and label.",
        )
    stated = layout is not None
    if layout is None:
        layout = _settle_layout(root, tree, set(map(canonical, domains)), set(map(canonical, classes)))
    require_choice("layout", layout, Layout)
    groups = _groups(root, tree, layout)
    labels = in_order(group.label for group in groups)
    if not stated and labels and are_splits(labels) and not set(classes) >= set(labels):
        raise DgdeployError(
            f"Read as {layout}, the classes of {root} would be {listing(labels)}, which look like splits",
            "Arrange each split as <domain>/<class>, and pass one as DATA and the other as --val.",
        )
    for folder in [root] if layout == "class" else [root, *tree]:
        if report_strays and (strays := _images_in(folder)):
            log.warning(
                "Ignoring %d image(s) in %s, outside the %s folders: %s",
                len(strays),
                folder,
                layout,
                listing(strays, 3),
            )
    require_one_spelling("domain folders", (group.domain for group in groups))
    require_one_spelling("class folders", (group.label for group in groups))
    samples, empty = [], []
    for group in groups:
        found = [Sample(path, group.domain, group.label) for path in images_under(group.path)]
        samples += found
        empty += [] if found else [group]
    if not samples:
        raise DgdeployError(f"{root} has no images when read as {layout}/<image>", "Check the folder and --layout.")
    bare = [outer for outer, inners in tree.items() if layout == "domain/class" and not inners]
    unlabelled = list(filter(_is_lost_domain, bare))
    others = [folder for folder in bare if folder not in unlabelled]
    if report_strays and others:
        log.warning("Ignoring %d folder(s) with no images in %s: %s", len(others), root, listing(map(_name, others)))
    domain_names = in_order(group.domain for group in groups)
    return Dataset(domain_names, samples, empty, unlabelled=unlabelled, other_folders=others)


def _is_lost_domain(folder: Path) -> bool:
    """For a folder without class folders: it is empty like a share that is not mounted, or holds images or archives."""
    names = [entry.name for entry in entries(folder)]
    return not names or any(is_image_name(name) or name.lower().endswith(ARCHIVE_SUFFIXES) for name in names)


def _tree(root: Path) -> dict[Path, list[Path]]:
    listed = ((outer, subfolders(outer)) for outer in subfolders(root))
    return {outer: inners for outer, inners in listed if not _is_output(outer, inners)}


def _groups(root: Path, tree: dict[Path, list[Path]], layout: Layout) -> list[Sample]:
    """Each folder whose images share a domain and a class."""
    if layout == "class":
        return [Sample(outer, domain_name(root), _name(outer)) for outer in tree]
    pairs = [(outer, inner) for outer, inners in tree.items() for inner in inners]
    if layout == "domain/class":
        return [Sample(inner, _name(outer), _name(inner)) for outer, inner in pairs]
    bare = [Sample(outer, "", _name(outer)) for outer, inners in tree.items() if not inners]
    if bare:
        raise DgdeployError(f"The class folder {bare[0].path} has no domain folders", "Fill it or remove it.")
    return [Sample(inner, _name(inner), _name(outer)) for outer, inner in pairs]


def _settle_layout(root: Path, tree: dict[Path, list[Path]], domains: set[str], classes: set[str]) -> Layout:
    outer = in_order(map(_name, tree))
    inner = in_order(_name(folder) for folders in tree.values() for folder in folders)
    if not inner:
        return "class"
    as_domain_class = len(domains.intersection(outer)) + len(class_names(inner, classes))
    as_class_domain = len(domains.intersection(inner)) + len(class_names(outer, classes))
    if as_domain_class > as_class_domain:
        return "domain/class"
    if as_class_domain > as_domain_class:
        return "class" if any(map(_images_in, tree)) else "class/domain"
    if domains and not as_domain_class:
        name = min(domains)
        raise DgdeployError(f"There is no domain {name!r} in {root}", suggestion(name, outer + inner))
    if classes and not as_domain_class:
        raise DgdeployError(
            f"No folder in {root} is named after a class", f"Name the class folders {listing(in_order(classes))}."
        )
    if are_splits(outer):
        raise DgdeployError(
            f"The folders in {root} ({listing(outer)}) are splits, not domains",
            "Give the training folder as DATA, and the validation folder as --val.",
        )
    raise DgdeployError(
        f"The layout of {root} is ambiguous: as domain/class its classes are {listing(inner)}; "
        f"as class/domain they are {listing(outer)}",
        "Pass --layout domain/class, class/domain or class, or name a domain with --target or --source.",
    )


def _name(folder: Path) -> str:
    return canonical(folder.name)


def _is_output(folder: Path, inners: list[Path]) -> bool:
    """Whether it is a run, or only holds runs, as when a user trains from inside the data folder."""
    runs = [path for path in [folder, *inners] if (path / RUN_MARKER).exists()]
    return folder in runs or 0 < len(runs) == len(entries(folder))


def _images_in(folder: Path) -> list[str]:
    return [entry.name for entry in entries(folder) if is_image_name(entry.name)]
