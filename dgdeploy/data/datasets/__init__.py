"""Labelled images, in whichever form DATA has."""

from collections.abc import Collection
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.datasets.npz import read_npz
from dgdeploy.data.discovery import entries
from dgdeploy.data.folders import has_image_folders, read_folders
from dgdeploy.data.samples import Folders


def read_dataset(
    data: Path, layout: Layout | None = None, *, domains: Collection[str] = (), classes: Collection[str] = ()
) -> Folders:
    """List DATA without decoding its images. `layout`, `domains` and `classes` say how to read plain folders."""
    return read_described(data, layout) or read_folders(data, layout, domains=domains, classes=classes)


def read_described(data: Path, layout: Layout | None = None) -> Folders | None:
    """DATA whose files state its labels, or None where only its folder names can."""
    files = [Path(entry) for entry in entries(data)] if data.is_dir() else [data]
    archives = [file for file in files if file.suffix.lower() == ".npz" and file.is_file()]
    if archives and not (data.is_dir() and has_image_folders(data)):
        return read_npz(archives)
    return None
