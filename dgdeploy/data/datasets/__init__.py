"""Labelled images, in whichever form DATA has."""

from collections.abc import Collection
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.folders import Folders, read_folders


def read_dataset(
    data: Path, layout: Layout | None = None, *, domains: Collection[str] = (), classes: Collection[str] = ()
) -> Folders:
    return read_folders(data, layout, domains=domains, classes=classes)
