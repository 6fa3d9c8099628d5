"""The files of a run. Each is written atomically, and the resumable state last."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from dgdeploy.data.run_images import RUN_IMAGES, RUN_MARKER, RunImages
from dgdeploy.errors import DgdeployError
from dgdeploy.files import require_writable_parent, write_bytes, write_text
from dgdeploy.manifest import (
    RUN_MANIFEST,
    RUN_STATE,
    RUN_WEIGHTS,
    Manifest,
    parse_stored,
    read_stored_text,
    stored_text,
)
from dgdeploy.runtime.stored.checkpoint import NEXT_MANIFEST, mark_finished, settle_checkpoint, write_checkpoint
from dgdeploy.training.recipe import Recipe, load_recipe
from dgdeploy.training.storage.records import History, TrainingResult, Validation
from dgdeploy.training.storage.replacement import CANDIDATE, replace_with_candidate, settle_replacement
from dgdeploy.training.storage.state_file import read_state, write_state

RECIPE, METRICS, STATE, RESULT, LOCK = "recipe.toml", "metrics.jsonl", RUN_STATE, "result.json", ".lock"
METHOD, REPORT, BOARD = "method.safetensors", "training-report.html", "tensorboard"
HEADER_KEY = "dgdeploy"  # of the manifest in the header of the weights
PROGRESS = (RESULT, STATE, REPORT, METHOD, METRICS)  # what a new run must not inherit
SETTINGS_OF_SPEED = {"cache_gb", "compile"}
SETTINGS_THAT_LEAVE_WEIGHTS_ALONE = SETTINGS_OF_SPEED | {"trust_labels", "allow_shared_groups"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.home = path  # where training writes: a subfolder, while it has no model to put in an old run's place

    @property
    def started(self) -> bool:
        return (self.path / RECIPE).exists() and (self.path / RUN_IMAGES).exists()

    def require_usable(self, *, resume: bool, force: bool) -> None:
        if resume and force:
            raise DgdeployError("Both --resume and --force were given", "Choose to carry on or to start again.")
        require_writable_parent(self.path / RECIPE)
        if self.started and not (resume or force):
            raise DgdeployError(
                f"The run {self.path} already exists", "Choose another --out, or pass --resume or --force."
            )
        ours = {RUN_IMAGES}  # all that a start which was cut short can have left
        if not self.started and any(file.name not in ours for file in self.path.glob("[!.]*")):
            raise DgdeployError(f"{self.path} already exists, and is not a run", "Choose a new or empty folder.")

    def require_same_recipe(self, recipe: Recipe) -> None:
        stored = load_recipe(self.path / RECIPE)
        for key, value in recipe:
            if getattr(stored, key) != value and key not in SETTINGS_THAT_LEAVE_WEIGHTS_ALONE:
                raise DgdeployError(
                    f"{self.path} was started with {key}={getattr(stored, key)}, not {value}",
                    f"Resume with --recipe {self.path / RECIPE}, or choose another --out.",
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / RUN_MARKER).touch()
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise DgdeployError(
                f"Another process is training {self.path}", "Wait for it, or choose another --out."
            ) from None
        try:
            self._tidy()
            yield
        finally:
            if not (self.path / CANDIDATE / STATE).exists():
                shutil.rmtree(self.path / CANDIDATE, ignore_errors=True)
            lock.release()

    def _tidy(self) -> None:
        """Deal with what a killed process left. Other drafts, such as an export's, may still be being written."""
        written = RUN_IMAGES, RECIPE, RUN_MANIFEST, NEXT_MANIFEST, RUN_WEIGHTS, METHOD, METRICS, STATE, RESULT
        for name in map(Path, written):
            for folder in (self.path, self.path / CANDIDATE):
                for draft in folder.glob(f".{name.stem}.*.part{name.suffix}*"):
                    draft.unlink()
        settle_replacement(self.path, PROGRESS)
        settle_checkpoint(self.path)

    def start(self, recipe: Recipe, images: RunImages) -> None:
        """An old run in the folder stays whole until the new one has a model to put in its place."""
        candidate = self.path / CANDIDATE
        if candidate.exists():
            (candidate / RECIPE).unlink(missing_ok=True)  # first, so that half of one is never resumed
            shutil.rmtree(candidate)
        if (self.path / RUN_WEIGHTS).exists() or (self.path / STATE).exists():
            self.home = candidate
        for name in (*PROGRESS, RUN_MANIFEST):
            (self.home / name).unlink(missing_ok=True)
        write_text(self.home / RUN_IMAGES, images.to_json())
        write_text(self.home / RECIPE, recipe.to_toml())

    def reopen(self, recipe: Recipe) -> None:
        """Go on with the run that has these settings: one that was to replace the old run, or else that."""
        candidate = RunFolder(self.path / CANDIDATE)
        if candidate.started:
            with suppress(DgdeployError):
                candidate.require_same_recipe(recipe)
                self.home = candidate.path
                return
        self.require_same_recipe(recipe)

    def save_best(self, weights: dict[str, Tensor], manifest: Manifest, method: dict[str, Tensor]) -> None:
        """The weights say what they have seen, since they may be copied without the run to start another."""
        assert manifest.classifier
        unfitted = manifest.classifier.model_copy(update={"temperature": None, "feature_statistics": None})
        header = {HEADER_KEY: stored_text(manifest.model_copy(update={"classifier": unfitted}), self.home)}
        write_checkpoint(self.home, save(weights, header), manifest)
        if method:
            write_bytes(self.home / METHOD, save(method))

    def method_weights(self) -> dict[str, Tensor]:
        """What the method's adversary had learned at the best checkpoint, if it has one."""
        try:
            return load_file(self.path / METHOD) if (self.path / METHOD).exists() else {}
        except SafetensorError as error:
            raise DgdeployError(f"{self.path / METHOD} is damaged", "Remove it: only the report uses it.") from error

    def save_state(self, state: dict[str, Tensor], history: History) -> None:
        write_text(self.home / METRICS, "".join(line.model_dump_json() + "\n" for line in history.validations))
        write_state(self.home / STATE, state, history)
        if history.validations:
            self.replace_old_run()

    def replace_old_run(self) -> None:
        if self.home != self.path:
            replace_with_candidate(self.path, PROGRESS)
            self.home = self.path

    def load_state(self) -> tuple[dict[str, Tensor], History] | None:
        return read_state(self.home / STATE) if (self.home / STATE).exists() else None

    def validations(self) -> list[Validation]:
        """The metrics log, which is empty until the first validation."""
        file = self.path / METRICS
        lines = file.read_bytes().splitlines() if file.exists() else []
        return [parse_stored(Validation, line, file) for line in lines]

    def finish(self, result: TrainingResult) -> None:
        self.replace_old_run()
        mark_finished(self.path)
        write_text(self.path / RESULT, result.model_dump_json(indent=2))
        self.drop_state()

    def drop_state(self) -> None:
        (self.path / STATE).unlink(missing_ok=True)

    def result(self) -> TrainingResult | None:
        file = self.home / RESULT
        return parse_stored(TrainingResult, read_stored_text(file), file) if file.exists() else None
