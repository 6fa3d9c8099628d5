"""The whole chain on built-in data: train, export, check, build, evaluate and time."""

import logging
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.accuracy import Evaluation
from dgdeploy.evaluation.parity import check_parity
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.evaluation.timing import time_side_by_side
from dgdeploy.export import export_run
from dgdeploy.files import require_writable_parent
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.backends.pytorch.reference import reference_of_run
from dgdeploy.runtime.build import build_engine
from dgdeploy.runtime.device import resolve_device
from dgdeploy.runtime.prediction import rows
from dgdeploy.training import load_recipe, train
from dgdeploy.workflows.demo_data import UNSEEN_DOMAIN, write_digits
from dgdeploy.workflows.evaluation import evaluate_with_report
from dgdeploy.workflows.run_report import write_run_report

log = logging.getLogger(__name__)

MARKER = ".dgdeploy-demo"  # shows that --force may write over the folder's contents
REPORT = "evaluation.html"
TIMED_BATCH = 32


@dataclass(frozen=True)
class DemoResult:
    evaluation: Evaluation
    parity: ParityReport
    images_per_second: dict[str, float]  # at TIMED_BATCH
    engine: Path | None
    skipped: list[str]  # each step that could not be done here, and what it needs


def run_demo(out: Path, *, device: str = "auto", force: bool = False) -> DemoResult:
    resolve_device(device)
    _claim(out, force=force)
    data, run, model, engine = out / "digits", out / "run", out / "digits.onnx", out / "digits.engine"
    log.info("1/5 Drawing digits in %s", data)
    write_digits(data)
    log.info("2/5 Training, with the domain %r held out", UNSEEN_DOMAIN)
    train(data, run, load_recipe("demo"), targets=[UNSEEN_DOMAIN], device=device, force=True)
    write_run_report(run)
    log.info("3/5 Exporting %s, and checking it against the paper's FFT form", model)
    export_run(run, model)
    parity = check_parity(run, model, data / UNSEEN_DOMAIN, device=device)
    log.info("4/5 Building an engine")
    built, skipped = _build(model, engine, device)
    log.info("5/5 Predicting, evaluating and timing")
    with Classifier.load(model, device=device) as classifier:
        rows.write_file(classifier.predict(data / UNSEEN_DOMAIN), out / "labels.csv", top_k=1)
        evaluation = evaluate_with_report(classifier, data, out / REPORT)
        reference, form = reference_of_run(run, classifier.info)
        sessions = {
            f"{form}, cpu": reference.session,
            f"ONNX Runtime, {classifier.session.backend.device}": classifier.session,
        }
        if built and not skipped:
            sessions["TensorRT"] = Classifier.load(engine, device=device).session
        timings = time_side_by_side(list(sessions.values()), TIMED_BATCH)
    speeds = {name: timing.throughput for name, timing in zip(sessions, timings, strict=True)}
    return DemoResult(evaluation, parity, speeds, engine if built else None, skipped)


def _claim(out: Path, *, force: bool) -> None:
    require_writable_parent(out / MARKER)
    if (out / MARKER).exists() and not force:
        raise DgdeployError(f"{out} already holds a demo", "Choose another --out, or pass --force to replace it.")
    if not (out / MARKER).exists() and any(out.glob("*")):
        raise DgdeployError(f"{out} already exists, and is not a demo", "Choose a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()


def _build(model: Path, engine: Path, device: str) -> tuple[bool, list[str]]:
    """Whether an engine was built, and what was skipped."""
    has_gpu = resolve_device(device) != "cpu"
    if not (BACKENDS["tensorrt-rtx"].installed or (has_gpu and BACKENDS["tensorrt"].installed)):
        return False, [
            f"Building an engine needs TensorRT. {BACKENDS['tensorrt' if has_gpu else 'tensorrt-rtx'].install}"
        ]
    record = build_engine(model, engine, device=device, force=True)
    return True, [] if record.checked_on else ["Running the engine needs an NVIDIA GPU that it supports."]
