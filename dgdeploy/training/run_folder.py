"""The files of a run. Each is written atomically, and the resumable state last."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from dgdeploy.data.run_images import RUN_IMAGES, RUN_MARKER, RunImages, read_run_images
from dgdeploy.errors import DgdeployError
from dgdeploy.files import require_writable_parent, write_bytes, write_text
from dgdeploy.manifest import FORMAT_VERSION, RUN_MANIFEST, RUN_WEIGHTS, Manifest, Record, parse_stored
from dgdeploy.runtime.checkpoint import settle_checkpoint, write_checkpoint
from dgdeploy.training.recipe import Recipe, load_recipe

RECIPE, METRICS, STATE, RESULT, LOCK = "recipe.toml", "metrics.jsonl", "state.safetensors", "result.json", ".lock"
METHOD, REPORT, BOARD = "method.safetensors", "training-report.html", "tensorboard"
SETTINGS_THAT_LEAVE_WEIGHTS_ALONE = {"cache_gb"}


class Validation(Record):
    """One line of the metrics log."""

    step: int
    seconds: float
    lr: float
    train_loss: float
    train_losses: list[float] = Field(default_factory=list)  # its means over equal parts of the same steps
    val_loss: float
    val_accuracy: float
    augmented_val_accuracy: float | None = None
    augmented_val_loss: float | None = None
    figures: dict[str, float] = Field(default_factory=dict)  # style weights, and the method's own losses

    @property
    def merit(self) -> tuple[bool, float, float]:
        """What the best checkpoint is chosen by. Augmented figures do not compare with plain ones, so they outrank."""
        if self.augmented_val_accuracy is None or self.augmented_val_loss is None:
            return False, self.val_accuracy, -self.val_loss
        return True, self.augmented_val_accuracy, -self.augmented_val_loss


class History(Record):
    """How far training has come."""

    format_version: int = FORMAT_VERSION
    step: int = 0
    seconds: float = 0
    losses: list[float] = Field(default_factory=list)  # since the last validation
    validations: list[Validation] = Field(default_factory=list)

    @property
    def best(self) -> Validation:
        return max(self.validations, key=lambda validation: validation.merit)

    @property
    def validations_since_best(self) -> int:
        return sum(validation.step > self.best.step for validation in self.validations)


class TrainingResult(Record):
    format_version: int = FORMAT_VERSION
    steps: int
    seconds: float
    best_step: int
    val_accuracy: float
    stopped_early: bool


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._replacement: tuple[Recipe, RunImages] | None = None  # a new run, until it has a model of its own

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

    def require_same_images(self, images: RunImages) -> None:
        if read_run_images(self.path).digest != images.digest:
            raise DgdeployError(
                f"{self.path} was started on other images",
                "Resume with the same data and domains, or choose another --out.",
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
            for draft in self.path.glob(".*.part.*"):  # left by a process that was killed
                draft.unlink()
            settle_checkpoint(self.path)
            yield
        finally:
            lock.release()

    def start(self, recipe: Recipe, images: RunImages) -> None:
        """An old run in the folder stays whole until the new one has a model to put in its place."""
        if (self.path / RUN_WEIGHTS).exists():
            self._replacement = recipe, images
        else:
            self._begin(recipe, images)

    def _begin(self, recipe: Recipe, images: RunImages) -> None:
        self._replacement = None
        for name in (RESULT, STATE, REPORT, METHOD, RUN_MANIFEST, RUN_WEIGHTS, METRICS, RECIPE):
            (self.path / name).unlink(missing_ok=True)
        write_text(self.path / RUN_IMAGES, images.to_json())
        write_text(self.path / RECIPE, recipe.to_toml())

    def save_best(self, weights: dict[str, Tensor], manifest: Manifest) -> None:
        if self._replacement:
            self._begin(*self._replacement)
        write_checkpoint(self.path, save(weights), manifest)

    def save_method(self, weights: dict[str, Tensor]) -> None:
        if weights:
            write_bytes(self.path / METHOD, save(weights))

    def method_weights(self) -> dict[str, Tensor]:
        """What the method's adversary had learned at the best checkpoint, if it has one."""
        try:
            return load_file(self.path / METHOD) if (self.path / METHOD).exists() else {}
        except SafetensorError as error:
            raise DgdeployError(f"{self.path / METHOD} is damaged", "Remove it: only the report uses it.") from error

    def save_state(self, state: dict[str, Tensor], history: History) -> None:
        if self._replacement:
            return
        write_text(self.path / METRICS, "".join(line.model_dump_json() + "\n" for line in history.validations))
        write_bytes(self.path / STATE, save(state, metadata={"history": history.model_dump_json()}))

    def load_state(self) -> tuple[dict[str, Tensor], History] | None:
        if not (self.path / STATE).exists():
            return None
        try:
            with safe_open(self.path / STATE, "pt") as file:
                history = parse_stored(History, (file.metadata() or {}).get("history", ""), self.path / STATE)
                return {name: file.get_tensor(name) for name in file.keys()}, history  # noqa: SIM118
        except SafetensorError as error:
            raise DgdeployError(f"{self.path / STATE} is damaged", "Start again with --force.") from error

    def validations(self) -> list[Validation]:
        """The metrics log, which is empty until the first validation."""
        file = self.path / METRICS
        lines = file.read_bytes().splitlines() if file.exists() else []
        return [parse_stored(Validation, line, file) for line in lines]

    def finish(self, result: TrainingResult) -> None:
        write_text(self.path / RESULT, result.model_dump_json(indent=2))
        (self.path / STATE).unlink()

    def result(self) -> TrainingResult | None:
        file = self.path / RESULT
        return parse_stored(TrainingResult, file.read_bytes(), file) if file.exists() else None
