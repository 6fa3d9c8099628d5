"""The images that parity and calibration run on."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dgdeploy.choices import Precision
from dgdeploy.data.copies import content_digest
from dgdeploy.data.datasets import read_described
from dgdeploy.data.datasets.names import find_again
from dgdeploy.data.discovery import entries, expand, is_image_name, require_folder
from dgdeploy.data.folders import read_folders
from dgdeploy.data.labels import spelled_as
from dgdeploy.data.losses import FEW, require_few_lost
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import Loaded, load_many
from dgdeploy.data.run_images import RUN_IMAGES, ListedImage, read_run_images
from dgdeploy.data.samples import Dataset, Sample, canonical
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import ClassifierInfo, Preprocessing

log = logging.getLogger(__name__)

GENERATED_COUNT = 32
PASS_REAL_IMAGES = "Pass --data DIR (`data=` in Python) with a few hundred images like those that it will see."


@dataclass(frozen=True)
class CheckImage:
    source: Path | np.ndarray
    name: str
    domain: str | None = None
    label: str | None = None
    generated: bool = False

    def digest(self) -> str:
        return content_digest(self.source)


@dataclass(frozen=True)
class Readable:
    images: list[CheckImage]
    pixels: np.ndarray
    unreadable: dict[str, str]  # name -> error, for those that were left out


def in_folder(folder: Path, classes: Collection[str], unwanted_domains: Collection[str] = ()) -> list[CheckImage]:
    """Every image under `folder`, with its domain and label where the folders give them."""
    require_folder(folder)
    try:
        dataset = read_folders(folder, classes=classes, report_strays=False)
    except DgdeployError:  # any folder of images will do
        dataset = Dataset([], [])
    for domain in dataset.unlabelled:
        if not entries(domain) and canonical(domain.name) not in unwanted_domains:
            raise DgdeployError(
                f"The domain folder {domain} is empty, as a share is that is not mounted", "Restore it, or remove it."
            )
    labelled = {sample.path: sample for sample in spelled_as(dataset.samples, classes)}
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
            for s in spelled_as(samples, info.classes)
            if s.domain in info.source_domains or allowed(s.domain, *_folders_between(data, s.path))
        ]
    else:
        # The folder may be a domain or a class inside one, and a link has two names.
        above = [*Path(os.path.abspath(data)).parts[-2:], *data.resolve().parts[-2:]]  # noqa: PTH100
        images = in_folder(data, info.classes, info.target_domains)
        kept = [image for image in images if allowed(*above, *Path(image.name).relative_to(data).parts[:-1])]
    if not kept:
        raise DgdeployError(
            f"{data} holds a target domain ({listing(info.target_domains)}), which calibration must not see",
            f"Pass a source domain: {listing(info.source_domains)}.",
        )
    return kept


def of_run(run: Path | None) -> tuple[list[CheckImage], list[CheckImage]]:
    """The training and the validation images of a run. A list is empty if all its images have gone."""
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
        if described := _described(folder):
            return [_checked(sample, classes) for sample in spelled_as(described.samples, classes)]
        return in_folder(folder, classes)
    if validation := of_run(run)[1]:
        log.info("Checking on the run's validation images")
        return validation
    log.info("Checking on generated images, since no real ones are at hand; --data DIR gives a stronger check")
    arrays = generated_images(GENERATED_COUNT, size.height, size.width)
    return [CheckImage(array, f"generated image {index}", generated=True) for index, array in enumerate(arrays)]


def require_real_below_fp32(images: Sequence[CheckImage], precision: Precision) -> None:
    """Generated images say little about rounding on real ones."""
    if precision != "fp32" and images[0].generated:
        raise DgdeployError(
            f"An {precision.upper()} classifier must be checked on real images, and none are at hand", PASS_REAL_IMAGES
        )


def read_sample(images: Sequence[CheckImage], count: int, preprocessing: Preprocessing) -> Readable:
    """Up to `count` images, spread evenly. A few unreadable ones are left out, and a lost domain or class stops it."""
    chosen = spread(images, count)
    kept, pixels, unreadable = [], [], {}
    for image, loaded in _loaded(chosen, preprocessing):
        if isinstance(loaded, np.ndarray):
            kept.append(image)
            pixels.append(loaded)
        else:
            unreadable[image.name] = str(loaded)
    _require_few_lost(images, chosen, unreadable, preprocessing)
    for name, error in unreadable.items():
        log.warning("Leaving out %s: %s", name, error)
    if not pixels:
        raise DgdeployError("None of the images can be read", "Name a folder with readable images.")
    return Readable(kept, np.stack(pixels), unreadable)


def _loaded(images: Sequence[CheckImage], preprocessing: Preprocessing) -> Iterator[tuple[CheckImage, Loaded]]:
    loaded = load_many((image.source for image in images), preprocessing)
    return zip(images, (pixels for _, pixels in loaded), strict=True)


def _require_few_lost(
    images: Sequence[CheckImage], chosen: Sequence[CheckImage], unreadable: Collection[str], size: Preprocessing
) -> None:
    """A sample may miss a domain, or meet only the one bad file of a class, so more of that domain is tried."""
    members = defaultdict(list)
    for image in images:
        members[_group(image)].append(image)
    groups = {key: group for key, group in members.items() if group[0].domain is not None or len(group) > FEW}
    sound = {image.domain for image in chosen} - {image.domain for image in chosen if image.name in unreadable}
    more = [image for group in groups.values() if group[0].domain not in sound for image in spread(group, FEW + 1)]
    lost = {*unreadable, *(image.name for image, loaded in _loaded(more, size) if isinstance(loaded, Exception))}
    tried = {
        image.name: replace(image, domain=_group(image)[0]) for image in [*chosen, *more] if _group(image) in groups
    }
    require_few_lost(tried.values(), [image for name, image in tried.items() if name in lost])


def _group(image: CheckImage) -> tuple[str, str | None]:
    """Its domain and class. Without labels, a folder of more than a few images stands for a domain."""
    return image.domain or str(Path(image.name).parent), image.label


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


def _still_there(listed: Sequence[ListedImage]) -> list[CheckImage]:
    """Where only some have gone, they stay in the list, to be counted as unreadable."""
    sources = list(find_again(image.path for image in listed))
    if all(source is None for source in sources):
        return []
    return [
        CheckImage(Path(image.path) if source is None else source, image.path, image.domain, image.label)
        for image, source in zip(listed, sources, strict=True)
    ]
