"""Telling whether rows that are already there are the ones that this job would make."""

import os
import statistics
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dgdeploy.files import digest
from dgdeploy.runtime.prediction.journal import Job
from dgdeploy.runtime.prediction.rows import Row

SAME_CONFIDENCE = 1e-4
SIGN_TIE = 0.01  # what another backend may change in a rare row
STAMPS_ATTRIBUTE = "user.dgdeploy.inputs"


def note_stamps(out: Path, job: Job, stamps: Iterable[str]) -> None:
    """In an extended attribute, which spares a later `--resume` from predicting every image again."""
    with suppress(OSError, AttributeError):  # only Linux has them, and not on every file system
        os.setxattr(out, STAMPS_ATTRIBUTE, _digest(job, stamps))


def has_stamps(out: Path, job: Job, stamps: Iterable[str]) -> bool:
    with suppress(OSError, AttributeError):
        return os.getxattr(out, STAMPS_ATTRIBUTE) == _digest(job, stamps)
    return False


def _digest(job: Job, stamps: Iterable[str]) -> bytes:
    chained = job.model_dump_json()
    for stamp in stamps:
        chained = digest(f"{chained} {stamp}".encode())
    return chained.encode()


def gap(now: Row, then: Row) -> float:
    """Labels count too, since two models that are both sure have the same confidences."""
    if bool(now["error"]) != bool(then["error"]) or (then["label"] and then["label"] != now["label"]):
        return 1
    return abs(float(now["confidence"] or 0) - float(then["confidence"] or 0))


def are_from_one_model(gaps: list[float]) -> bool:
    return not gaps or statistics.median(gaps) < SAME_CONFIDENCE  # the median lets a sign tie through
