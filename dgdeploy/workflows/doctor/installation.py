"""The GPU, the driver, the packages and the state of each backend."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from dgdeploy import __version__
from dgdeploy.cores import usable_cores
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.backends import BACKENDS, backend_module
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.cuda_builds import cuda_12_commands
from dgdeploy.runtime.device import USE_CUDA_12, Gpu, find_driver, gpu_at, resolve_device
from dgdeploy.workflows.doctor.findings import Finding, problem
from dgdeploy.workflows.doctor.small_model import run_small_model

# Each group installs into one folder, so its members overwrite one another.
RIVALS = (
    ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml"),
    ("dgdeploy", "dgdeploy-edge"),
)
REPORTED_PACKAGES = ("cuda-", "numpy", "nvidia-", "onnx", "openvino", "tensorrt", "timm", "torch", "triton")
DRIVER_RELEASE = Path("/sys/module/nvidia/version")


def machine_findings(device: str) -> list[Finding]:
    system = f"{__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    findings = [Finding("dgdeploy", "ok", system), Finding("cpu", "ok", f"{usable_cores()} usable cores")]
    findings += [*_clashes(), *_gpus(device)]
    if not any(entry.installed for entry in BACKENDS.values()):
        findings.append(Finding("backends", "problem", "none is installed", BACKENDS["onnxruntime"].install))
    return findings


def versions() -> dict[str, str]:
    """Of the installed packages that a result or a speed can depend on."""
    names = {(package.name or "").lower().replace("_", "-") for package in metadata.distributions()}
    return {name: metadata.version(name) for name in sorted(names) if name.startswith(REPORTED_PACKAGES)}


def commands_for_cuda_12(findings: list[Finding]) -> list[str]:
    """Empty unless a finding's fix calls for them."""
    if not any(USE_CUDA_12 in (finding.fix or "") for finding in findings):
        return []
    return cuda_12_commands(edge=any(metadata.distributions(name="dgdeploy-edge")))


def _clashes() -> list[Finding]:
    groups = ([name for name in group if any(metadata.distributions(name=name))] for group in RIVALS)
    return [
        Finding(
            "packages",
            "problem",
            f"{' and '.join(names)} are installed together, and overwrite each other's files",
            f"Run `pip uninstall {' '.join(names)}`, then install one of them.",
        )
        for names in groups
        if len(names) > 1
    ]


def _gpus(device: str) -> list[Finding]:
    driver = find_driver()
    try:
        resolve_device(device)
    except DgdeployError as error:
        return [problem("gpu", error)]
    if not driver.gpus or not driver.cuda_version:
        return [Finding("gpu", "absent", driver.why_no_gpu)]
    release = ""
    with suppress(OSError):
        release = f"release {DRIVER_RELEASE.read_text().strip()}, "
    return [
        Finding("driver", "ok", release + "for CUDA up to {}.{}".format(*driver.cuda_version)),
        *(Finding(f"cuda:{index}", "ok", _described(gpu)) for index, gpu in enumerate(driver.gpus)),
    ]


def _described(gpu: Gpu) -> str:
    name = f"{gpu.name} on {gpu.board}" if gpu.board else gpu.name
    size = f"{gpu.multiprocessors} multiprocessors, {gpu.memory_bytes / 2**30:.0f} GiB"
    return f"{name}, compute capability {gpu.compute_capability}, {size}"


def backend_finding(name: str, device: str) -> Finding:
    entry = BACKENDS[name]
    if not entry.installed:
        return Finding(name, "absent", "not installed", entry.install)
    try:
        place = place_of(name, device)
        if place is None:
            library = open_library(name)
            if library.is_rtx:
                return Finding(name, "ok", f"{library.version}, builds engines, but has no GPU here to run them on")
            return Finding(name, "absent", f"{library.version}, needs a GPU")
        version = backend_module(name).check(name, place)
        if "onnx" in entry.formats:
            run_small_model(name, place)  # only this shows whether CUDA's libraries and kernels are there
    except DgdeployError as error:
        return problem(name, error)
    return Finding(name, "ok", f"{version}, on {place}")


def place_of(name: str, device: str) -> str | None:
    """Where a backend would run. None for a TensorRT that has no GPU that it supports."""
    entry = BACKENDS[name]
    place = resolve_device(device) if "cuda" in entry.devices else "cpu"
    if "engine" in entry.formats and (
        place == "cpu" or not open_library(name).supports(gpu_at(place).compute_capability)
    ):
        return None
    return place
