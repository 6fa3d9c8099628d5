"""A `<domain>.npz` file per domain, with the arrays `images` and `labels`."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from dgdeploy.data.datasets.damage import DAMAGE
from dgdeploy.data.samples import Dataset, ImageStack, Sample, canonical, in_order, stacked_samples
from dgdeploy.errors import DgdeployError, first_line, listing

HOW_TO_SAVE = "Save it with numpy.savez(file, images=uint8 (count, height, width[, 3]), labels=integers or strings)."


def read_npz(files: Sequence[Path]) -> Dataset:
    samples = [sample for file in files for sample in _samples(file)]
    return Dataset(in_order(sample.domain for sample in samples), samples)


def _array(file: Path, name: str) -> np.ndarray:
    with _archive(file) as archive, archive.open(f"{name}.npy") as stored:
        array = npy.read_array(stored, allow_pickle=False)
        stored.read()  # the checksum is tested only at the end, which a damaged header may stop short of
    return array


def _samples(file: Path) -> list[Sample]:
    with _archive(file) as archive, archive.open("images.npy") as images:  # the header alone: it may be a target
        read_header = npy.read_array_header_1_0 if npy.read_magic(images) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(images)
    labels = _array(file, "labels")
    is_stack = len(shape) == 3 or (len(shape) == 4 and shape[3] in {1, 3, 4})
    if not is_stack or 0 in shape or dtype.kind != "u" or dtype.itemsize > 2:
        raise DgdeployError(f"The images in {file} are {dtype} with shape {shape}", HOW_TO_SAVE)
    if labels.shape not in {(shape[0],), (shape[0], 1)}:
        raise DgdeployError(f"{file} has {shape[0]} images, but labels of shape {labels.shape}", HOW_TO_SAVE)
    stack = ImageStack(partial(_array, file, "images"), shape[1:])
    return stacked_samples(file, canonical(file.stem), _class_names(labels.ravel(), file), stack)


def _class_names(labels: np.ndarray, file: Path) -> list[str]:
    if labels.dtype.kind in "SU":
        try:
            if labels.dtype.kind == "U":  # NumPy makes a broken str of a code that is not in Unicode
                labels.astype(labels.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
            names = [canonical(x.decode() if isinstance(x, bytes) else x).strip() for x in labels.tolist()]
        except UnicodeDecodeError as error:
            raise DgdeployError(f"The labels in {file} are not UTF-8 text", "Save them as str.") from error
        if not all(names):
            raise DgdeployError(f"Some labels in {file} have no name", "Label those images, or remove them.")
        return names
    if labels.dtype.kind in "iubf" and np.isfinite(labels).all() and (labels % 1 == 0).all():
        return [str(int(label)) for label in labels.tolist()]  # so that 1.0 and 1 are one class
    raise DgdeployError(f"The labels in {file} are neither whole numbers nor strings", HOW_TO_SAVE)


@contextmanager
def _archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if not {"images", "labels"}.issubset(held):
                raise DgdeployError(f"{file} holds {listing(held) or 'nothing'}, not images and labels", HOW_TO_SAVE)
            yield archive
    except DAMAGE as error:
        raise DgdeployError(f"{file} cannot be read ({first_line(error)})", HOW_TO_SAVE) from error
