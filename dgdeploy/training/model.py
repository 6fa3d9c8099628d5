"""The network that a recipe asks for, and what its manifest says of it."""

import logging
from collections.abc import Sequence
from itertools import compress

import torch
from timm.data import resolve_model_data_config
from torch import nn

from dgdeploy.data.depth_survey import fitted_to_depths
from dgdeploy.data.digest_set import among, encode_digests, joined_sets
from dgdeploy.data.labels import class_names
from dgdeploy.data.run_images import Inherited
from dgdeploy.data.samples import Sample, in_order
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import Architecture, ClassifierInfo, Manifest, Preprocessing, versions_of
from dgdeploy.nn.backbones import create_model, resolve_backbone
from dgdeploy.training.images.split import Split
from dgdeploy.training.recipe import Recipe

log = logging.getLogger(__name__)

MOST_RECORDED_IMAGES = 5_000_000  # their digests take 30 MB, so that both sets fit in a manifest


def checked_network(recipe: Recipe, split: Split, *, needs_weights: bool) -> nn.Module:
    weights = recipe.weights if recipe.weights and needs_weights else None
    torch.manual_seed(recipe.seed)
    network = create_model(
        recipe.backbone,
        recipe.norm,
        len(split.classes),
        pretrained=recipe.pretrained and needs_weights,
        weights=weights,
        head_rows=_head_rows(split, weights) if weights else None,
        image_size=recipe.image_size,
    )
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, *recipe.image_size))
    except (DgdeployError, RuntimeError, ValueError, AssertionError) as error:  # timm asserts what it needs of the size
        reason = error.cause if isinstance(error, DgdeployError) else first_line(error)
        raise DgdeployError(
            "The image size {}x{} does not suit {} with norm {} ({})".format(
                *recipe.image_size, recipe.backbone, recipe.norm, reason
            ),
            "Use a larger --image-size, such as 224.",
        ) from error
    return network


def _head_rows(split: Split, weights: str) -> dict[int, int]:
    """For each class that the weights were trained on, its place among the classes now, and then."""
    classes, earlier = split.classes, split.inherited.classes if split.inherited else []
    names, places = class_names(classes, earlier), {name: place for place, name in enumerate(earlier)}
    if earlier:
        log.info("Keeping the last layer of %s for %d of the %d classes", weights, len(names), len(classes))
    else:
        log.info("Starting a new last layer, since the classes of %s are not known", weights)
    return {place: places[names[name]] for place, name in enumerate(classes) if name in names}


def preprocessing_for(network: nn.Module, recipe: Recipe, split: Split) -> Preprocessing:
    config = resolve_model_data_config(network)
    height, width = recipe.image_size
    mean, std, depth = config["mean"], config["std"], recipe.bit_depth
    plain = Preprocessing(height=height, width=width, mean=mean, std=std, bit_depth=depth, reduced_jpeg_decoding=True)
    return fitted_to_depths(plain, [*split.training, *split.validation])


def manifest_for(split: Split, preprocessing: Preprocessing, recipe: Recipe) -> Manifest:
    inherited = split.inherited or Inherited()
    info = ClassifierInfo(
        classes=split.classes,
        preprocessing=preprocessing,
        source_domains=split.sources,
        target_domains=split.targets,
        validation_domains=in_order({sample.domain for sample in split.validation}.difference(split.sources)),
        inherited_domains=inherited.domains,
        training_digests=_digests(split.training, inherited.training_digests),
        validation_digests=_digests(split.validation, inherited.validation_digests),
        finished=False,
        architecture=Architecture(backbone=resolve_backbone(recipe.backbone), norm=recipe.norm),
    )
    return Manifest(kind="classifier", versions=versions_of("torch", "timm", "pillow"), classifier=info)


def _digests(samples: Sequence[Sample], inherited: str | None) -> str | None:
    if len(samples) > MOST_RECORDED_IMAGES:
        return None
    digests = [digest for sample in samples for digest in (sample.file_digest, sample.digest)]
    return joined_sets(inherited, encode_digests(compress(digests, ~among(digests, inherited))))
