"""One recipe, trained on one split with one seed, and scored on the held-out domains."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from dgdeploy.choices import Layout
from dgdeploy.data.datasets import read_dataset
from dgdeploy.errors import CheckFailedError, listing
from dgdeploy.evaluation.accuracy import evaluate
from dgdeploy.files import write_text
from dgdeploy.manifest import Record, parse_stored, read_stored_text
from dgdeploy.runtime import Classifier
from dgdeploy.training import NearChanceError, Recipe, TrainingResult, train
from dgdeploy.training.recipe import Share
from dgdeploy.training.storage.run_folder import LOCK, STATE, RunFolder
from dgdeploy.workflows.run_report import write_run_report
from dgdeploy.workflows.sweep.folder import RESULTS, SCORE, RecipeFolder
from dgdeploy.workflows.sweep.splits import DomainSplit

log = logging.getLogger(__name__)


class DomainScore(Record):
    accuracy: Share
    count: int
    left_out: int = 0  # images that are unreadable, copies of a source's, or of a class that the sources lack


class Score(Record):
    format_version: int = 2
    val_accuracy: Share
    domains: dict[str, DomainScore]


@dataclass(frozen=True)
class Cell:
    """All that another process needs to run it."""

    data: Path
    layout: Layout | None
    folder: RecipeFolder
    recipe: Recipe
    split: DomainSplit

    @property
    def run(self) -> Path:
        return self.folder.run(self.split, self.recipe.seed)

    @property
    def name(self) -> str:
        return "/".join(self.run.parts[-3:])

    @property
    def checked(self) -> bool:
        return self.folder.is_checked(self.split, self.recipe.seed)


def run_cell(cell: Cell, device: str = "auto") -> Score:
    """Do whatever the cell still lacks. It is safe to call again, and from several processes at once."""
    lock = run_lock(cell.run)
    if is_busy(cell.run):
        log.info("Waiting for the process that is running it")
    with lock:
        cell.folder.require_same_recipe(cell.recipe)  # --force may have replaced it since this cell was planned
        if score := whole_score(cell.run, cell.split):
            return score
        result = RunFolder(cell.run).result() or _train(cell, device)
        write_run_report(cell.run)
        earlier = read_score(cell.run)
        domains = earlier.domains if earlier else {}
        domains = domains | _score(cell, [name for name in cell.split.targets if name not in domains], device)
        score = Score(val_accuracy=result.val_accuracy, domains=domains)
        write_text(cell.run / SCORE, score.model_dump_json(indent=2))
        return score


def _train(cell: Cell, device: str) -> TrainingResult:
    begun = (cell.run / STATE).exists()
    try:
        return train(
            cell.data,
            cell.run,
            cell.recipe,
            sources=cell.split.sources,
            layout=cell.layout,
            device=device,
            resume=begun,
            force=not begun,
            checked=cell.checked,
        )
    except NearChanceError as error:  # a table without its bad runs would flatter the recipe
        log.warning("%s", error.cause)
        return error.result


def _score(cell: Cell, targets: list[str], device: str) -> dict[str, DomainScore]:
    with Classifier.load(cell.run, device=device) as classifier:
        # Unknown classes were refused, or allowed, when the cell was planned.
        result = evaluate(classifier, cell.data, domains=targets, layout=cell.layout, skip_unknown_classes=True)
    found = result.domains
    if seen := [name for name in targets if (found[name].seen if name in found else name in result.trained_on)]:
        raise CheckFailedError(
            f"The model has already seen {listing(seen)}, in its sources or its starting weights",
            "Leave that domain out, or remove its copies from the sources.",
        )
    if lacking := [name for name in targets if name not in found]:
        raise CheckFailedError(
            f"No image of {listing(lacking)} could be scored", "Check its images and classes, or leave it out."
        )
    sizes = Counter(s.domain for s in read_dataset(cell.data, cell.layout, domains=cell.split.sources).samples)
    return {
        name: DomainScore(
            accuracy=found[name].accuracy, count=found[name].count, left_out=sizes[name] - found[name].count
        )
        for name in targets
    }


def read_score(run: Path) -> Score | None:
    file = run / SCORE
    return parse_stored(Score, read_stored_text(file), file) if file.exists() else None


def whole_score(run: Path, split: DomainSplit) -> Score | None:
    score = read_score(run)
    return score if score and score.domains.keys() >= set(split.targets) else None


def discard(run: Path) -> None:
    """Make a run start again. The user's own files in it stay."""
    if run.exists():
        with RunFolder(run).locked():  # which also settles a write that was cut short, so that it cannot come back
            for name in RESULTS:
                (run / name).unlink(missing_ok=True)


def run_lock(run: Path) -> BaseFileLock:
    """Unlike the lock that `train` takes, it also covers scoring."""
    return FileLock(run / ".cell-lock")


def is_busy(run: Path) -> bool:
    """Whether another sweep has it, or `dgdeploy train`."""
    if not run.exists():
        return False
    try:
        with run_lock(run).acquire(blocking=False), FileLock(run / LOCK, blocking=False):
            return False
    except Timeout:
        return True
