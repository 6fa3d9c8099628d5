"""One `predict` command: from its inputs to a stream, or to a file in a way that can be resumed."""

import csv
import logging
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Protocol, TextIO

from dgdeploy.data.discovery import expand, is_file
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.progress import progress
from dgdeploy.runtime.prediction import rows
from dgdeploy.runtime.prediction.journal import Job, journal_path, open_journal
from dgdeploy.runtime.results import Prediction
from dgdeploy.runtime.shift import ShiftCheck
from dgdeploy.tables import printable

log = logging.getLogger(__name__)

ROWS_CHECKED_AGAIN = 32
SAME_CONFIDENCE = 1e-4
ROUNDING = 1e-6  # of a stored confidence

Writer = Callable[[Iterable[Prediction], TextIO, int], None]


class Predictor(Protocol):
    """A `Classifier`, here or on a cluster."""

    info: ClassifierInfo

    def shift_check(self) -> ShiftCheck | None: ...

    def predict_files(
        self,
        sources: Iterable[Path],
        *,
        top_k: int = ...,
        batch_size: int | None = ...,
        min_confidence: float = ...,
        shift: ShiftCheck | None = ...,
    ) -> Iterator[Prediction]: ...


class PredictionJob:
    """Runs once. `tally` then counts the rows that are `labelled`, `doubtful` and `failed`."""

    def __init__(self, classifier: Predictor, inputs: Sequence[str], job: Job, batch_size: int | None) -> None:
        self._classifier, self._job = classifier, job
        self._paths = chain.from_iterable([expand(name) for name in inputs])
        self.tally: Counter[str] = Counter()
        self.shift = classifier.shift_check()
        # Made now, so that a bad request is refused before anything is written. It reads no path until it is read.
        self._predictions = classifier.predict_files(
            self._paths, top_k=job.top_k, batch_size=batch_size, min_confidence=job.min_confidence, shift=self.shift
        )

    def to_stream(self, stream: TextIO, write: Writer) -> None:
        predictions = self._counted(self._with_progress(shown=not stream.isatty()))
        write(map(_spelled_out, predictions) if stream.isatty() else predictions, stream, self._job.top_k)
        stream.flush()  # a full disk or a closed pipe shows now, before the job is called done

    def to_file(self, out: Path, *, resume: bool, force: bool = False) -> None:
        if resume and out.exists() and not journal_path(out).exists():
            self._check_finished(out)
            return
        with open_journal(out) as journal:
            done = 0
            if resume:
                done = journal.resume(self._job, self._paths, self.shift, self._classifier.info.classes)
                log.info("Resuming %s after %d input(s)", out, done)
            else:
                rows.require_output(out, force=force)  # another command may have finished it since
                journal.start(self._job)
            journal.record(self._with_progress(done), self.shift)
            rows.write_file(self._counted(journal.predictions()), out, self._job.top_k)

    def _with_progress(self, done: int = 0, *, shown: bool = True) -> Iterator[Prediction]:
        with progress("Predicting", done=done, shown=shown) as advance:
            for prediction in self._predictions:
                advance(1)
                yield prediction

    def _counted(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            self.tally[_outcome(prediction.label, prediction.error)] += 1
            yield prediction

    def _check_finished(self, out: Path) -> None:
        """A finished file has no journal to say what made it, so its rows are held against this request."""
        try:
            is_ours = self._wrote(out)
        except (ValueError, TypeError, RecursionError, csv.Error):
            is_ours = False
        if not is_ours:
            raise DgdeployError(
                f"{out} already exists, and is not from this model, these settings and these inputs",
                "Choose another --out, or pass --force instead of --resume to replace it.",
            )
        self.shift = None
        log.info("%s had already been finished", out)

    def _wrote(self, out: Path) -> bool:
        sample: list[tuple[Path, dict[str, Any]]] = []
        written = out.stat().st_mtime
        for path, row in zip_longest(self._paths, rows.read_file(out)):
            expected = rows.stored_row(Prediction(str(path)), out, self._job.top_k)
            if path is None or list(row) != list(expected) or row["path"] != expected["path"]:
                return False
            if is_file(path) and written < path.stat().st_mtime <= time.time():  # a camera's clock may be ahead
                return False
            self.tally[_outcome(row["label"], row["error"])] += 1
            if not row["error"] and not self._is_on_its_side(row):
                return False
            if not row["error"] and len(sample) < ROWS_CHECKED_AGAIN:
                sample.append((path, row))
        again = self._classifier.predict_files(path for path, _ in sample)
        redone = (rows.stored_row(prediction, out, 1) for prediction in again)
        gaps = [_gap(now, then) for now, (_, then) in zip(redone, sample, strict=True)]
        return not gaps or statistics.median(gaps) < SAME_CONFIDENCE  # the median lets a sign tie through

    def _is_on_its_side(self, row: dict[str, Any]) -> bool:
        above = float(row["confidence"]) - self._job.min_confidence
        return above > -ROUNDING if row["label"] else above < ROUNDING


def _gap(now: rows.Row, then: dict[str, Any]) -> float:
    """Labels count too, since two models that are both sure have the same confidences."""
    if then["label"] and then["label"] != now["label"]:
        return 1
    return abs(float(now["confidence"] or 0) - float(then["confidence"]))


def _spelled_out(row: Prediction) -> Prediction:
    top = tuple((printable(label), confidence) for label, confidence in row.top)
    return replace(row, path=printable(row.path), top=top, error=row.error and printable(row.error))


def _outcome(label: str | None, error: str | None) -> str:
    return "failed" if error else "labelled" if label else "doubtful"
