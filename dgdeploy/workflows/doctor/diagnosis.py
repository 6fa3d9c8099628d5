"""The whole examination: the installation, and then the self-test of each backend that works."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.device import resolve_device
from dgdeploy.workflows.doctor import installation
from dgdeploy.workflows.doctor.cases import Models, check_cases
from dgdeploy.workflows.doctor.findings import Diagnosis, Finding, attempt
from dgdeploy.workflows.doctor.small_model import self_test
from dgdeploy.workflows.doctor.speed import TIMED, check_speed


def diagnose(device: str = "auto", *, run_self_test: bool = False, models: Path | None = None) -> Diagnosis:
    """`models` is a folder that keeps the self-test's exports, for a later run or for a machine without PyTorch."""
    if device != "auto":
        resolve_device(device)
    backends = [installation.backend_finding(name, device) for name in BACKENDS]
    findings = [*installation.machine_findings(device), *backends]
    if run_self_test:
        places = {item.subject: installation.place_of(item.subject, device) for item in backends if item.state == "ok"}
        with TemporaryDirectory(prefix="dgdeploy-doctor-") as scratch:
            test_models = Models(models or Path(scratch), Path(scratch))
            if models:
                test_models.export_missing(TIMED)  # the machine that they are for may have a GPU
            findings += _self_test(places, test_models)
    return Diagnosis(findings, installation.versions(), installation.commands_for_cuda_12(findings))


def _self_test(places: dict[str, str | None], models: Models) -> list[Finding]:
    findings, worth_timing = [], {}
    for name, place in places.items():
        first = attempt(f"{name} self-test", partial(self_test, name, place))
        findings += [first, *check_cases(name, place, models)]
        if place and place != "cpu" and first.state == "ok":
            worth_timing[name] = place
    return findings + check_speed(worth_timing, models)
