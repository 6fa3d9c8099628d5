"""Models side by side: their speed, their size and, given labelled images, their accuracy."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from dgdeploy.choices import BackendName, Layout, require_choice
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.accuracy.outcomes import Outcomes, classify
from dgdeploy.evaluation.accuracy.summary import Evaluation, summarise
from dgdeploy.evaluation.accuracy.tabulation import Rows, share
from dgdeploy.evaluation.accuracy.verdict import headline, span
from dgdeploy.evaluation.timing import Timing, time_at_batch_sizes
from dgdeploy.manifest import RUN_WEIGHTS
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.session import Session

log = logging.getLogger(__name__)

QUALITY_FIELDS = ("accuracy", "interval", "count", "unreadable", "unknown_classes", "trained_on")


@dataclass(frozen=True)
class Measurement:
    """Of one model, on one backend, at one batch size."""

    model: str
    backend: str
    device: str
    precision: str | None
    size_bytes: int
    timing: Timing
    quality: Evaluation | None
    unshared: int = 0  # images that `eval` would count, and that are no test of another of the models

    def as_json(self) -> dict[str, Any]:
        row = {name: getattr(self, name) for name in ("model", "backend", "device", "precision", "size_bytes")}
        row |= asdict(self.timing)
        if self.quality:
            row |= {name: getattr(self.quality, name) for name in QUALITY_FIELDS}
            row |= {"seen": self.quality.all_seen, "unshared": self.unshared}
        return row


@contextmanager
def loaded_models(
    models: Sequence[Path], backends: Sequence[str], device: str, *, half: bool = False, accept_changed: bool = False
) -> Iterator[list[Session]]:
    """Each model on each of `backends` that reads its format."""
    for name in backends:
        require_choice("backend", name, BackendName)
    artifacts = [open_artifact(model, accept_changed=accept_changed) for model in models]
    names = list(dict.fromkeys(backends))
    pairs = [(index, name) for index in range(len(artifacts)) for name in names]
    fitting = [(i, name) for i, name in pairs if name == "auto" or artifacts[i].format in BACKENDS[name].formats]
    if len(dict(fitting)) < len(artifacts) or len({name for _, name in fitting}) < len(names):
        fitting = pairs  # a model or a backend would go unused, and loading says why
    with ExitStack() as stack:
        yield [
            stack.enter_context(Session.of(artifacts[index], cast(BackendName, name), device, half=half))
            for index, name in fitting
        ]


def compare_models(
    sessions: Sequence[Session],
    batch_sizes: Sequence[int] | None = None,
    seconds: float = 1.0,
    *,
    data: Path | None = None,
    domains: Collection[str] = (),
    layout: Layout | None = None,
    skip_unknown_classes: bool = False,
    bit_depth: int | None = None,
) -> list[Measurement]:
    """Accuracy is the headline figure of `evaluate`, on the images that all the models' headlines share."""
    quality, unshared = {}, {}
    if data:
        classifiers = [Classifier(session, bit_depth=bit_depth) for session in sessions]
        outcomes = [
            classify(
                one, data, domains=domains, layout=layout, headline_only=True, skip_unknown_classes=skip_unknown_classes
            )
            for one in classifiers
        ]
        for session, own, shared in zip(sessions, outcomes, _on_the_same_images(outcomes), strict=True):
            quality[session], unshared[session] = summarise(shared), len(own.samples) - len(shared.samples)
            log.info("%s: %s", session.path, headline(quality[session]))
    elif domains or layout or skip_unknown_classes or bit_depth:
        raise DgdeployError(
            "An option describes labelled images, and none were given",
            "Pass --data, or leave out --domain, --layout, --skip-unknown-classes and --bit-depth.",
        )
    sizes = {session: _size(Path(str(session.path))) for session in sessions}
    return [
        Measurement(
            model=str(session.path),
            backend=session.backend.name,
            device=session.backend.device,
            precision="tf32" if session.backend.tf32 and session.precision == "fp32" else session.precision,
            size_bytes=sizes[session],
            timing=timing,
            quality=quality.get(session),
            unshared=unshared.get(session, 0),
        )
        for session, timing in time_at_batch_sizes(sessions, batch_sizes, seconds)
    ]


def _on_the_same_images(outcomes: Sequence[Outcomes]) -> Iterator[Outcomes]:
    """Models with other source domains, or other classes, have other headlines."""
    shared = set.intersection(*({sample.name for sample in one.samples} for one in outcomes))
    if not shared:
        raise DgdeployError(
            "The models' unseen images have none in common, so their accuracies would not compare",
            "Name the domains to score with --domain, or measure each model alone.",
        )
    for one in outcomes:
        rows = np.flatnonzero([sample.name in shared for sample in one.samples])
        arrays = {name: getattr(one, name)[rows] for name in ("truth", "predicted", "confidence")}
        yield replace(one, samples=[one.samples[row] for row in rows], features={}, **arrays)


def left_out(results: Sequence[Measurement]) -> list[str]:
    """The images that count in no accuracy, as sentences."""
    scored = [result.quality for result in results if result.quality]
    trained = [sum(quality.trained_on.get(name, 0) for name in quality.domains) for quality in scored]
    counts = {
        "that could not be classified": len({name for quality in scored for name in quality.unreadable}),
        "that were used in training": max(trained, default=0),
        "of classes that a model lacks": max((sum(quality.unknown_classes.values()) for quality in scored), default=0),
        "that are no test of one of the models": max(result.unshared for result in results),
    }
    return [f"Left out: {count:,} image(s) {which}." for which, count in counts.items() if count]


def comparison_rows(results: Sequence[Measurement]) -> Rows:
    header = ["model", "backend", "device", "precision", "batch", "runs"]
    header += ["p50 ms", "p90 ms", "p99 ms", "inputs/s", "MB"]
    rows = []
    for one in results:
        timing = one.timing
        figures = timing.p50_ms, timing.p90_ms, timing.p99_ms, timing.throughput, one.size_bytes / 1e6
        row: list[str | int] = [one.model, one.backend, one.device, one.precision or "unknown"]
        row += [timing.batch_size, timing.runs, *map(rounded, figures)]
        if one.quality:
            row += [share(one.quality.accuracy), span(one.quality.interval), "yes" if one.quality.all_seen else "no"]
        rows.append(row)
    if results[0].quality:
        header += ["accuracy", "95% interval", "seen"]
    return Rows(header, rows)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _size(model: Path) -> int:
    files = [model / RUN_WEIGHTS if model.is_dir() else model]
    if model.is_file() and model.suffix.lower() == ".onnx":
        import onnx

        from dgdeploy.runtime.stored.external_data import data_files, external_tensors

        tensors = external_tensors(onnx.load(model, format="protobuf", load_external_data=False))
        files += [model.parent / name for name in data_files(tensors)]
    return sum(file.stat().st_size for file in files)
