"""Finding the depth of each source domain's camera, which then belongs to the model."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from dgdeploy.data.bit_depth import bits_filled, levels_and_white
from dgdeploy.data.deep_samples import DEEP_FORMATS, deep_samples
from dgdeploy.data.opening import explaining_damage, open_file, open_image
from dgdeploy.data.sample_arrays import SampleArray
from dgdeploy.data.samples import Sample
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, UnreadableImageError, listing
from dgdeploy.manifest import Preprocessing

log = logging.getLogger(__name__)

SURVEYED_FILES = 100  # in each domain
STEP = 2  # bits from one depth to the next. An image that is one step down is only dim

Survey = list[tuple[Sample, int]]  # images that do not state their depth, with the bits that each fills


def fitted_to_depths(preprocessing: Preprocessing, samples: Sequence[Sample]) -> Preprocessing:
    """With the depths of the samples' cameras, none of them below its own `bit_depth`."""
    surveys = _surveys(samples, preprocessing.bit_depth)
    if not surveys:
        return preprocessing
    tops = [_camera_depth(survey) for survey in surveys]
    least, *deeper = depths = sorted({top for top in tops if top + STEP not in tops})
    for survey, top in zip(surveys, tops, strict=True):
        _require_one_camera(survey, top, depths)
    darkest = min(least - STEP, *(bits for survey in surveys for _, bits in survey))
    if depths != [8]:
        log.info("Reading 16-bit files as data of %s bits", listing(depths))
    return preprocessing.model_copy(
        update={
            "bit_depth": least,
            "deeper_bit_depths": tuple(deeper),
            "darkest_bit_depth": max(darkest, 8) if preprocessing.bit_depth == 8 else 8,
        }
    )


def _surveys(samples: Sequence[Sample], least: int) -> list[Survey]:
    domains, surveys = defaultdict(list), defaultdict(list)
    for sample in samples:
        domains[sample.domain].append(sample)
    for domain, its_samples in domains.items():
        for sample in spread(its_samples, SURVEYED_FILES):
            if bits := _unstated_bits(sample.source):
                surveys[domain].append((sample, max(bits, least)))
    return list(surveys.values())


def _unstated_bits(source: Path | np.ndarray) -> int | None:
    with suppress(UnreadableImageError), explaining_damage():  # damage is reported when the file is decoded
        if samples := SampleArray(source) if isinstance(source, np.ndarray) else _samples_in(source):
            values, white = levels_and_white(samples)
            return None if white else bits_filled(values)
    return None


def _samples_in(path: Path) -> SampleArray | None:
    with open_file(path) as file:
        image = open_image(file)
        return deep_samples(image) if image.format in DEEP_FORMATS else None


def _camera_depth(survey: Survey) -> int:
    """That of its bright images. A few that lie far above the rest, as a cluster of hot pixels does, do not set it."""
    filled = sorted(bits for _, bits in survey)
    depth = filled[len(filled) * 9 // 10]
    while depth + STEP in filled:
        depth += STEP
    return depth


def _require_one_camera(survey: Survey, top: int, depths: list[int]) -> None:
    """A far darker image is suspect if another domain's camera would claim it, or its class has two brightnesses."""
    by_class = defaultdict(list)
    for sample, bits in survey:
        by_class[sample.label].append(bits)
    for sample, bits in survey:
        alike = by_class[sample.label]
        is_claimed = any(bits <= depth < top for depth in depths)
        stands_apart = top in alike and top - STEP not in alike and alike.count(bits) > len(alike) / 5
        if 8 < bits < top - STEP and (is_claimed or stands_apart):
            raise DgdeployError(
                f"The domain {sample.domain} has {top}-bit images, and others such as {sample.name} that fill only "
                f"{bits} bits, which may be dark frames or another camera's",
                f"Give each camera a domain of its own, or pass --set bit_depth={top} if they are dark frames.",
            )
