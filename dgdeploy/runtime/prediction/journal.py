"""The predictions that a job has made so far, kept beside its output until that is whole.

It is an SQLite file, whose transactions survive a kill or a full disk and whose lock keeps a second writer out.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from dgdeploy import __version__
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.files import digest, stamp
from dgdeploy.manifest import Record, parse_stored
from dgdeploy.runtime.artifact import Artifact
from dgdeploy.runtime.results import Prediction, require_confidence
from dgdeploy.runtime.shift import ShiftCheck

SECONDS_BETWEEN_SAVES = 0.5
START_AGAIN = "Repeat the first command with --resume, or pass --force instead to start again."

Stamped = tuple[str, Prediction]  # with its file's stamp from before it was read


class Job(Record):
    """All that decides the rows. The backend, the device, the decoder and the batch size do not."""

    format_version: int = 3
    model: str  # its fingerprint
    inputs: str  # a digest of them, as they were typed
    top_k: int
    min_confidence: float
    half: bool
    bit_depth: int | None
    release: str | None  # of dgdeploy, since each may give the same model another fingerprint; None if unknown

    @classmethod
    def of(
        cls,
        model: Artifact,
        inputs: Sequence[str],
        *,
        top_k: int,
        min_confidence: float,
        half: bool,
        bit_depth: int | None,
    ) -> "Job":
        require_confidence(min_confidence)
        typed = digest(ascii([str(Path(name)) for name in inputs]).encode())
        return cls(
            model=model.fingerprint,
            inputs=typed,
            top_k=top_k,
            min_confidence=min_confidence,
            half=half,
            bit_depth=bit_depth,
            release=__version__,
        )

    def difference_from(self, other: "Job") -> str | None:
        """As the command line spells it."""
        words = {
            "model": "another model",
            "inputs": "other inputs",
            "top_k": f"--top-k {self.top_k}",
            "min_confidence": f"--min-confidence {self.min_confidence}",
            "half": "--half" if self.half else "no --half",
            "bit_depth": f"--bit-depth {self.bit_depth}" if self.bit_depth else "no --bit-depth",
        }
        return next((text for name, text in words.items() if getattr(self, name) != getattr(other, name)), None)


def journal_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.progress")


@contextmanager
def open_journal(out: Path) -> Iterator["Journal"]:
    """Hold the journal of `out`. It is removed if the block succeeds, or is refused before a job is in it."""
    path, spent = journal_path(out), False
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            journal = Journal(database, out)
            try:
                yield journal
                spent = True
            except DgdeployError:
                spent = journal.is_blank()
                raise
    except sqlite3.DatabaseError as error:
        raise _explained(error, out) from error
    finally:
        if spent:
            for file in (path.with_name(f"{path.name}-journal"), path):  # SQLite can leave a killed process's own
                file.unlink(missing_ok=True)


class Journal:
    def __init__(self, database: sqlite3.Connection, out: Path) -> None:
        self._database, self._out = database, out
        with self._reading():
            database.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS job (settings TEXT, shift TEXT);
                CREATE TABLE IF NOT EXISTS done (stamp TEXT, prediction TEXT);
                COMMIT;
            """)

    def is_blank(self) -> bool:
        return not self._database.execute("SELECT 1 FROM job UNION ALL SELECT 1 FROM done").fetchone()

    def start(self, job: Job, *, force: bool) -> None:
        (saved,) = self._database.execute("SELECT count(*) FROM done").fetchone()
        if saved and not force:
            raise DgdeployError(
                f"{self._out} was cut short, and {saved:,} of its rows are saved",
                "Pass --resume to carry on, or --force to start again.",
            )
        with self._database:
            self._database.execute("DELETE FROM done")
            self._database.execute("DELETE FROM job")
            self._database.execute("INSERT INTO job VALUES (?, NULL)", [job.model_dump_json()])

    def resume(
        self,
        job: Job,
        paths: Iterator[Path],
        shift: ShiftCheck | None,
        classes: Sequence[str],
        makes_again: Callable[[Iterable[Prediction]], bool],
    ) -> int:
        """Take the inputs that are done from `paths`, and return how many they are."""
        stored = self._database.execute("SELECT settings, shift FROM job").fetchone()
        if stored is None:
            self.start(job, force=True)
            return 0
        with self._reading():
            started = parse_stored(Job, stored[0], journal_path(self._out))
            if started.release != job.release and started.model != job.model and makes_again(self.predictions()):
                started = started.model_copy(update={"model": job.model})
        if was := started.difference_from(job):
            raise DgdeployError(f"{self._out} was started with {was}", START_AGAIN)
        count, known = 0, set(classes)
        for stamped, done in self._rows():
            with self._reading():
                _require_sound(done, job, known)
            path = str(next(paths, None))
            if path != done.path or (done.error is None and stamp(Path(path)) != stamped):  # failures are tried again
                cause = f"The inputs have changed since {self._out} was started, at {done.path}"
                raise DgdeployError(cause, "Put them back as they were, or pass --force instead to start again.")
            count += 1
        if shift and count:
            with self._reading():
                shift.restore(json.loads(stored[1]))
        return count

    def failures(self) -> dict[int, Path]:
        """The inputs that got an error, by the number of their row."""
        return {number: Path(str(row.path)) for number, (_, row) in enumerate(self._rows(), 1) if row.error}

    def record(self, rows: Iterable[tuple[int, Stamped]], shift: ShiftCheck | None) -> None:
        """`shift` must count each image as its prediction is made, so that the two are saved in step."""
        saved = time.monotonic()
        try:
            for number, (stamped, row) in rows:
                fields = json.dumps([row.path, row.top, row.error, row.doubtful])
                self._database.execute(
                    "REPLACE INTO done (rowid, stamp, prediction) VALUES (?, ?, ?)", [number, stamped, fields]
                )
                if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                    self._save(shift)
                    saved = time.monotonic()
        except DgdeployError:  # such as a lost folder, which comes between two rows
            self._save(shift)
            raise
        self._save(shift)

    def predictions(self) -> Iterator[Prediction]:
        return (prediction for _, prediction in self._rows())

    def stamps(self) -> Iterator[str]:
        """Of the images that were read."""
        return (stamped for stamped, row in self._rows() if not row.error)

    def _rows(self) -> Iterator[Stamped]:
        with self._reading():
            for stamped, fields in self._database.execute("SELECT stamp, prediction FROM done ORDER BY rowid"):
                path, top, error, doubtful = json.loads(fields)
                yield stamped, Prediction(path, tuple(map(tuple, top)), error, doubtful)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """SQLite notices damage to its own structure, and none to the values in it."""
        try:
            yield
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise sqlite3.DatabaseError(first_line(error)) from error

    def _save(self, shift: ShiftCheck | None) -> None:
        self._database.execute("UPDATE job SET shift = ?", [json.dumps(shift.state()) if shift else None])
        self._database.commit()


def _require_sound(row: Prediction, job: Job, classes: set[str]) -> None:
    ranked = all(label in classes and 0 <= confidence <= 1 for label, confidence in row.top)
    whole = len(row.top) == job.top_k if row.error is None else isinstance(row.error, str) and not row.top
    if not (ranked and whole and row.doubtful == (bool(row.top) and row.top[0][1] < job.min_confidence)):
        raise ValueError(f"the row of {row.path} is not one that this job makes")


def _explained(error: sqlite3.DatabaseError, out: Path) -> DgdeployError:
    # Python 3.10 gives no error code.
    if str(error).startswith("database is locked"):
        return DgdeployError(f"Another process is writing {out}", "Wait for it, or choose another --out.")
    if str(error).startswith(("database or disk is full", "disk I/O", "unable to open", "attempt to write")):
        return DgdeployError(
            f"Cannot write {journal_path(out)} ({error})", "Check the free space, and carry on with --resume."
        )
    return DgdeployError(f"{journal_path(out)} is damaged ({first_line(error)})", "Remove it, and start again.")
