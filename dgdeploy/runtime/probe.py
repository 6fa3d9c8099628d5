"""A quick check, carried in an export, that an engine computes what the graph did."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dgdeploy.choices import Precision
from dgdeploy.data.patterns import pattern
from dgdeploy.errors import CheckFailedError
from dgdeploy.manifest import Probe, TensorSpec

if TYPE_CHECKING:
    from dgdeploy.runtime.session import Session

Ranges = Mapping[str, tuple[float, float]]

# Stored probes depend on these two: changing one needs a new format version.
BATCH = 2
VALUES_PER_OUTPUT = 256

CANDIDATE_SEEDS = 12
KEPT_SEEDS = 5
TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 2e-2, "int8": 0.2}  # RMS error over the output's RMS
# On the runtime that recorded the probe. FP16 was recorded with a GPU's rounding, which a CPU leaves out.
STRICT_TOLERANCE: dict[Precision, float] = {"fp32": 1e-4, "fp16": 5e-3, "int8": 1e-4}


def make_probe(session: "Session", ranges: Ranges, precision: Precision) -> Probe | None:
    """Record outputs for the seeds whose rows differ most. None if the model is undefined on generated inputs."""
    batch = session.nearest_batch(BATCH)
    outputs = {seed: session.run(probe_feeds(session.inputs, ranges, seed, batch)) for seed in range(CANDIDATE_SEEDS)}
    usable = [seed for seed in outputs if all(np.isfinite(array).all() for array in outputs[seed].values())]
    seeds = sorted(usable, key=lambda seed: -sum(map(_row_contrast, outputs[seed].values())))[:KEPT_SEEDS]
    if not seeds:
        return None
    samples = {name: [_sample(outputs[seed][name]).tolist() for seed in seeds] for name in outputs[0]}
    tolerances = {name: TOLERANCE[precision] * _rms(np.array(rows)) for name, rows in samples.items()}
    return Probe(seeds=seeds, ranges=dict(ranges), outputs=samples, tolerances=tolerances)


def check_probe(session: "Session", *, strict: bool = False) -> None:
    """`strict` is for ONNX Runtime on a CPU, where the same arithmetic must give the same values."""
    export = session.manifest.export if session.manifest else None
    if export is None or (probe := export.probe) is None:
        return
    # Before inputs are generated, since a damaged shape can ask for any amount of memory.
    if len(session.inputs) != len(export.inputs) or not all(map(_fits, session.inputs, export.inputs)):
        raise CheckFailedError(
            f"{session.path or 'The model'} fails its probe: its inputs are not those that its manifest describes",
            "Copy or export it again.",
        )
    batch = session.nearest_batch(BATCH)
    results = [session.run(probe_feeds(session.inputs, probe.ranges, seed, batch)) for seed in probe.seeds]
    is_repeatable = strict and export.checked_as_written  # an older probe may come from an edited graph
    wanted = (STRICT_TOLERANCE if is_repeatable else TOLERANCE)[session.checked_as or export.precision]
    share = wanted / TOLERANCE[export.precision]
    for name, expected in probe.outputs.items():
        errors = np.array([_error(result.get(name), row) for result, row in zip(results, expected, strict=True)])
        # The median, because rounding may flip a sign tie on one input, while a fault shows on most.
        error = float(np.median(errors)) if np.isfinite(errors).all() else float("inf")
        if error > (allowed := share * probe.tolerances[name]):
            raise CheckFailedError(
                f"{session.path or 'The model'} fails its probe: {name!r} is off by {error:.3g}, "
                f"where {allowed:.3g} is allowed",
                "Build it again, from an fp32 export if it keeps failing.",
            )


def probe_feeds(inputs: Sequence[TensorSpec], ranges: Ranges, seed: int, batch: int = BATCH) -> dict[str, np.ndarray]:
    random = np.random.RandomState(seed)
    feeds = {}
    for spec in inputs:
        shape = [batch if size is None else size for size in spec.shape]
        rows = [pattern(shape[1:], spec.dtype, *ranges[spec.name], random) for _ in range(shape[0] if shape else 1)]
        feeds[spec.name] = np.stack(rows).reshape(shape)
    return feeds


def _fits(actual: TensorSpec, exported: TensorSpec) -> bool:
    """Another tool may have fixed the batch, and the probe's own size is the one at which that can pass."""
    fixed = tuple(BATCH if size is None else size for size in exported.shape)
    return actual.name == exported.name and actual.shape in (exported.shape, fixed)


def _sample(output: np.ndarray) -> np.ndarray:
    count = min(output.size, VALUES_PER_OUTPUT)
    return output.ravel()[np.arange(count) * (output.size - 1) // max(count - 1, 1)].astype(np.float64)


def _error(output: np.ndarray | None, expected: list[float]) -> float:
    if output is None or not np.isfinite(output).all() or len(sample := _sample(output)) != len(expected):
        return float("inf")
    return _rms(sample - expected)


def _row_contrast(output: np.ndarray) -> float:
    rows = np.atleast_1d(output).astype(np.float64)
    return _rms(rows - rows[::-1]) / (_rms(rows) or 1)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean())) if values.size else 0.0
