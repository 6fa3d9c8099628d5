"""Generated image files, so that the benchmarks need no data."""

import os
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from dgdeploy.data.patterns import generated_images

PACS_SIDE = 227
CLASSES = list("abcdefg")
DOMAINS = ("north", "south")
DISTINCT_PHOTOS = 4
LINKS_PER_FILE = 1000  # NTFS allows 1,023


def labelled_images(work: Path, count: int, side: int) -> Path:
    """`<domain>/<class>/<n>.jpg`. The images of a class share a pattern, which a network can learn."""
    root = work / f"labelled-{count}-{side}"
    if not root.exists():
        patterns = generated_images(len(CLASSES) + count, side, side)
        places = list(product(DOMAINS, enumerate(CLASSES)))
        for index, own in enumerate(patterns[len(CLASSES) :]):
            domain, (number, label) = places[index % len(places)]
            (root / domain / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(patterns[number] // 2 + own // 2).save(root / domain / label / f"{index}.jpg", quality=90)
    return root


def photos(folder: Path, count: int, size: tuple[int, int]) -> Path:
    if folder.exists():
        return folder
    folder.mkdir()
    for index, pattern in enumerate(generated_images(DISTINCT_PHOTOS, 300, 400)):
        smooth = np.asarray(Image.fromarray(pattern).resize(size))
        grain = np.random.default_rng(index).integers(-6, 7, smooth.shape, np.int16)  # gives it a photo's file size
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(folder / f"{index}.jpg", quality=90)
    for index in range(DISTINCT_PHOTOS, count):
        os.link(folder / f"{index % DISTINCT_PHOTOS}.jpg", folder / f"{index}.jpg")
    return folder


def many_files(root: Path, count: int, per_folder: int) -> Path:
    """Hard links to a few small images, with names as long as a camera's."""
    for index in range(count):
        path = root / str(index // per_folder) / f"camera-01_20270101_{index:09d}.jpg"
        if index % per_folder == 0:
            path.parent.mkdir(parents=True)
        if index % LINKS_PER_FILE == 0:
            Image.fromarray(np.random.default_rng(index).integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
            original = path
        else:
            os.link(original, path)
    return root
