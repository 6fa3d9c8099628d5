"""From a split to its decoded images, leaving out those that cannot be read."""

import logging
from dataclasses import replace

from dgdeploy.data.losses import require_few_lost
from dgdeploy.data.opening import explaining_damage, open_file, open_image
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import Preprocessing
from dgdeploy.training.images.augment import stored_size
from dgdeploy.training.images.image_store import ImageStore
from dgdeploy.training.images.split import Split, require_trainable
from dgdeploy.training.recipe import Recipe

log = logging.getLogger(__name__)

MOST_PIXELS_IN_0_2 = 178_956_970  # Pillow's own limit


def read_images(
    split: Split, preprocessing: Preprocessing, recipe: Recipe, resumed_digest: str = ""
) -> tuple[Split, ImageStore, ImageStore]:
    """The readable part of the split, with its training and validation images."""
    height, width = stored_size(recipe)
    budget = recipe.cache_gb * 1e9
    training = ImageStore(
        split.training, preprocessing.model_copy(update={"height": height, "width": width}), budget, "training"
    )
    validation = ImageStore(split.validation, preprocessing, budget - training.cached_bytes, "validation")
    readable = replace(split, training=training.samples, validation=validation.samples)
    if split.checked:
        require_few_lost([*split.training, *split.validation], [*training.lost, *validation.lost])
    if lost := [name for name in split.classes if name not in readable.classes]:
        raise DgdeployError(
            f"No training image of the class {listing(lost)} can be read", "Replace them, or remove it."
        )
    require_trainable(readable)
    if resumed_digest and readable.digest() != resumed_digest:
        fewer = replace(
            split,
            training=[*filter(_read_by_0_2, training.samples)],
            validation=[*filter(_read_by_0_2, validation.samples)],
        )
        if fewer.digest() == resumed_digest:
            log.warning("Leaving out HEIC and very large images, since the run began without them")
            del training, validation  # so that the budget is not spent twice
            return read_images(fewer, preprocessing, recipe)
    return readable, training, validation


def _read_by_0_2(sample: Sample) -> bool:
    if sample.stack:
        return True
    with explaining_damage(), open_file(sample.path) as file:
        image = open_image(file)
    return image.format != "HEIF" and image.width * image.height <= MOST_PIXELS_IN_0_2
