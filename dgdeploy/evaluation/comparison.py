"""Models side by side: their speed, their size and, given labelled images, their accuracy."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from dgdeploy.choices import BackendName, Layout, require_choice
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.accuracy.outcomes import classify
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

    def as_json(self) -> dict[str, Any]:
        quality = self.quality
        return (
            {name: getattr(self, name) for name in ("model", "backend", "device", "precision", "size_bytes")}
            | asdict(self.timing)
            | ({"accuracy": quality.accuracy, "interval": quality.interval, "count": quality.count} if quality else {})
        )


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
    bit_depth: int | None = None,
) -> list[Measurement]:
    """Accuracy is the headline figure of `evaluate`."""
    quality = {}
    if data:
        for classifier in [Classifier(session, bit_depth=bit_depth) for session in sessions]:
            outcomes = classify(classifier, data, domains=domains, layout=layout, headline_only=True)
            result = quality[classifier.session] = summarise(outcomes)
            log.info("%s: %s", classifier.session.path, headline(result))
        if not on_the_same_images(quality.values()):
            log.warning("These accuracies are on different images, and do not compare. --domain picks the same for all")
    elif domains or layout or bit_depth:
        raise DgdeployError(
            "--domain, --layout and --bit-depth describe labelled images, and none were given", "Pass --data."
        )
    return [
        Measurement(
            model=str(session.path),
            backend=session.backend.name,
            device=session.backend.device,
            precision="tf32" if session.backend.tf32 and session.precision == "fp32" else session.precision,
            size_bytes=_size(Path(str(session.path))),
            timing=timing,
            quality=quality.get(session),
        )
        for session, timing in time_at_batch_sizes(sessions, batch_sizes, seconds)
    ]


def on_the_same_images(results: Iterable[Evaluation]) -> bool:
    """Models with other source domains, or other classes, have other headlines."""
    return len({(frozenset(one.domains), frozenset(one.classes), one.count) for one in results}) <= 1


def comparison_rows(results: Sequence[Measurement]) -> Rows:
    header = ["model", "backend", "device", "precision", "batch", "runs"]
    header += ["p50 ms", "p90 ms", "p99 ms", "inputs/s", "MB"]
    rows = []
    for one in results:
        timing = one.timing
        figures = timing.p50_ms, timing.p90_ms, timing.p99_ms, timing.throughput, one.size_bytes / 1e6
        row: list[str | int] = [one.model, one.backend, one.device, one.precision or "unknown"]
        row += [timing.batch_size, timing.runs, *map(rounded, figures)]
        rows.append(row + ([share(one.quality.accuracy), span(one.quality.interval)] if one.quality else []))
    return Rows(header + ["accuracy", "95% interval"] * bool(results[0].quality), rows)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _size(model: Path) -> int:
    return (model / RUN_WEIGHTS if model.is_dir() else model).stat().st_size
