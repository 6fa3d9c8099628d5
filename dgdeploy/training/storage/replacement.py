"""Putting a new run in an old one's place, so that the folder holds a whole model at every moment.

The new run trains in a hidden subfolder until it has a model. Renaming that subfolder decides the matter. Its files
then move up, and if that is cut short, the next process to hold the run moves the rest.
"""

from collections.abc import Iterable
from pathlib import Path

from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS
from dgdeploy.runtime.stored.checkpoint import NEXT_MANIFEST, settle_checkpoint

CANDIDATE, SUCCESSOR = ".candidate", ".successor"


def replace_with_candidate(run: Path, outdated: Iterable[str]) -> None:
    settle_checkpoint(run / CANDIDATE)
    (run / CANDIDATE).rename(run / SUCCESSOR)
    settle_replacement(run, outdated)


def settle_replacement(run: Path, outdated: Iterable[str]) -> None:
    """`outdated` names the old run's files that the new one may not have its own of."""
    successor = run / SUCCESSOR
    if not successor.exists():
        return
    if (successor / RUN_MANIFEST).exists():  # nothing has moved yet
        for name in outdated:
            (run / name).unlink(missing_ok=True)
        (successor / RUN_MANIFEST).replace(run / NEXT_MANIFEST)
    if (successor / RUN_WEIGHTS).exists():
        (successor / RUN_WEIGHTS).replace(run / RUN_WEIGHTS)
    settle_checkpoint(run)
    for file in sorted(successor.iterdir()):
        file.replace(run / file.name)
    successor.rmdir()
