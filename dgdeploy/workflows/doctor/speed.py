"""ResNet-50 with DAC's layers on a GPU, against the plain backbone and against the layers' FFT form in PyTorch."""

import logging
from contextlib import ExitStack

from dgdeploy.evaluation.timing import DEFAULT_BATCH_SIZES, time_side_by_side
from dgdeploy.runtime import Session
from dgdeploy.workflows.doctor.cases import NO_MODELS, Case, Models
from dgdeploy.workflows.doctor.findings import Finding, problem

log = logging.getLogger(__name__)

TIMED = [Case("dac", "auto", "fp16"), Case("plain", "auto", "fp16")]
CUFFT = Case("dac", "fft", "fp16")
SECONDS = 1.0  # for each model at each batch size


def check_speed(places: dict[str, str], models: Models) -> list[Finding]:
    """`places` gives the device of each backend that is worth timing."""
    if not places:
        return [
            Finding("speed", "skipped", "it is measured on a GPU, with each backend that passes its self-test there")
        ]
    if not all(map(models.can_provide, TIMED)):
        return [Finding("speed", "skipped", NO_MODELS)]
    findings = []
    for backend, device in places.items():
        try:
            findings += _timed(backend, device, models, with_cufft="torch" in places)
        except Exception as error:  # on untried hardware, a library may raise anything
            findings.append(problem(f"{backend} speed", error))
    return findings


def _timed(backend: str, device: str, models: Models, *, with_cufft: bool) -> list[Finding]:
    log.info("Timing %s", backend)
    forms = [(case, backend) for case in TIMED]
    if with_cufft:
        forms.append((CUFFT, "torch"))
    with ExitStack() as stack:
        largest = max(DEFAULT_BATCH_SIZES)
        sessions = [stack.enter_context(models.session(case, name, device, largest)) for case, name in forms]
        return [Finding(f"{backend} speed, batch {size}", "ok", _times(sessions, size)) for size in DEFAULT_BATCH_SIZES]


def _times(sessions: list[Session], batch_size: int) -> str:
    ours, plain, *cufft = (timing.p50_ms for timing in time_side_by_side(sessions, batch_size, SECONDS))
    text = f"ResNet-50 with DAC-SC takes {ours:.2f} ms in FP16; the plain backbone {plain:.2f} ms ({plain / ours:.2f}x)"
    if not cufft:
        return f"{text}; the cuFFT form needs PyTorch on this GPU"
    return f"{text}; the cuFFT form in PyTorch {cufft[0]:.2f} ms ({cufft[0] / ours:.2f}x)"
