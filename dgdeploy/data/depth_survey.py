"""Finding the depth of each source domain's camera, which then belongs to the model."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from dgdeploy.cores import usable_cores
from dgdeploy.data.bit_depth import BLANK, STEP, bits_filled, depth_holding, levels_and_white
from dgdeploy.data.deep_samples import DEEP_FORMATS, deep_samples
from dgdeploy.data.limits import take_room
from dgdeploy.data.opening import explaining_damage, open_file, open_image
from dgdeploy.data.sample_arrays import SampleArray
from dgdeploy.data.samples import Sample
from dgdeploy.data.sampling import spread
from dgdeploy.data.threads import in_groups
from dgdeploy.errors import DgdeployError, UnreadableImageError, listing
from dgdeploy.manifest import Preprocessing

log = logging.getLogger(__name__)

SURVEYED_FILES = 100  # in each domain, to find its camera

Survey = list[tuple[Sample, float]]  # images that do not state their depth, with the bits that each fills
Depths = list[tuple[Sample, int]]  # likewise, with the least depth that holds each


def fitted_to_depths(preprocessing: Preprocessing, samples: Sequence[Sample]) -> Preprocessing:
    """With the depths of the samples' cameras, none of them below its own `bit_depth`, and their darkest image."""
    named, surveys = preprocessing.bit_depth, _surveys(samples)
    if not surveys:
        return preprocessing
    domains: list[Depths] = [
        [(sample, depth_holding(max(bits, named))) for sample, bits in spread(survey, SURVEYED_FILES)]
        for survey in surveys
    ]
    tops = [_camera_depth(domain) for domain in domains]
    least, *deeper = depths = sorted(set(tops))
    for domain, top in zip(domains, tops, strict=True):
        if named == 8 and top > 8 and top + STEP in depths:
            raise DgdeployError(
                f"The domain {domain[0][0].domain} fills only {top} bits and another fills {top + STEP}, "
                "so it may be another camera's or only dim",
                f"Pass --set bit_depth={least} if each domain's camera has the depth that it fills, "
                f"or --set bit_depth={top + STEP} if it is dim.",
            )
    for domain, top in zip(domains, tops, strict=True):
        _require_one_camera(domain, top, depths)
    if depths != [8]:
        log.info("Reading 16-bit files as data of %s bits", listing(depths))
    shortfalls = (top - bits for survey, top in zip(surveys, tops, strict=True) for _, bits in survey if bits > BLANK)
    darkest = math.floor((least - max(shortfalls, default=0)) * 100) / 100
    return preprocessing.model_copy(
        update={
            "bit_depth": least,
            "deeper_bit_depths": tuple(deeper),
            "darkest_bit_depth": max(darkest, 8) if named == 8 else 8,  # a named depth vouches for dark frames
        }
    )


def _surveys(samples: Sequence[Sample]) -> list[Survey]:
    """Of each domain that has such images. All are read, or the model might refuse its own darkest."""
    domains = defaultdict(list)
    for sample in samples:
        domains[sample.domain].append(sample)
    return [_survey(domain) for domain in domains.values() if _survey(spread(domain, SURVEYED_FILES))]


def _survey(samples: Sequence[Sample]) -> Survey:
    groups = in_groups(_unstated_bits, samples, SURVEYED_FILES, usable_cores(), lambda sample: sample.source)
    return [(sample, bits) for group in groups for sample, bits in group if bits is not None]


def _unstated_bits(source: Path | np.ndarray) -> float | None:
    # Damage is reported when the file is decoded.
    with suppress(UnreadableImageError), explaining_damage(), ExitStack() as held:
        if samples := SampleArray(source) if isinstance(source, np.ndarray) else _samples_in(source, held):
            values, white = levels_and_white(samples)
            return None if white else bits_filled(values)
    return None


def _samples_in(path: Path, held: ExitStack) -> SampleArray | None:
    image = open_image(held.enter_context(open_file(path)))
    take_room(image.width * image.height, held)
    return deep_samples(image) if image.format in DEEP_FORMATS else None


def _camera_depth(domain: Depths) -> int:
    """That of its bright images. A few that lie far above the rest, as a cluster of hot pixels does, do not set it."""
    filled = sorted(bits for _, bits in domain)
    depth = filled[len(filled) * 9 // 10]
    while depth + STEP in filled:
        depth += STEP
    return depth


def _require_one_camera(domain: Depths, top: int, depths: list[int]) -> None:
    """A darker image is suspect if another domain's camera would claim it, or its class has two brightnesses."""
    by_class = defaultdict(list)
    for sample, bits in domain:
        by_class[sample.label].append(bits)
    for sample, bits in domain:
        alike = by_class[sample.label]
        is_claimed = any(bits <= depth < top for depth in depths)
        stands_apart = top in alike and top - STEP not in alike and alike.count(bits) > len(alike) / 5
        if 8 < bits < top and (is_claimed or stands_apart):
            raise DgdeployError(
                f"The domain {sample.domain} has {top}-bit images, and others such as {sample.name} that fill only "
                f"{bits} bits, which may be dark frames or another camera's",
                f"Give each camera a domain of its own, or pass --set bit_depth={top} if they are dark frames.",
            )
