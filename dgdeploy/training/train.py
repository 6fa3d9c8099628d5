"""From image folders to a run. Everything that can be refused is checked before anything is written."""

import logging
import math
import os
from collections.abc import Collection
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import torch

from dgdeploy.choices import Layout
from dgdeploy.training.allocator import keeping_freed_memory
from dgdeploy.training.beginning import Beginning, Origin, shared_beginning
from dgdeploy.training.chance import require_learned
from dgdeploy.training.distributed.joining import joined
from dgdeploy.training.hardware import training_device
from dgdeploy.training.images import augment
from dgdeploy.training.images.image_store import pixel_mark
from dgdeploy.training.images.reading import read_images
from dgdeploy.training.images.split import Split, split_data
from dgdeploy.training.learner import Learner
from dgdeploy.training.loop import Loop
from dgdeploy.training.model import checked_network, manifest_for, preprocessing_for
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.storage.board import Board, require_tensorboard
from dgdeploy.training.storage.records import History, TrainingResult
from dgdeploy.training.storage.run_folder import BOARD, SETTINGS_THAT_LEAVE_WEIGHTS_ALONE, RunFolder

log = logging.getLogger(__name__)

LONG_ON_A_CPU = 2000 * 32 * 224 * 224  # pixels trained on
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
    checked: bool = True,
) -> TrainingResult:
    """Under torchrun, every process must call it, and each gets the result.

    A run that ends near chance is kept, and raises `NearChanceError`, which holds the result. `checked=False`
    takes copies and labels as they come, as 0.3.0 did. It is for the rest of a sweep that began then.
    """
    run = RunFolder(Path(out))
    with joined() as team, training_device(device) as processor, ExitStack() as held:
        team.require_shareable(recipe.batch_size)
        if tensorboard and team.leads:
            require_tensorboard()
        beginning = Beginning(run, recipe, held, resume=resume, force=force, checked=checked) if team.leads else None
        settings = recipe.model_dump(exclude=SETTINGS_THAT_LEAVE_WEIGHTS_ALONE)
        team.require_same(settings | {"device": processor.type}, SAME_EVERYWHERE)

        origin = team.leaders(Origin, beginning.origin if beginning else Origin())
        split = split_data(
            Path(data),
            recipe,
            targets=targets,
            sources=sources,
            layout=layout,
            val=None if val is None else Path(val),
            val_domain=val_domain,
            inherited=origin.inherited,
            checked=origin.checked,
        )
        network = checked_network(recipe, split, needs_weights=bool(beginning and beginning.needs_weights))
        preprocessing = origin.preprocessing or preprocessing_for(network, recipe, split)
        learner = Learner(network, preprocessing, recipe.for_images(len(split.training)), processor, team)
        log.info("%s\nAugmentation: %s", split.table(), augment.describe(recipe))
        split, training, validation = read_images(split, preprocessing, recipe, origin.digest)
        images, mark = split.run_images(), pixel_mark(training, validation)
        team.require_same(_must_agree(learner, split, images.digest, mark), SAME_EVERYWHERE)

        begun = shared_beginning(team, learner, beginning.begin(learner, images, mark) if beginning else History())
        if isinstance(begun, TrainingResult):
            result = begun
        else:
            _announce(learner, begun.step)
            loop = Loop(learner, training, validation, run, manifest_for(split, preprocessing, recipe))
            logs = tensorboard and team.leads
            board = held.enter_context(closing(Board(run.path / BOARD, begun.step))) if logs else None
            with keeping_freed_memory() if processor.type == "cpu" else nullcontext():
                result = loop.run(begun, board)
            if team.leads:
                run.finish(result)
            result = team.leaders(TrainingResult, result)
    require_learned(result, recipe, run.path)
    return result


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
    log.info(
        "Training %s on %s in %s, from step %d of %d%s", what, learner.device, number_type, step, recipe.steps, shares
    )
    if (
        learner.device.type == "cpu"
        and (recipe.steps - step) * recipe.batch_size * math.prod(recipe.image_size) > LONG_ON_A_CPU
    ):
        log.warning("This may take hours on a CPU. `--recipe quick` takes minutes")
