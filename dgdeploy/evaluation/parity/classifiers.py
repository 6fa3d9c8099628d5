"""Whether two classifiers give the same answers, and if not, where they part."""

from collections.abc import Sequence

import numpy as np

from dgdeploy.data.samples import in_order
from dgdeploy.data.sampling import spread
from dgdeploy.errors import CheckFailedError, DgdeployError, listing
from dgdeploy.evaluation.check_images import CheckImage, Readable, read_sample
from dgdeploy.evaluation.parity.explanations import Side, first_divergence, prove_tie
from dgdeploy.evaluation.parity.gates import GATES, Gate, coarsest
from dgdeploy.evaluation.parity.layer_errors import LayerReader, layer_errors
from dgdeploy.evaluation.parity.report import TIE_WORDS, ParityReport
from dgdeploy.progress import progress
from dgdeploy.runtime.classifier import Classifier

LARGEST_BATCH = 32  # for a model with no limit of its own
REFERENCE_BATCH = 8
WORST_IMAGES = 5


def compare_classifiers(
    reference: Classifier,
    model: Classifier,
    images: Sequence[CheckImage],
    count: int,
    *,
    reference_name: str,
    read_layers: LayerReader | None = None,
) -> ParityReport:
    """Run both on up to `count` of `images`, each through its own preprocessing, matching classes by name."""
    if odd := set(reference.classes) ^ set(model.classes):
        raise DgdeployError(
            f"Only one of the models has the class {listing(in_order(odd))}", "Compare a model with its own export."
        )
    sample = _not_calibrated_on(images, count, reference, model)
    images, same_pixels = sample.images, model.info.preprocessing == reference.info.preprocessing
    expected_side = Side(reference, sample.pixels, reference.classes)
    model_side = Side(model, sample.pixels if same_pixels else _own_pixels(model, images), reference.classes)
    model.session.pass_size = None  # so that the graph really meets each batch size
    largest = model.session.nearest_batch(model.session.backend.max_batch or LARGEST_BATCH)
    batch_sizes = sorted({1, min(largest // 4 + 1, largest), largest})
    expected, actual = _run_both(expected_side, model_side, batch_sizes)

    precision = coarsest([reference.session.checked_as, model.session.checked_as])
    gate = GATES[precision]
    tolerance = gate.tolerance(expected)
    errors = _errors(expected, actual)
    proofs = _proven_ties((expected_side, model_side), expected, actual, gate)
    ties = {
        row: f"{images[row].name}{TIE_WORDS}{errors[row]:.3g}, which flipping {flips} reproduces"
        for row, flips in proofs.items()
    }

    untied = np.array([row for row in np.argsort(-errors) if row not in ties], int)
    max_error = float(errors[untied].max(initial=0))
    failures = [_logit_miss(max_error, tolerance, int((errors[untied] > tolerance).sum()))]
    # In FP32 a proven tie excuses its label. At lower precision, ties are part of what the share allows for.
    judged = untied if precision == "fp32" else np.arange(len(images))
    differing = set(untied[errors[untied] > tolerance])
    if label_miss := gate.label_miss(expected[judged], actual[judged]):
        failures.append(label_miss)
        differing.update(judged[gate.changed_labels(expected[judged], actual[judged])])
    failures.append(gate.feature_miss(expected_side.features, model_side.features))
    domains = {}
    for domain, (reference_right, model_right) in _right_by_domain(images, reference.classes, expected, actual).items():
        accuracies = {"reference_accuracy": float(reference_right.mean()), "accuracy": float(model_right.mean())}
        domains[domain] = {"count": len(model_right), **accuracies}
        failures.append(gate.accuracy_miss(domain, reference_right, model_right))
    report = ParityReport(
        reference=reference_name,
        model=str(model.session.path),
        precision=precision,
        data="generated" if images[0].generated else "images",
        count=len(images),
        batch_sizes=batch_sizes,
        max_error=max_error,
        tolerance=tolerance,
        failures=[failure for failure in failures if failure],
        ties=list(ties.values()),
        worst={images[row].name: float(errors[row]) for row in untied[:WORST_IMAGES]},
        label_agreement=float((expected.argmax(1) == actual.argmax(1)).mean()),
        domains=domains,
        differing=len(differing),
        unreadable=sample.unreadable,
    )
    if not report.passed and len(untied):
        report.first_divergence = first_divergence(expected_side, model_side, int(untied[0]), report.layer_limit)
    if read_layers and len(untied):
        sides = expected_side, model_side
        report.layers = layer_errors(*(read_layers(s.classifier.session, s.feeds(int(untied[0]))) for s in sides))
    return report


def _not_calibrated_on(images: Sequence[CheckImage], count: int, reference: Classifier, model: Classifier) -> Readable:
    manifests = reference.session.manifest, model.session.manifest
    exports = [manifest.export for manifest in manifests if manifest and manifest.export]
    used = {digest for export in exports for digest in export.calibration}
    sample = read_sample(images, count + len(used), reference.info.preprocessing)
    fresh = [row for row, image in enumerate(sample.images) if not used or image.digest() not in used]
    if not fresh:
        raise DgdeployError("Every one of these images was used for calibration", "Check on other images.")
    rows = spread(fresh, count)
    return Readable([sample.images[row] for row in rows], sample.pixels[rows], sample.unreadable)


def _own_pixels(model: Classifier, images: Sequence[CheckImage]) -> np.ndarray:
    sample = read_sample(images, len(images), model.info.preprocessing)
    if sample.unreadable:
        raise CheckFailedError(
            f"The reference reads {listing(sample.unreadable, 3)}, and {model.session.path} cannot",
            "Compare a model with its own export.",
        )
    return sample.pixels


def _run_both(reference: Side, model: Side, batch_sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """All images run at the largest batch size, and some also at the others. Each keeps its worst result."""
    count, largest = len(reference.pixels), batch_sizes[-1]
    step = reference.classifier.session.nearest_batch(REFERENCE_BATCH)
    expected = np.empty((count, len(reference.columns)), np.float32)
    with progress("Running the reference", count) as advance:
        for rows in np.split(np.arange(count), range(step, count, step)):
            expected[rows] = reference.logits(rows)
            advance(len(rows))
    batches = [np.arange(start, start + largest) % count for start in range(0, count, largest)]
    batches += [np.arange(size * turn, size * (turn + 1)) % count for size in batch_sizes[:-1] for turn in range(3)]
    actual = np.nan_to_num(expected)
    with progress("Running the model", sum(map(len, batches))) as advance:
        for rows in batches:
            for row, logits in zip(rows, model.logits(rows), strict=True):
                if _errors(expected[row], logits) >= _errors(expected[row], actual[row]):
                    actual[row] = logits
            advance(len(rows))
    return expected, actual


def _proven_ties(sides: Sequence[Side], expected: np.ndarray, actual: np.ndarray, gate: Gate) -> dict[int, str]:
    errors, tolerance = _errors(expected, actual), gate.tolerance(expected)
    outliers = [row for row in np.argsort(-errors).tolist() if errors[row] > tolerance]
    proofs: dict[int, str] = {}
    for row in outliers:
        flips = prove_tie(sides, row, (expected[row], actual[row]), rounding=gate.rounding, tolerance=tolerance)
        if flips is None:  # one fault decides the outcome, so the smaller outliers need no proof
            break
        proofs[row] = flips
    return proofs


def _errors(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(expected - actual), nan=np.inf, posinf=np.inf).max(-1)


def _logit_miss(max_error: float, tolerance: float, images: int) -> str | None:
    if max_error <= tolerance:
        return None
    if max_error == np.inf:
        return "some logits are NaN or infinite, which no tolerance passes"
    enough = max_error * 1.005  # so that rounding it for print never takes it below the error
    return (
        f"logits of {images} image(s) differ by more than {tolerance:.3g}, and would need a tolerance of {enough:.3g}"
    )


def _right_by_domain(
    images: Sequence[CheckImage], classes: Sequence[str], *logits: np.ndarray
) -> dict[str, list[np.ndarray]]:
    labels, domains = np.array([image.label for image in images]), np.array([image.domain for image in images])
    right = [np.array(classes, object)[one.argmax(1)] == labels for one in logits]
    names = in_order(image.domain for image in images if image.domain is not None)
    return {name: [one[domains == name] for one in right] for name in names}
