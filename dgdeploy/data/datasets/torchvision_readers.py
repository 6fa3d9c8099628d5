"""Published files that torchvision can read. It is imported late, so that all other data needs no torch."""

import gzip
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dgdeploy.data.datasets.damage import reading


def cifar(folder: Path, reader: str, *, train: bool) -> tuple[list[Path], np.ndarray, list[int], list[str]]:
    """Its files, images, labels and class names. torchvision unpickles only files with the published checksums."""
    with reading(folder):
        data = getattr(_datasets(), reader)(folder.parent, train=train, download=False)
    files = [folder / name for name, _ in (data.train_list if train else data.test_list)]
    return files, data.data, data.targets, data.classes


def idx_array(file: Path) -> np.ndarray:
    """MNIST's images or labels."""
    with reading(file), tempfile.TemporaryDirectory() as scratch:
        plain = file
        if file.suffix == ".gz":  # as published, though torchvision reads only unpacked files
            plain = Path(scratch, file.stem)
            plain.write_bytes(gzip.decompress(file.read_bytes()))
        return _datasets().mnist.read_sn3_pascalvincent_tensor(str(plain)).numpy()


def require_published_svhn(file: Path) -> None:
    with reading(file):
        *_, checksum = _datasets().SVHN.split_list[file.name.partition("_")[0]]
        if not _datasets().utils.check_integrity(file, checksum):
            raise ValueError("its checksum differs")


def usps(file: Path) -> tuple[np.ndarray, list[int]]:
    """Its images and digits. The file numbers the digits from 1, which torchvision undoes."""
    with reading(file):
        data = _datasets().USPS(file.parent, train=file.name == "usps.bz2", download=False)
    return data.data, data.targets


def _datasets() -> Any:
    import torchvision

    return torchvision.datasets
