"""The training loop: steps, validation, checkpoints and early stopping."""

import logging
import math
import time
from statistics import fmean

import numpy as np
import torch

from dgdeploy.errors import CheckFailedError
from dgdeploy.manifest import Manifest
from dgdeploy.progress import progress
from dgdeploy.training.images.image_store import ImageStore, pixel_mark, training_order
from dgdeploy.training.learner import Learner
from dgdeploy.training.storage.board import Board
from dgdeploy.training.storage.records import History, TrainingResult, Validation
from dgdeploy.training.storage.run_folder import RunFolder
from dgdeploy.training.validator import Scored, Validator

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 120
STEPS_BETWEEN_LOSS_CHECKS = 20  # reading a loss waits for the GPU
LOSSES_PER_VALIDATION = 20  # kept in the metrics log


class Loop:
    def __init__(
        self, learner: Learner, training: ImageStore, validation: ImageStore, run: RunFolder, manifest: Manifest
    ) -> None:
        assert manifest.classifier
        self._learner, self._recipe, self._run, self._manifest = learner, learner.recipe, run, manifest
        self._training, self._training_labels = training, training.labels(manifest.classifier.classes)
        self._validator = Validator(learner, training, validation, manifest.classifier)
        self._pinned = learner.device.type == "cuda"
        self._team, self._pixel_mark = learner.team, pixel_mark(training, validation)

    def run(self, history: History, board: Board | None) -> TrainingResult:
        """Train from where `history` ends."""
        started = time.monotonic() - history.seconds
        saved = time.monotonic()
        unread: list[torch.Tensor] = []
        order = map(self._team.share_of, training_order(self._training_labels, self._recipe, history.step))
        with progress("Training", self._recipe.steps, done=history.step) as advance:
            batches = self._training.batches(order, pinned=self._pinned)
            for step, (indices, pixels) in enumerate(batches, start=history.step + 1):
                if self._out_of_patience(history):
                    break
                unread.append(self._learner.learn(step - 1, pixels, torch.from_numpy(self._training_labels[indices])))
                advance(1)
                validates = self._recipe.validates_at(step)
                if not validates and step % STEPS_BETWEEN_LOSS_CHECKS:
                    continue
                losses, unread = self._pooled(unread), []
                self._require_finite(sum(losses), step)
                if board:
                    board.add_losses(losses, step)
                history = history.model_copy(
                    update={"step": step, "losses": history.losses + losses, "seconds": time.monotonic() - started}
                )
                best = None
                if validates:
                    history, best = self._validate(history)
                    if board:
                        board.add_validation(history.validations[-1])
                if self._team.leads and (validates or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS):
                    self._save(history, best)
                    saved = time.monotonic()
        return TrainingResult(
            steps=history.step,
            seconds=time.monotonic() - started,
            best_step=history.best.step,
            val_accuracy=history.best.val_accuracy,
            stopped_early=history.step < self._recipe.steps,
            near_chance=self._validator.near_chance(history.best),
        )

    def _out_of_patience(self, history: History) -> bool:
        return 0 < self._recipe.patience <= history.validations_since_best

    def _pooled(self, losses: list[torch.Tensor]) -> list[float]:
        """The team's mean losses. After this, all its networks are alike in everything."""
        stacked = torch.stack(losses)
        self._team.average([stacked])
        self._learner.pool_statistics()
        return stacked.tolist()

    def _validate(self, history: History) -> tuple[History, Scored | None]:
        """The longer history, and the scores if they are the best so far."""
        plain = self._validator.score()
        augmented = self._validator.score(augmented=True) if self._recipe.augmented_validation else None
        self._require_finite(plain.loss + (augmented.loss if augmented else 0), history.step)
        latest = Validation(
            step=history.step,
            seconds=history.seconds,
            lr=self._learner.learning_rate(history.step - 1),
            train_loss=fmean(history.losses),
            train_losses=[fmean(part) for part in np.array_split(history.losses, LOSSES_PER_VALIDATION) if len(part)],
            val_loss=plain.loss,
            val_accuracy=plain.accuracy,
            val_balanced_accuracy=plain.balanced_accuracy,
            augmented_val_loss=augmented.loss if augmented else None,
            augmented_val_accuracy=augmented.accuracy if augmented else None,
            figures=self._learner.figures(),
        )
        latest = self._team.leaders(Validation, latest)  # machines may round differently, and must stop together
        history = history.model_copy(update={"losses": [], "validations": [*history.validations, latest]})
        summary = f"loss {latest.train_loss:.3f}, validation accuracy {latest.val_accuracy:.1%}"
        if augmented:
            summary += f", augmented {augmented.accuracy:.1%}"
        is_best = history.best is latest
        log.info("Step %d: %s", latest.step, summary + " (best)" * is_best)
        return history, plain if is_best else None

    def _save(self, history: History, best: Scored | None) -> None:
        state = self._learner.state()
        # A loss is taken before its step, so a finite one does not vouch for the weights.
        self._require_finite(sum(tensor.sum().item() for tensor in state.values()), history.step)
        if best:
            manifest = self._manifest.model_copy(update={"classifier": self._validator.summary(best)})
            self._run.save_best(self._learner.weights(), manifest, self._learner.method_weights())
        self._run.save_state(state | self._pixel_mark, history)

    def _require_finite(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            raise CheckFailedError(
                f"The loss stopped being finite by step {step}, so nothing more was saved to {self._run.path}",
                f"Train again with a lower rate, such as --set lr={self._recipe.lr / 10:g}, and --force.",
            )
