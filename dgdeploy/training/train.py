"""From image folders to a run. Everything that can be refused is checked before anything is written."""

import logging
import os
from collections.abc import Collection
from contextlib import closing, nullcontext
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
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.training import augment
from dgdeploy.training.board import Board, require_tensorboard
from dgdeploy.training.image_store import ImageStore
from dgdeploy.training.learner import Learner
from dgdeploy.training.loop import Loop
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.run_folder import BOARD, History, RunFolder, TrainingResult
from dgdeploy.training.split import Split, require_trainable, split_data

log = logging.getLogger(__name__)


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
    run = RunFolder(Path(out))
    run.require_usable(resume=resume, force=force)
    if tensorboard:
        require_tensorboard()
    if resuming := resume and run.started:
        run.require_same_recipe(recipe)
    elif resume:
        log.warning("There is no run in %s to resume, so a new one starts", run.path)
    processor = torch_device(device)
    val_folder = None if val is None else Path(val)
    split = split_data(
        Path(data), recipe, targets=targets, sources=sources, layout=layout, val=val_folder, val_domain=val_domain
    )
    checkpoint = run.load_state() if resuming else None
    needs_weights = not (checkpoint or (resuming and run.result()))
    network = checked_network(recipe, len(split.classes), needs_weights=needs_weights)
    preprocessing = _preprocessing(network, recipe, split)
    learner = Learner(network, preprocessing, recipe.for_images(len(split.training)), processor)
    log.info("%s\nAugmentation: %s", split.table(), augment.describe(recipe))
    training, validation = _read_images(split, preprocessing, recipe)
    split = replace(split, training=training.samples, validation=validation.samples)
    images = split.run_images()

    with run.locked():
        if resuming:
            run.require_same_images(images)
            if result := run.result():
                log.info("%s had already finished", run.path)
                return result
        else:
            run.require_usable(resume=False, force=force)  # another process may have got here first
            run.start(recipe, images)
        state, history = checkpoint or (None, History())
        if state:
            learner.restore(state)
        what = f"{recipe.backbone} with norm {recipe.norm} by {recipe.method}"
        number_type = str(learner.half_type or torch.float32).removeprefix("torch.")
        log.info("Training %s on %s in %s, from step %d", what, processor, number_type, history.step)
        loop = Loop(learner, training, validation, run, _manifest(split, preprocessing, recipe))
        try:
            with closing(Board(run.path / BOARD, history.step)) if tensorboard else nullcontext() as board:
                result = loop.run(history, board)
        except torch.OutOfMemoryError as error:
            raise DgdeployError("The GPU ran out of memory", "Lower --batch-size or --image-size.") from error
        run.finish(result)
    return result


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
