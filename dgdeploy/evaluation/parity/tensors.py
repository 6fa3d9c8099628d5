"""Whether two tensor models give the same outputs."""

import math
from collections.abc import Sequence

import numpy as np

from dgdeploy.choices import Precision
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.evaluation.noise import noise_feeds
from dgdeploy.evaluation.parity.layer_errors import LayerReader, first_over, layer_errors
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.evaluation.parity.tensor_ties import settle_ties
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.feeds import batch_size, has_batch, shape_text
from dgdeploy.runtime.session import Session

# The largest error allowed, as a share of the largest magnitude in the reference's output.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
BATCH_SIZES = (1, 2, 3)


def compare_tensors(
    reference: Session,
    candidate: Session,
    feeds: Sequence[Tensors] | None = None,
    read_layers: LayerReader | None = None,
) -> ParityReport:
    """Run both on each batch in `feeds`, named as the reference's inputs are, or else on generated batches.

    Inputs and outputs are matched by name, or by position where the names differ.
    """
    specs = _shared_inputs(reference, candidate)
    names = _matched([spec.name for spec in specs], [spec.name for spec in candidate.inputs])
    precision: Precision = "fp16" if "fp16" in (reference.checked_as, candidate.checked_as) else "fp32"
    batches = feeds or _generated_batches(specs, names, reference, candidate)
    sizes = [batch_size(batch, specs) or len(np.atleast_1d(batch[specs[0].name])) for batch in batches]
    report = ParityReport(
        reference=str(reference.path or "PyTorch"),
        model=str(candidate.path or "the model"),
        precision=precision,
        data="examples" if feeds else "generated",
        count=sum(sizes),
        batch_sizes=sorted(set(sizes)),
        max_error=0.0,
        tolerance=TOLERANCES[precision],
        failures=[],
    )
    renamed = [{names[name]: array for name, array in batch.items()} for batch in batches]
    errors = [
        _compare_batch(report, reference, batch, candidate.run(theirs), f"at a batch of {size}")
        for size, batch, theirs in zip(sizes, batches, renamed, strict=True)
    ]
    if read_layers:
        worst = int(np.argmax(errors))
        report.layers = layer_errors(read_layers(reference, batches[worst]), read_layers(candidate, renamed[worst]))
        report.first_divergence = None if report.passed else first_over(report.layers, report.layer_limit)
    report.worst = dict(sorted(report.worst.items(), key=lambda entry: -entry[1]))
    report.max_error = max(report.worst.values())
    report.failures = report.failures[: len(report.worst)]  # later batches only repeat the first
    return report


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """Infinite if the shapes differ or a value is not finite."""
    if expected.shape != actual.shape or not (np.isfinite(expected).all() and np.isfinite(actual).all()):
        return math.inf
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    return float(np.abs(expected - actual).max(initial=0) / (np.abs(expected).max(initial=0) or 1))


def _compare_batch(report: ParityReport, reference: Session, feeds: Tensors, outputs: Tensors, where: str) -> float:
    """Add one batch to `report`, and return its error."""
    expected, tolerance = reference.run(feeds), TOLERANCES[report.precision]
    if len(expected) != len(outputs):
        cause = f"{report.reference} has {len(expected)} outputs and {report.model} has {len(outputs)}"
        raise DgdeployError(cause, "Compare two forms of one model.")
    actual = {name: outputs[other] for name, other in _matched(list(expected), list(outputs)).items()}

    def worst(given: Tensors) -> float:
        return max(relative_error(given[name], actual[name]) for name in actual)

    scales = {name: float(np.abs(array.astype(np.float64)).max(initial=0)) or 1 for name, array in expected.items()}

    def distance(given: Tensors) -> float:
        return sum(np.square((given[name].astype(np.float64) - actual[name]) / scales[name]).sum() for name in actual)

    if tolerance < worst(expected) < math.inf and (
        settled := settle_ties(reference, feeds, report.precision, distance, lambda given: worst(given) <= tolerance)
    ):
        report.ties.append(f"An error of {worst(expected):.1e} {where} is a tie: {settled[1]}.")
        expected = settled[0]
    for name in actual:
        error = relative_error(expected[name], actual[name])
        report.worst[name] = max(error, report.worst.get(name, 0.0))
        if error > tolerance:
            report.failures.append(f"The output {name!r} {_miss(expected[name], actual[name], tolerance)} {where}.")
    return worst(expected)


def _miss(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> str:
    if expected.shape != actual.shape:
        return f"has the shape {actual.shape} instead of {expected.shape}"
    if not np.isfinite(expected).all():
        return "is not finite in the reference itself"
    if not np.isfinite(actual).all():
        return "is not finite"
    return f"is off by {relative_error(expected, actual):.1e} of its scale, where {tolerance:.0e} is allowed,"


def _matched(names: list[str], others: list[str]) -> dict[str, str]:
    return dict(zip(names, names if set(names) == set(others) else others, strict=True))


def _shared_inputs(reference: Session, candidate: Session) -> list[TensorSpec]:
    """The reference's inputs, with a fixed batch if either model has one."""
    theirs = {spec.name: spec for spec in candidate.inputs}
    shared = []
    if len(reference.inputs) == len(theirs):
        names = _matched([spec.name for spec in reference.inputs], list(theirs))
        for spec in reference.inputs:
            other = theirs[names[spec.name]]
            sizes = list(zip(spec.shape, other.shape, strict=False))
            alike = spec.dtype == other.dtype and len(spec.shape) == len(other.shape)
            if alike and all(None in both or both[0] == both[1] for both in sizes):
                shared.append(spec.model_copy(update={"shape": tuple(a or b for a, b in sizes)}))
    if not len(shared) == len(reference.inputs) == len(theirs):
        first, second = (
            listing(f"{spec.dtype} {shape_text(spec.shape)}" for spec in model.inputs)
            for model in (reference, candidate)
        )
        raise DgdeployError(
            f"The models take different inputs: {first} and {second}", "Compare two forms of one model."
        )
    return shared


def _generated_batches(specs: Sequence[TensorSpec], names: dict[str, str], *sessions: Session) -> list[Tensors]:
    stored: dict[str, tuple[float, float]] = {}
    for session in sessions:
        if session.manifest and session.manifest.export and session.manifest.export.probe:
            stored |= session.manifest.export.probe.ranges
    ranges = {name: stored[other] for name, other in names.items() if other in stored} | stored
    sizes: tuple[int, ...] = BATCH_SIZES if any(map(has_batch, specs)) else (1, 1)
    for session in sessions:
        sizes = tuple(map(session.nearest_batch, sizes))
    return [noise_feeds(specs, ranges, size, seed) for seed, size in enumerate(sizes)]
