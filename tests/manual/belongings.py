"""The files that the pages say their reader has, in miniature."""

import shutil
from pathlib import Path

import numpy as np
import torch

from tests.data.datasets.test_cifar import write_cifar
from tests.images import CLASSES, draw, write_tree
from tests.manual.pages import ROOT

PACS_DOMAINS = {"photo": "day", "cartoon": "dusk", "sketch": "ink"}


def belongings(request):
    """By path, the function that puts each there."""
    fixture = request.getfixturevalue
    return {
        "pacs": lambda path: _pacs(path, fixture("tiny_data")),
        "pacs_splits": lambda path: _split_lists(_pacs(path, fixture("tiny_data"))),
        "parts.csv": _table,
        "digits": _digits,
        "CIFAR-10-C": lambda path: _cifar(path, fixture("monkeypatch")),
        **dict.fromkeys(["photos", "samples", "hands", "my/training", "my/validation"], _class_folders),
        **dict.fromkeys(["dog.jpg", "horse.png"], _image),
        "runs/pacs": lambda path: shutil.copytree(fixture("tiny_run"), path),
        "runs/old": lambda path: shutil.copytree(ROOT / "tests/fixtures/format-1/run", path),
        "pacs.onnx": lambda path: shutil.copy(fixture("tiny_onnx"), path),
        "pacs-int8.onnx": lambda path: shutil.copy(fixture("tiny_export")(precision="int8"), path),
        "program.pt2": _program,
    }


def _pacs(path, data):
    for name, domain in PACS_DOMAINS.items():
        shutil.copytree(data / domain, path / name)
    return path


def _split_lists(path):
    for domain in PACS_DOMAINS:
        images = sorted((path / domain).rglob("*.png"))
        lines = [f"{image.relative_to(path)} {CLASSES.index(image.parent.name) + 1}\n" for image in images]
        for part, listed in {"train": lines[::2], "crossval": lines[1::2], "test": lines}.items():
            (path / f"{domain}_{part}_kfold.txt").write_text("".join(listed))


def _table(path):
    images = sorted(write_tree(Path("parts"), count=4).rglob("*.png"))
    rows = [f"{image},{image.parent.name},{'south' if 'ink' in image.parts else 'north'}\n" for image in images]
    path.write_text("path,label,domain\n" + "".join(rows))


def _digits(path):
    path.mkdir()
    random = np.random.default_rng(0)
    for domain in ("mnist", "mnist_m", "usps"):
        np.savez(path / domain, images=random.integers(256, size=(20, 28, 28), dtype=np.uint8), labels=[0, 1] * 10)


def _cifar(path, monkeypatch):
    write_cifar(path.parent, monkeypatch)
    (path / "shot_noise.npy").rename(path / "snow.npy")


def _class_folders(path):
    write_tree(path, domains=["dusk"], count=8, folder="{label}")


def _image(path):
    draw("discs", "day", np.random.default_rng(0)).save(path)


class _Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


def _program(path):
    torch.export.save(torch.export.export(_Spectrum(), (torch.randn(2, 16),)), path)
