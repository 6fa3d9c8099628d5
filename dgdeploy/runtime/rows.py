"""Finding out whether a model treats each row of a batch on its own, before batches are joined or split."""

from typing import TYPE_CHECKING

import numpy as np

from dgdeploy.manifest import Manifest
from dgdeploy.runtime.feeds import has_batch, rows_of
from dgdeploy.runtime.probe import probe_feeds

if TYPE_CHECKING:
    from dgdeploy.runtime.session import Session

TRIAL_ROWS = 3
MOST_ROUNDING = 0.2  # relative; another batch size takes other kernels, and INT8 magnifies what they round


def has_independent_rows(manifest: Manifest | None) -> bool:
    """Whether that is known without a trial, as it is for the networks that dgdeploy builds."""
    return bool(manifest and manifest.classifier and manifest.classifier.architecture)


def row_mixing(session: "Session") -> str | None:
    """How a trial found the rows of a batch to affect one another, or None if it did not."""
    if has_independent_rows(session.manifest):
        return None
    export, inputs = session.manifest and session.manifest.export, session.inputs
    size = session.nearest_batch(min(TRIAL_ROWS, session.backend.max_batch or TRIAL_ROWS))
    ranges = export.probe.ranges if export and export.probe else {spec.name: _range(spec.dtype) for spec in inputs}
    feeds, changed, strangers = (probe_feeds(inputs, ranges, seed, batch=size) for seed in (0, 0, 1))
    for spec in filter(has_batch, inputs):
        changed[spec.name][1::2] = strangers[spec.name][1::2]
    kept = slice(
        None, 0 if size > session.nearest_batch(1) else None, -1
    )  # in other places, and fewer if the model takes fewer
    first, among_strangers, elsewhere = map(session.run, (feeds, changed, rows_of(feeds, inputs, kept)))
    for name, rows in first.items():
        if (rows.shape[:1], among_strangers[name].shape) != ((size,), rows.shape):
            return f"the output {name!r} is not one row per input row"
        if not np.array_equal(rows[::2], among_strangers[name][::2], equal_nan=rows.dtype.kind == "f"):
            return f"one row of {name!r} depends on the other rows of the batch"
        if not _are_near(rows[kept], elsewhere[name]):
            return f"one row of {name!r} depends on its place in the batch, or on the batch's size"
    return None


def _range(dtype: str) -> tuple[float, float]:
    return (0, 255) if dtype == "uint8" else (0, 1)


def _are_near(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    first, second = (np.nan_to_num(array, posinf=0, neginf=0).astype(np.float64) for array in (first, second))
    return bool(np.linalg.norm(first - second) <= MOST_ROUNDING * np.linalg.norm(first))
