"""How many rows Triton may give a model at once, and whether it may join the requests of several clients."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from dgdeploy.errors import CheckFailedError, DgdeployError, listing
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact
from dgdeploy.runtime.build import DEFAULT_MAX_BATCH, require_exported_batch
from dgdeploy.runtime.feeds import has_batch
from dgdeploy.runtime.rows import has_independent_rows, row_mixing
from dgdeploy.runtime.session import Session

log = logging.getLogger(__name__)


class Batching(NamedTuple):
    most: int  # Triton's `max_batch_size`: it refuses a larger request, unless this is 0
    joins: bool


def batching_for(artifact: Artifact, tensors: Sequence[TensorSpec], asked: int | None) -> Batching:
    path, export = artifact.path, artifact.manifest.export if artifact.manifest else None
    profile = artifact.engine.batch if artifact.engine else None
    require_exported_batch(path, export, "--max-batch", asked)
    if asked and profile and asked > profile.max:
        raise DgdeployError(
            f"{path} takes batches of up to {profile.max}", "Lower --max-batch, or rebuild it with a larger one."
        )
    least, greatest = (export.min_batch, export.max_batch) if export else (1, None)
    unbatched = [repr(spec.name) for spec in tensors if not has_batch(spec)]
    # An engine refuses a batch outside its profile. For an ONNX file, only the configuration can.
    needs_limit = not artifact.engine and any(map(has_batch, tensors)) and (least, greatest) != (1, None)
    if needs_limit and (least > 1 or unbatched):
        raise DgdeployError(
            f"{path} is wrong for some batch sizes, and Triton cannot be made to refuse them",
            "Pass an engine from `dgdeploy build`, which refuses them itself, or export a fixed batch.",
        )

    if asked != 0:
        if unbatched:
            obstacle: str | None = f"the first axis of {listing(unbatched)} is not a dynamic batch"
        elif least > 1:
            obstacle = f"it takes no batch under {least}"
        else:
            obstacle = _trial(artifact, vouched_for=bool(asked))
        if not obstacle:
            default = profile.max if profile else min(DEFAULT_MAX_BATCH, greatest or DEFAULT_MAX_BATCH)
            return Batching(asked or default, joins=True)
        if asked:
            raise DgdeployError(f"Triton cannot join requests to {path}: {obstacle}", "Leave out --max-batch.")
        log.warning("Dynamic batching is off, since %s", obstacle)
    return Batching(min(greatest or 0, 2**31 - 1) if needs_limit else 0, joins=False)


def _trial(artifact: Artifact, *, vouched_for: bool) -> str | None:
    """Triton stacks the rows of several clients, so a model that mixes rows would mix their answers."""
    if has_independent_rows(artifact.manifest):
        return None
    try:
        with Session.of(artifact, "auto", "auto" if artifact.engine else "cpu") as session:
            return row_mixing(session)
    except CheckFailedError:
        raise
    except DgdeployError as error:
        if not artifact.engine:
            return f"it could not be tried on a batch ({error.cause})"
        if vouched_for:
            return None
        return f"it could not be tried on a batch ({error.cause}). If its rows are independent, pass --max-batch"
