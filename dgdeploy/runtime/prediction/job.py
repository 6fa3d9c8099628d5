"""One `predict` command: from its inputs to a stream, or to a file in a way that can be resumed."""

import csv
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice, tee, zip_longest
from pathlib import Path
from typing import Any, Protocol, TextIO, TypeVar

from dgdeploy.data.discovery import expand, require_in_reach
from dgdeploy.errors import DgdeployError
from dgdeploy.files import stamp
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.progress import progress
from dgdeploy.runtime.prediction import finished, rows
from dgdeploy.runtime.prediction.journal import Job, Stamped, journal_path, open_journal
from dgdeploy.runtime.results import Prediction, require_top_k
from dgdeploy.runtime.shift import ShiftCheck
from dgdeploy.tables import printable

log = logging.getLogger(__name__)

ROWS_CHECKED_AGAIN = 32
ROUNDING = 1e-6  # of a stored confidence

Writer = Callable[[Iterable[Prediction], TextIO, int], None]
Item = TypeVar("Item")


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
        self._classifier, self._job, self._batch_size = classifier, job, batch_size
        self._inputs = inputs
        self._paths = self._found()
        self._never_there = {Path(name) for name in inputs if not os.path.lexists(name)}
        self.tally: Counter[str] = Counter()
        self.shift = classifier.shift_check()
        require_top_k(job.top_k, classifier.info.classes)  # before anything is written

    def to_stream(self, stream: TextIO, write: Writer) -> None:
        predictions = self._predicted(self._paths)
        predictions = self._counted(_with_progress("Predicting", predictions, shown=not stream.isatty()))
        write(map(_spelled_out, predictions) if stream.isatty() else predictions, stream, self._job.top_k)
        stream.flush()  # a full disk or a closed pipe shows now, before the job is called done

    def to_file(self, out: Path, *, resume: bool, force: bool = False) -> None:
        if resume and out.exists() and not journal_path(out).exists():
            self._check_finished(out)
            if self.tally["failed"]:
                with open_journal(out):  # keeps a second writer out
                    self._try_failures_again(out)
            return
        with open_journal(out) as journal:
            done, failed = 0, {}
            if resume:
                classes = self._classifier.info.classes
                done = journal.resume(self._job, self._paths, self.shift, classes, partial(self._makes_again, out))
                failed = journal.failures()  # perhaps only because their share was away
                log.info("Resuming %s after %d input(s)", out, done)
            else:
                rows.require_output(out, force=force)  # another command may have finished it since
                journal.start(self._job, force=force)
            made = _with_progress("Predicting", self._stamped(chain(failed.values(), self._paths)), done - len(failed))
            journal.record(zip(chain(failed, count(done + 1)), made, strict=False), self.shift)
            rows.write_file(self._counted(journal.predictions()), out, self._job.top_k)
            finished.note_stamps(out, self._job, journal.stamps())

    def _found(self) -> Iterator[Path]:
        return chain.from_iterable([expand(name) for name in self._inputs])

    def _predicted(self, paths: Iterable[Path]) -> Iterator[Prediction]:
        job = self._job
        for prediction in self._classifier.predict_files(
            paths, top_k=job.top_k, batch_size=self._batch_size, min_confidence=job.min_confidence, shift=self.shift
        ):
            if prediction.error and (path := Path(str(prediction.path))) not in self._never_there:
                require_in_reach(path)
            yield prediction

    def _stamped(self, paths: Iterable[Path]) -> Iterator[Stamped]:
        """A file is stamped before it is read, so that one replaced meanwhile is not taken for done."""
        stamps: deque[str] = deque()

        def noted(path: Path) -> Path:
            stamps.append(stamp(path))
            return path

        return ((stamps.popleft(), prediction) for prediction in self._predicted(map(noted, paths)))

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

    def _try_failures_again(self, out: Path) -> None:
        stored = enumerate(zip(self._found(), rows.read_file(out), strict=True))
        failed = {number: path for number, (path, row) in stored if row["error"]}
        again = zip(failed, _with_progress("Predicting", self._predicted(failed.values())), strict=True)
        if read := {number: prediction for number, prediction in again if not prediction.error}:
            log.info("%d image(s) that had an error can now be read", len(read))
            self.tally.clear()
            earlier = (rows.prediction_in(row) for row in rows.read_file(out))
            merged = (read.get(number, prediction) for number, prediction in enumerate(earlier))
            rows.write_file(self._counted(merged), out, self._job.top_k)

    def _wrote(self, out: Path) -> bool:
        for path, row in zip_longest(self._paths, rows.read_file(out)):
            expected = rows.stored_row(Prediction(str(path)), out, self._job.top_k)
            if path is None or list(row) != list(expected) or row["path"] != expected["path"]:
                return False
            self.tally[_outcome(row["label"], row["error"])] += 1
            if not row["error"] and not self._is_on_its_side(row):
                return False
        if finished.has_stamps(out, self._job, (stamp(path) for path, _ in self._labelled(out))):
            return self._fits_this_model(self._labelled(out), out)
        log.info("The images may have changed since %s was written, so each is checked against its row", out)
        gaps = list(_with_progress("Checking", self._gaps(self._labelled(out), out)))
        return finished.are_from_one_model(gaps) and max(gaps, default=0) < finished.SIGN_TIE

    def _labelled(self, out: Path) -> Iterator[tuple[Path, rows.Row]]:
        return ((path, row) for path, row in zip(self._found(), rows.read_file(out), strict=True) if not row["error"])

    def _makes_again(self, out: Path, saved: Iterable[Prediction]) -> bool:
        stored = ((Path(str(row.path)), rows.stored_row(row, out, self._job.top_k)) for row in saved if not row.error)
        return self._fits_this_model(stored, out)

    def _fits_this_model(self, stored: Iterable[tuple[Path, rows.Row]], out: Path) -> bool:
        return finished.are_from_one_model(list(self._gaps(islice(stored, ROWS_CHECKED_AGAIN), out)))

    def _gaps(self, stored: Iterable[tuple[Path, rows.Row]], out: Path) -> Iterator[float]:
        ahead, behind = tee(stored)
        again = self._classifier.predict_files((path for path, _ in ahead), batch_size=self._batch_size)
        for now, (_, then) in zip(again, behind, strict=True):
            yield finished.gap(rows.stored_row(now, out, 1), then)

    def _is_on_its_side(self, row: dict[str, Any]) -> bool:
        above = float(row["confidence"]) - self._job.min_confidence
        return above > -ROUNDING if row["label"] else above < ROUNDING


def _with_progress(title: str, items: Iterable[Item], done: int = 0, *, shown: bool = True) -> Iterator[Item]:
    with progress(title, done=done, shown=shown) as advance:
        for item in items:
            advance(1)
            yield item


def _spelled_out(row: Prediction) -> Prediction:
    top = tuple((printable(label), confidence) for label, confidence in row.top)
    return replace(row, path=printable(row.path), top=top, error=row.error and printable(row.error))


def _outcome(label: str | None, error: str | None) -> str:
    return "failed" if error else "labelled" if label else "doubtful"
