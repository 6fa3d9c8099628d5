"""The network that a recipe asks for, and what its manifest says of it."""

import logging

import torch
from timm.data import resolve_model_data_config
from torch import nn

from dgdeploy.data.bit_depth import usual_bit_depth
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import Architecture, ClassifierInfo, Manifest, Preprocessing, versions_of
from dgdeploy.nn.backbones import create_model, resolve_backbone
from dgdeploy.training.images.split import Split
from dgdeploy.training.recipe import Recipe

log = logging.getLogger(__name__)


def checked_network(recipe: Recipe, class_count: int, *, needs_weights: bool) -> nn.Module:
    torch.manual_seed(recipe.seed)
    network = create_model(
        recipe.backbone,
        recipe.norm,
        class_count,
        pretrained=recipe.pretrained and needs_weights,
        weights=recipe.weights if recipe.weights and needs_weights else None,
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


def preprocessing_for(network: nn.Module, recipe: Recipe, split: Split) -> Preprocessing:
    config = resolve_model_data_config(network)
    height, width = recipe.image_size
    depth = max(recipe.bit_depth, usual_bit_depth([sample.source for sample in split.training]))
    if depth > 8:
        log.info("Reading 16-bit files as %d-bit data (bit_depth=%d)", depth, depth)
    mean, std = config["mean"], config["std"]
    return Preprocessing(height=height, width=width, mean=mean, std=std, bit_depth=depth, reduced_jpeg_decoding=True)


def manifest_for(split: Split, preprocessing: Preprocessing, recipe: Recipe) -> Manifest:
    info = ClassifierInfo(
        classes=split.classes,
        preprocessing=preprocessing,
        source_domains=split.sources,
        target_domains=split.targets,
        finished=False,
        architecture=Architecture(backbone=resolve_backbone(recipe.backbone), norm=recipe.norm),
    )
    return Manifest(kind="classifier", versions=versions_of("torch", "timm", "pillow"), classifier=info)
