"""Where a run goes on from: nowhere, a checkpoint or its end. The leader finds out, and tells the others."""

import logging
from contextlib import ExitStack

from safetensors.torch import load, save
from torch import Tensor

from dgdeploy.data.run_images import Inherited, RunImages, read_run_images
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing, Record
from dgdeploy.runtime.stored.checkpoint import read_checkpoint
from dgdeploy.training.distributed.team import Team
from dgdeploy.training.inheritance import inherited_by
from dgdeploy.training.learner import Learner
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.storage.records import History, TrainingResult
from dgdeploy.training.storage.run_folder import STATE, RunFolder
from dgdeploy.training.storage.state_file import damaged_state

log = logging.getLogger(__name__)


class Origin(Record):
    """What every process needs to split and read the images as the run first did."""

    digest: str = ""  # of its images, if it has begun
    checked: bool = True
    inherited: Inherited | None = None
    preprocessing: Preprocessing | None = None  # if it has a model


class Beginning:
    """Refuses what it can before the images are read. The run's lock, once taken, is kept in `held`."""

    def __init__(
        self, run: RunFolder, recipe: Recipe, held: ExitStack, *, resume: bool, force: bool, checked: bool
    ) -> None:
        self._run, self._recipe, self._held, self._force = run, recipe, held, force
        run.require_usable(resume=resume, force=force)
        self._locked = run.started  # a new folder is not made until the request has been found sound
        if self._locked:
            held.enter_context(run.locked())
        self._resuming = resume and self._locked
        if self._resuming:
            run.reopen(recipe)
        elif resume:
            log.warning("There is no run in %s to resume, so a new one starts", run.path)
        self._result = run.result() if self._resuming else None
        self._checkpoint = run.load_state() if self._resuming and not self._result else None
        self.origin = (
            self._stored_origin() if self._resuming else Origin(checked=checked, inherited=inherited_by(recipe))
        )

    def _stored_origin(self) -> Origin:
        images, info = read_run_images(self._run.home), None
        if self._result or (self._checkpoint and self._checkpoint[1].validations):
            # This also refuses a damaged model, which might stay the best to the end.
            info = read_checkpoint(self._run.home)[0].classifier
        preprocessing = info.preprocessing if info else None
        return Origin(
            digest=images.digest, checked=images.checked, inherited=images.inherited, preprocessing=preprocessing
        )

    @property
    def needs_weights(self) -> bool:
        return not (self._checkpoint or self._result)

    def begin(self, learner: Learner, images: RunImages, pixel_mark: dict[str, Tensor]) -> History | TrainingResult:
        run = self._run
        if not self._locked:
            self._held.enter_context(run.locked())
            run.require_usable(resume=False, force=self._force)  # another process may have got here first
        if not self._resuming:
            run.start(self._recipe, images)
            return History()
        if images.digest != self.origin.digest:
            raise self._other_images()
        if self._result:
            log.info("%s had already finished", run.path)
            run.drop_state()
            return self._result
        if not self._checkpoint:
            return History()
        (state, history), self._checkpoint = self._checkpoint, None
        if any(name in state and not state[name].equal(mark) for name, mark in pixel_mark.items()):
            raise self._other_images()
        try:
            learner.restore(state)
        except (KeyError, RuntimeError) as error:
            raise damaged_state(run.home / STATE) from error
        return history

    def _other_images(self) -> DgdeployError:
        return DgdeployError(
            f"{self._run.path} was started on other images",
            "Resume with the same data and domains, or choose another --out.",
        )


def shared_beginning(team: Team, learner: Learner, begun: History | TrainingResult) -> History | TrainingResult:
    """The leader's `begun`, with every learner put in the leader's state."""
    if team.size == 1:
        return begun
    if team.from_leader(b"finished" * isinstance(begun, TrainingResult)):
        return team.leaders(TrainingResult, begun)
    learner.restore(load(team.from_leader(save(learner.state()) if team.leads else b"")))
    return team.leaders(History, begun)
