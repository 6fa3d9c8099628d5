"""CIFAR-10 or CIFAR-100 as the domain `clean`, and CIFAR-C as a domain per corruption and severity."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dgdeploy.data.datasets.damage import reading
from dgdeploy.data.datasets.torchvision_readers import cifar
from dgdeploy.data.discovery import entries
from dgdeploy.data.samples import Dataset, ImageStack, Sample, in_order, stacked_samples
from dgdeploy.errors import DgdeployError

CLEAN = "clean"
SEVERITIES = 5
# torchvision's reader, and the folders that the two archives unpack to.
EDITIONS = (("CIFAR10", "cifar-10-batches-py", "CIFAR-10-C"), ("CIFAR100", "cifar-100-python", "CIFAR-100-C"))


@dataclass(frozen=True)
class Cifar:
    reader: str
    clean: Path
    corrupted: Path | None


def find_cifar(data: Path) -> list[Cifar]:
    """DATA is the clean folder, the corrupted one, or the folder that holds them."""
    found = []
    folder = data if data.name not in {"", ".."} else data.resolve()
    for reader, clean, corrupted in EDITIONS:
        if folder.name == clean:
            found.append(Cifar(reader, folder, None))
        elif folder.name == corrupted:
            found.append(Cifar(reader, folder.parent / clean, folder))
        elif (folder / corrupted).is_dir():
            found.append(Cifar(reader, folder / clean, folder / corrupted))
        elif (folder / clean).is_dir():
            found.append(Cifar(reader, folder / clean, None))
    return found


def read_cifar(found: Cifar) -> Dataset:
    if not found.clean.is_dir():
        raise DgdeployError(
            f"{found.corrupted} does not name its classes, and {found.clean}, which does, is missing",
            "Unpack the python version of the clean data set there.",
        )
    training, classes = _clean_samples(found, train=True)
    scored, _ = _clean_samples(found, train=False)
    if found.corrupted:
        scored += _corrupted_samples(found.corrupted, classes, block=len(scored))
    return Dataset(in_order(sample.domain for sample in scored), scored, training=training)


def _clean_samples(found: Cifar, *, train: bool) -> tuple[list[Sample], list[str]]:
    files, images, numbers, classes = cifar(found.clean, found.reader, train=train)
    size = len(images) // len(files)
    samples = []
    for file, start in zip(files, range(0, len(images), size), strict=True):
        stack = ImageStack(partial(np.asarray, images[start : start + size]))
        samples += stacked_samples(file, CLEAN, (classes[n] for n in numbers[start : start + size]), stack)
    return samples, classes


def _corrupted_samples(folder: Path, classes: list[str], block: int) -> list[Sample]:
    """Each array is the test set five times over, from the mildest severity to the worst."""
    label_file = folder / "labels.npy"
    numbers = _mapped(label_file, (SEVERITIES * block,))
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() != len(classes) - 1:
        raise DgdeployError(f"{label_file} does not number {len(classes)} classes from 0", "Download it again.")
    labels = [classes[number] for number in numbers.tolist()]
    samples = []
    for file in map(Path, entries(folder)):
        if file.suffix == ".npy" and file != label_file:
            stack = ImageStack(partial(np.asarray, _mapped(file, (len(labels), 32, 32, 3))))
            for severity, start in enumerate(range(0, len(labels), block), 1):
                samples += stacked_samples(file, f"{file.stem}_{severity}", labels[start : start + block], stack, start)
    return samples


def _mapped(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    with reading(file):
        array = np.lib.format.open_memmap(file, mode="r")
    if array.shape != shape:
        raise DgdeployError(f"{file} has shape {array.shape}, not {shape}", "Download it again, or move it away.")
    if array.offset + array.nbytes != file.stat().st_size:  # a damaged header would shift every value
        raise DgdeployError(f"{file} is not as long as its header says", "Download it again.")
    return array
