"""The images that parity and calibration run on."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dgdeploy.data.copies import content_digest
from dgdeploy.data.datasets import read_described
from dgdeploy.data.datasets.names import find_again
from dgdeploy.data.discovery import entries, expand, is_image_name, require_folder
from dgdeploy.data.folders import read_folders
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_many
from dgdeploy.data.run_images import RUN_IMAGES, ListedImage, read_run_images
from dgdeploy.data.samples import Dataset, Sample, canonical
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import ClassifierInfo, Preprocessing

log = logging.getLogger(__name__)

GENERATED_COUNT = 32


@dataclass(frozen=True)
class CheckImage:
    source: Path | np.ndarray
    name: str
    domain: str | None = None
    label: str | None = None
    generated: bool = False

    def digest(self) -> str:
        return content_digest(self.source)


def in_folder(folder: Path, classes: Collection[str]) -> list[CheckImage]:
    """Every image under `folder`, with its domain and label where the folders give them."""
    require_folder(folder)
    try:
        samples = read_folders(folder, classes=classes, report_strays=False).samples
        labelled = {sample.path: sample for sample in samples}
    except DgdeployError:  # any folder of images will do
        labelled = {}
    return [
        _checked(labelled[path], classes) if path in labelled else CheckImage(path, str(path))
        for path in expand(folder)
    ]


def outside_targets(data: Path, info: ClassifierInfo) -> list[CheckImage]:
    """The images in DATA that calibration may see."""

    def allowed(*names: str) -> bool:
        return set(info.target_domains).isdisjoint(map(canonical, names))

    if described := _described(data):
        samples = [*described.trainable, *described.validation] or described.samples
        # A table with no domain column may still point into a target's folder.
        kept = [
            _checked(s, info.classes)
            for s in samples
            if s.domain in info.source_domains or allowed(s.domain, *_folders_between(data, s.path))
        ]
    else:
        # The folder may be a domain or a class inside one, and a link has two names.
        above = [*Path(os.path.abspath(data)).parts[-2:], *data.resolve().parts[-2:]]  # noqa: PTH100
        images = in_folder(data, info.classes)
        kept = [image for image in images if allowed(*above, *Path(image.name).relative_to(data).parts[:-1])]
    if not kept:
        raise DgdeployError(
            f"{data} holds a target domain ({listing(info.target_domains)}), which calibration must not see",
            f"Pass a source domain: {listing(info.source_domains)}.",
        )
    return kept


def of_run(run: Path | None) -> tuple[list[CheckImage], list[CheckImage]]:
    """The training and the validation images of a run, as far as they are still there."""
    if run is None or not (run / RUN_IMAGES).is_file():
        return [], []
    listed = read_run_images(run)
    return _still_there(listed.training), _still_there(listed.validation)


def for_parity(
    folder: Path | None, run: Path | None, classes: Collection[str], size: Preprocessing
) -> list[CheckImage]:
    """The images in `folder`, or else the run's validation images, or else generated ones. Says which."""
    if folder is not None:
        log.info("Checking on images in %s", folder)
        described = _described(folder)
        return [_checked(s, classes) for s in described.samples] if described else in_folder(folder, classes)
    if validation := of_run(run)[1]:
        log.info("Checking on the run's validation images")
        return validation
    log.info("Checking on generated images, since no real ones are at hand; --data DIR gives a stronger check")
    arrays = generated_images(GENERATED_COUNT, size.height, size.width)
    return [CheckImage(array, f"generated image {index}", generated=True) for index, array in enumerate(arrays)]


def readable(images: Sequence[CheckImage], preprocessing: Preprocessing) -> tuple[list[CheckImage], np.ndarray]:
    """The images that can be read, and their pixels. The others are named in a warning."""
    kept = list(_loaded(images, preprocessing))
    if not kept:
        raise DgdeployError("None of the images can be read", "Name a folder with readable images.")
    return [image for image, _ in kept], np.stack([pixels for _, pixels in kept])


def _described(data: Path) -> Dataset | None:
    """Loose images need no labels here, so other files among them are passed over."""
    if data.is_dir() and any(is_image_name(entry.name) for entry in entries(data)):
        return None
    return read_described(data)


def _folders_between(data: Path, image: Path) -> list[str]:
    """The two folders nearest to an image, and any others that it does not share with DATA."""
    parents, shared = image.absolute().parents, set(data.absolute().parents)
    return [folder.name for depth, folder in enumerate(parents) if depth < 2 or folder not in shared]


def _checked(sample: Sample, classes: Collection[str]) -> CheckImage:
    return CheckImage(sample.source, sample.name, *((sample.domain, sample.label) if sample.label in classes else ()))


def _loaded(images: Sequence[CheckImage], preprocessing: Preprocessing) -> Iterator[tuple[CheckImage, np.ndarray]]:
    for image, (_, pixels) in zip(images, load_many((image.source for image in images), preprocessing), strict=True):
        if isinstance(pixels, np.ndarray):
            yield image, pixels
        else:
            log.warning("Leaving out %s: %s", image.name, pixels)


def _still_there(listed: Sequence[ListedImage]) -> list[CheckImage]:
    found = zip(listed, find_again(image.path for image in listed), strict=True)
    return [CheckImage(source, i.path, i.domain, i.label) for i, source in found if source is not None]
