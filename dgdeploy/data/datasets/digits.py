"""MNIST, SVHN, USPS, MNIST-M and SYN, in the files that their publishers give. Classes are named 0 to 9."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgdeploy.data.datasets.matlab import matlab_array
from dgdeploy.data.datasets.split_lists import read_entries
from dgdeploy.data.datasets.torchvision_readers import idx_array, require_published_svhn, usps
from dgdeploy.data.discovery import is_file, subfolders
from dgdeploy.data.samples import Dataset, ImageStack, Sample, in_order, stacked_samples
from dgdeploy.errors import DgdeployError

MNIST_TRAINING_IMAGES = 10_000  # the first ones, as in the papers on single-source generalisation
LOOKALIKES = re.compile(r"fashion|kmnist|kuzushiji", re.IGNORECASE)  # published under MNIST's file names

DigitFiles = Mapping[tuple[str, str], Path]  # by domain and part


def _mnist(file: Path, domain: str) -> list[Sample]:
    labels = idx_array(file.with_name(file.name.replace("images-idx3", "labels-idx1")))
    return _stacked(file, domain, labels, idx_array)


def _usps(file: Path, domain: str) -> list[Sample]:
    images, labels = usps(file)
    return _stacked(file, domain, np.array(labels), lambda _: images)


def _matlab(file: Path, domain: str) -> list[Sample]:
    labels = matlab_array(file, "y").ravel()
    digits = np.where(labels == 10, 0, labels)  # SVHN writes the digit 0 as 10
    return _stacked(file, domain, digits, lambda _: np.moveaxis(matlab_array(file, "X"), -1, 0))


def _svhn(file: Path, domain: str) -> list[Sample]:
    require_published_svhn(file)
    return _matlab(file, domain)


def _mnist_m(file: Path, domain: str) -> list[Sample]:
    folder = file.with_name(file.name.removesuffix("_labels.txt"))
    return [Sample(folder / name, domain, digit) for name, digit in read_entries(file)]


class DigitSet(NamedTuple):
    read: Callable[[Path, str], list[Sample]]
    train: str
    test: str
    endings: tuple[str, ...] = ("",)


DIGIT_SETS = {
    "mnist": DigitSet(_mnist, "train-images-idx3-ubyte", "t10k-images-idx3-ubyte", ("", ".gz")),
    "mnist_m": DigitSet(_mnist_m, "mnist_m_train_labels.txt", "mnist_m_test_labels.txt"),
    "svhn": DigitSet(_svhn, "train_32x32.mat", "test_32x32.mat"),
    "syn": DigitSet(_matlab, "synth_train_32x32.mat", "synth_test_32x32.mat"),
    "usps": DigitSet(_usps, "usps.bz2", "usps.t.bz2"),
}


def find_digits(data: Path) -> DigitFiles:
    """The files lie in DATA or one folder down, or deeper where torchvision and DomainBed put MNIST."""
    tops = [data, *(folder for folder in subfolders(data) if not LOOKALIKES.search(folder.name))]
    places = [top / below for top in tops for below in ("", "raw", "MNIST/raw")]
    found: dict[tuple[str, str], Path] = {}
    for place in filter(Path.is_dir, places):
        for domain, published in DIGIT_SETS.items():
            for part, name in (("train", published.train), ("test", published.test)):
                for file in filter(is_file, (place / (name + ending) for ending in published.endings)):
                    if not (first := found.setdefault((domain, part), file)).parent.samefile(place):
                        raise DgdeployError(f"Both {first} and {file} could be {domain}", "Move one of them away.")
    return found


def read_digits(files: DigitFiles) -> Dataset:
    training: list[Sample] = []
    scored: list[Sample] = []
    for (domain, part), file in sorted(files.items()):
        samples = DIGIT_SETS[domain].read(file, domain)
        if part == "train":
            training += samples[:MNIST_TRAINING_IMAGES] if domain == "mnist" else samples
        if part == "test" or (domain, "test") not in files:
            scored += samples
    return Dataset(in_order(domain for domain, _ in files), scored, training=training)


def folders_of_mnist_m(files: DigitFiles) -> Iterable[Path]:
    """The folders that may hold its image files."""
    for (domain, _), file in files.items():
        if domain == "mnist_m":
            yield from (file.parent, file.with_name("mnist_m_train"), file.with_name("mnist_m_test"))


def _stacked(file: Path, domain: str, labels: np.ndarray, read: Callable[[Path], np.ndarray]) -> list[Sample]:
    if labels.ndim != 1 or not labels.size or not np.isin(labels, range(10)).all():
        raise DgdeployError(f"The labels of {file} are not digits", "Download it again.")
    return stacked_samples(file, domain, labels.astype(int), ImageStack(partial(_images, file, read, len(labels))))


def _images(file: Path, read: Callable[[Path], np.ndarray], count: int) -> np.ndarray:
    images = read(file)
    if len(images) != count:
        raise DgdeployError(f"{file} has {len(images)} images for {count} labels", "Download it again.")
    return images
