"""Giving an export a temperature and feature statistics, from labelled source images that the user names."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import eq
from pathlib import Path

import numpy as np

from dgdeploy.data.copies import digests_of
from dgdeploy.data.digest_set import among
from dgdeploy.data.losses import require_few_lost
from dgdeploy.data.run_images import RUN_IMAGES, ListedImage, read_run_images
from dgdeploy.data.samples import in_order
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.evaluation.check_images import CheckImage, outside_targets
from dgdeploy.evaluation.feature_statistics import FEWEST_IMAGES
from dgdeploy.evaluation.source_summary import with_source_summary
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.progress import progress
from dgdeploy.runtime.classifier import Classifier

log = logging.getLogger(__name__)

MOST_IMAGES = 10_000


def validation_images(folder: Path, run: Path | None, info: ClassifierInfo) -> list[CheckImage]:
    labelled = [image for image in outside_targets(folder, info) if image.label is not None]
    if not labelled:
        raise DgdeployError(
            f"No image in {folder} is labelled with one of the model's classes ({listing(info.classes)})",
            "Arrange it as <domain>/<class>/<image> or <class>/<image>.",
        )
    domains = _domains(labelled)
    # A lone domain is named after its folder, which need not be a source's name. Among several, names are kept to.
    if info.source_domains and len(domains) > 1:
        labelled = [image for image in labelled if image.domain in info.source_domains]
        if not labelled:
            raise DgdeployError(
                f"None of the domains in {folder} ({listing(domains)}) is a source",
                f"Pass images of {listing(info.source_domains)}.",
            )
    if info.training_digests is not None:
        labelled = _not_trained_on(labelled, info.training_digests, folder)
    elif run and (run / RUN_IMAGES).is_file():
        labelled = _not_listed_for_training(labelled, run)
    return spread(labelled, MOST_IMAGES)


def validated(reference: Classifier, images: list[CheckImage]) -> ClassifierInfo:
    """The reference's own description, with both fitted on `images`."""
    info, rows, lost = reference.info, [], []
    with progress("Validating", len(images)) as advance:
        for image, scores in zip(images, reference.score_files(image.source for image in images), strict=True):
            advance(1)
            if scores.error:
                log.warning("Leaving out %s: %s", image.name, scores.error)
                lost.append(image)
            else:
                rows.append((scores.logits, scores.features, info.classes.index(str(image.label)), str(image.domain)))
    require_few_lost(images, lost)
    logits, features, labels, domains = zip(*rows, strict=True)
    # A folder that names no source stands for them all.
    sources = [] if set(domains).isdisjoint(info.source_domains) else info.source_domains
    fitted = with_source_summary(
        info.model_copy(update={"source_domains": sources}), np.stack(logits), np.stack(features), labels, domains
    )
    log.info("Temperature %.3g, from %d images of %s", fitted.temperature, len(rows), listing(in_order(domains)))
    statistics = fitted.feature_statistics or info.feature_statistics
    if statistics is None:
        log.warning("The export has no shift check, which takes %d images and every source domain", FEWEST_IMAGES)
    return fitted.model_copy(update={"source_domains": info.source_domains, "feature_statistics": statistics})


def _not_trained_on(images: list[CheckImage], training_digests: str, folder: Path) -> list[CheckImage]:
    """A model is too sure of its training images, so of a run's whole data only its validation images will do."""
    trained = among(digests_of(images, training_digests)[1], training_digests)
    if trained.all():
        raise DgdeployError(f"The model was trained on every image in {folder}", "Pass other source images.")
    if trained.any():
        log.info("Leaving out %d image(s) that the model was trained on", trained.sum())
    return list(compress(images, ~trained))


def _not_listed_for_training(images: list[CheckImage], run: Path) -> list[CheckImage]:
    """The same by name, for a run that has no digests."""
    listed = read_run_images(run)
    found = _found_by_name(listed.validation, images)
    if 2 * len(found) > len(listed.validation):  # a few names could match by chance
        return found
    trained = {Path(image.path).resolve() for image in listed.training}
    if any(Path(image.name).resolve() in trained for image in images):
        raise DgdeployError(
            f"The validation images include some that {run} was trained on",
            "Pass the whole of its DATA, from which its validation images are picked, or other source images.",
        )
    return images


def _found_by_name(listed: Sequence[ListedImage], images: list[CheckImage]) -> list[CheckImage]:
    """The data may have moved. Where folders of frames repeat a name, the path with the longest same ending is it."""
    namesakes = defaultdict(list)
    for image in images:
        namesakes[image.domain, image.label, Path(image.name).name].append(image)
    found = {
        max((image.name for image in candidates), key=partial(_same_ending, wanted.path))
        for wanted in listed
        if (candidates := namesakes.get((wanted.domain, wanted.label, Path(wanted.path).name)))
    }
    return [image for image in images if image.name in found]


def _same_ending(one: str, other: str) -> list[bool]:
    """Which parts agree, from the last back. Of two such lists, the greater has the longer run."""
    return list(map(eq, reversed(Path(one).parts), reversed(Path(other).parts)))


def _domains(images: list[CheckImage]) -> list[str]:
    return in_order(str(image.domain) for image in images)
