"""Each lowering in each precision, run on one backend and compared with PyTorch on the CPU."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from dgdeploy import __version__
from dgdeploy.choices import Lowering, Precision
from dgdeploy.errors import CheckFailedError
from dgdeploy.files import require_writable_parent
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.build import build_engine
from dgdeploy.runtime.probe import TOLERANCE
from dgdeploy.workflows.doctor.findings import Finding, attempt
from dgdeploy.workflows.doctor.small_model import BATCHES, MAX_BATCH, UNRELIABLE

log = logging.getLogger(__name__)

FIRST_TENSORRT_WITH_DFT = (11, 2)
NO_MODELS = (
    "exporting the test models needs PyTorch: run `dgdeploy doctor --self-test --models DIR` with the full package "
    "of this release, on any machine, then bring DIR here and pass it too"
)


@dataclass(frozen=True)
class Case:
    """A test model in one form. `networks.py` has the models."""

    model: str
    lowering: Lowering | Literal["fft"]  # PyTorch runs the transforms themselves
    precision: Precision
    tf32: bool = False  # for an engine

    def __str__(self) -> str:
        return f"{self.model} {self.lowering} {'tf32' if self.tf32 else self.precision}"


EXPORTED = [
    Case(model, lowering, precision)
    for model in ("classifier", "filter")
    for lowering in get_args(Lowering)
    for precision in get_args(Precision)
    # Only DAC's layers have a closed form, and only a classifier can be INT8.
    if lowering != "auto" and (model == "classifier" or (lowering != "closed-form" and precision != "int8"))
]
WITH_TF32 = Case("filter", "matmul", "fp32", tf32=True)
IN_PYTORCH = [
    Case("classifier", "closed-form", "fp32"),
    Case("classifier", "closed-form", "fp16"),
    Case("classifier", "fft", "fp32"),
    Case("classifier", "fft", "fp16"),
    Case("filter", "fft", "fp32"),
]


class Models:
    """The test models' files. Each is made when it is first needed, which takes PyTorch."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder / f"dgdeploy-{__version__}", scratch

    def can_provide(self, case: Case) -> bool:
        return BACKENDS["torch"].installed or self._path(case).exists()

    def export_missing(self, cases: Iterable[Case]) -> None:
        for case in filter(self.can_provide, [*EXPORTED, *cases]):
            self.onnx(case)

    def onnx(self, case: Case) -> Path:
        if not (path := self._path(case)).exists():
            from dgdeploy.workflows.doctor import networks

            require_writable_parent(path, "--models")
            log.info("Exporting a test model: %s", case)
            with _only_warnings():
                networks.export(case, path, self._scratch)
            if case in EXPORTED:
                self.reference(case)
        return path

    def reference(self, case: Case) -> tuple[np.ndarray, np.ndarray]:
        """Inputs, and what PyTorch makes of them on the CPU in double precision."""
        if not (path := self._folder / f"{case.model}.npz").exists():
            from dgdeploy.workflows.doctor import networks

            networks.write_reference(case.model, sum(BATCHES), path)
        with np.load(path) as stored:
            return stored["inputs"], stored["outputs"]

    def session(self, case: Case, backend: str, device: str, max_batch: int = MAX_BATCH) -> Session:
        """Loaded as a user would load it, so an engine is built first."""
        if backend == "torch":
            from dgdeploy.workflows.doctor import networks

            return networks.session(case, device)
        path = self.onnx(case)
        if "engine" in BACKENDS[backend].formats:
            source, path = path, self._scratch / f"{backend} {case}.engine".replace(" ", "-")
            build_engine(source, path, backend, max_batch=max_batch, device=device, tf32=case.tf32)  # type: ignore[arg-type]
        return Session.load(path, backend, device)  # type: ignore[arg-type]

    def _path(self, case: Case) -> Path:
        return self._folder / f"{case.model}-{case.lowering}-{case.precision}.onnx"


def check_cases(backend: str, device: str | None, models: Models) -> list[Finding]:
    cases = IN_PYTORCH if backend == "torch" else EXPORTED
    if "engine" in BACKENDS[backend].formats:
        cases = [*cases, WITH_TF32]
    if device is None:
        return [Finding(f"{backend} test models", "skipped", "there is no GPU here that it can run them on")]
    if not all(map(models.can_provide, cases)):
        return [Finding(f"{backend} test models", "skipped", NO_MODELS)]
    return [check_case(case, backend, device, models) for case in cases]


def check_case(case: Case, backend: str, device: str, models: Models) -> Finding:
    subject = f"{backend} {case}"
    if case.lowering == "native" and (reason := _why_no_dft(backend, device)):
        return Finding(subject, "skipped", reason)
    return attempt(subject, partial(_compare, case, backend, device, models))


def worst_error(session: Session, inputs: np.ndarray, expected: np.ndarray) -> float:
    """The worst row's error, as a share of how much rows differ. So a row that belongs to another input is about 1."""
    batches = np.split(inputs, np.cumsum(BATCHES[:-1]))
    actual = np.concatenate([next(iter(session.run({session.inputs[0].name: rows}).values())) for rows in batches])
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.inf
    row_errors = np.square(actual - expected).reshape(len(inputs), -1).mean(1)
    return float(np.sqrt(row_errors.max() / expected.var(0).mean()))


def _compare(case: Case, backend: str, device: str, models: Models) -> str:
    with models.session(case, backend, device) as session:
        error = worst_error(session, *models.reference(case))
    allowed = TOLERANCE["fp16" if case.tf32 else case.precision]
    result = f"off by {error:.1e} on {device}, where {allowed:.0e} is allowed"
    if error > allowed:
        raise CheckFailedError(f"Its outputs are {result}", UNRELIABLE)
    return result


def _why_no_dft(backend: str, device: str) -> str | None:
    if backend == "onnxruntime" and device != "cpu":
        return "ONNX Runtime has no CUDA kernel for DFT"
    if "engine" in BACKENDS[backend].formats:
        library = open_library(backend)
        if library.is_rtx or tuple(map(int, library.version.split(".")[:2])) < FIRST_TENSORRT_WITH_DFT:
            return "DFT needs TensorRT {}.{} or later".format(*FIRST_TENSORRT_WITH_DFT)
    return None


@contextmanager
def _only_warnings() -> Iterator[None]:
    package = logging.getLogger("dgdeploy")
    level = package.level
    package.setLevel(logging.WARNING)
    try:
        yield
    finally:
        package.setLevel(level)
