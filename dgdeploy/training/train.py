"""From image folders to a run. Everything that can be refused is checked before anything is written."""

import logging
import os
from collections.abc import Collection
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from timm.data import resolve_model_data_config
from torch import nn

from dgdeploy.choices import Layout
from dgdeploy.data.bit_depth import usual_bit_depth
from dgdeploy.errors import DgdeployError, first_line, listing
from dgdeploy.manifest import Architecture, ClassifierInfo, Manifest, Preprocessing, versions_of
from dgdeploy.nn.backbones import create_model, resolve_backbone
from dgdeploy.training import augment
from dgdeploy.training.allocator import keeping_freed_memory
from dgdeploy.training.beginning import Beginning, shared_beginning
from dgdeploy.training.board import Board, require_tensorboard
from dgdeploy.training.distributed.joining import joined
from dgdeploy.training.hardware import training_device
from dgdeploy.training.image_store import ImageStore, pixel_mark
from dgdeploy.training.learner import Learner
from dgdeploy.training.loop import Loop
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.records import History, TrainingResult
from dgdeploy.training.run_folder import BOARD, SETTINGS_THAT_LEAVE_WEIGHTS_ALONE, RunFolder
from dgdeploy.training.split import Split, require_trainable, split_data

log = logging.getLogger(__name__)

SAME_EVERYWHERE = "Give every machine the same command, data, versions and kind of device."


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    recipe: Recipe,
    *,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    layout: Layout | None = None,
    val: str | os.PathLike[str] | None = None,
    val_domain: str | None = None,
    device: str = "auto",
    resume: bool = False,
    force: bool = False,
    tensorboard: bool = False,
) -> TrainingResult:
    """Under torchrun, every process must call it, and each gets the result."""
    run = RunFolder(Path(out))
    with joined() as team, training_device(device) as processor, ExitStack() as held:
        team.require_shareable(recipe.batch_size)
        if tensorboard and team.leads:
            require_tensorboard()
        beginning = Beginning(run, recipe, held, resume=resume, force=force) if team.leads else None
        settings = recipe.model_dump(exclude=SETTINGS_THAT_LEAVE_WEIGHTS_ALONE)
        team.require_same(settings | {"device": processor.type}, SAME_EVERYWHERE)

        val_folder = None if val is None else Path(val)
        split = split_data(
            Path(data), recipe, targets=targets, sources=sources, layout=layout, val=val_folder, val_domain=val_domain
        )
        network = checked_network(recipe, len(split.classes), needs_weights=bool(beginning and beginning.needs_weights))
        preprocessing = _preprocessing(network, recipe, split)
        learner = Learner(network, preprocessing, recipe.for_images(len(split.training)), processor, team)
        log.info("%s\nAugmentation: %s", split.table(), augment.describe(recipe))
        training, validation = _read_images(split, preprocessing, recipe)
        split = replace(split, training=training.samples, validation=validation.samples)
        images, mark = split.run_images(), pixel_mark(training, validation)
        team.require_same(_must_agree(learner, split, images.digest, mark), SAME_EVERYWHERE)

        begun = shared_beginning(team, learner, beginning.begin(learner, images, mark) if beginning else History())
        if isinstance(begun, TrainingResult):
            return begun
        _announce(learner, begun.step)
        loop = Loop(learner, training, validation, run, _manifest(split, preprocessing, recipe))
        board = held.enter_context(closing(Board(run.path / BOARD, begun.step))) if tensorboard and team.leads else None
        with keeping_freed_memory() if processor.type == "cpu" else nullcontext():
            result = loop.run(begun, board)
        if team.leads:
            run.finish(result)
        return team.leaders(TrainingResult, result)


def _must_agree(learner: Learner, split: Split, digest: str, mark: dict[str, torch.Tensor]) -> dict[str, object]:
    return {
        "their number of readable images": len(split.training) + len(split.validation),
        "their images' names or sizes": digest[:16],
        "their images' pixels": [int(checksum) for checksum in mark.values()],
        "their number of steps": learner.recipe.steps,
        "their use of FP16": learner.half_type == torch.float16,  # which scales the gradients
    }


def _announce(learner: Learner, step: int) -> None:
    recipe, size = learner.recipe, learner.team.size
    what = f"{recipe.backbone} with norm {recipe.norm} by {recipe.method}"
    number_type = str(learner.half_type or torch.float32).removeprefix("torch.")
    shares = f", in {size} processes with {recipe.batch_size // size} images each" * (size > 1)
    log.info("Training %s on %s in %s, from step %d%s", what, learner.device, number_type, step, shares)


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


def _preprocessing(network: nn.Module, recipe: Recipe, split: Split) -> Preprocessing:
    config = resolve_model_data_config(network)
    height, width = recipe.image_size
    depth = max(recipe.bit_depth, usual_bit_depth([sample.source for sample in split.training]))
    if depth > 8:
        log.info("Reading 16-bit files as %d-bit data (bit_depth=%d)", depth, depth)
    return Preprocessing(height=height, width=width, mean=config["mean"], std=config["std"], bit_depth=depth)


def _read_images(split: Split, preprocessing: Preprocessing, recipe: Recipe) -> tuple[ImageStore, ImageStore]:
    height, width = augment.stored_size(recipe)
    budget = recipe.cache_gb * 1e9
    training = ImageStore(
        split.training, preprocessing.model_copy(update={"height": height, "width": width}), budget, "training"
    )
    validation = ImageStore(split.validation, preprocessing, budget - training.cached_bytes, "validation")
    readable = replace(split, training=training.samples, validation=validation.samples)
    if lost := [name for name in split.classes if name not in readable.classes]:
        raise DgdeployError(
            f"No training image of the class {listing(lost)} can be read", "Replace them, or remove it."
        )
    require_trainable(readable)
    return training, validation


def _manifest(split: Split, preprocessing: Preprocessing, recipe: Recipe) -> Manifest:
    info = ClassifierInfo(
        classes=split.classes,
        preprocessing=preprocessing,
        source_domains=split.sources,
        target_domains=split.targets,
        architecture=Architecture(backbone=resolve_backbone(recipe.backbone), norm=recipe.norm),
    )
    return Manifest(kind="classifier", versions=versions_of("torch", "timm", "pillow"), classifier=info)
