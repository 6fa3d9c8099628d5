"""Finding out whether there is a usable NVIDIA GPU, by asking the driver itself: no torch, no cuda-python."""

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dgdeploy.errors import DgdeployError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
STUB_LIBRARY, NO_DEVICE = 34, 100  # the CUresult values that a machine without a GPU gives
MULTIPROCESSORS, INTEGRATED, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 18, 75, 76  # CUdevice_attribute values
BOARD_MODEL = Path("/proc/device-tree/model")
NVIDIA_PCI_VENDOR, DISPLAY_PCI_CLASS = "0x10de", "0x03"
USE_CUDA_12 = "install the builds for CUDA 12 with the commands that `dgdeploy doctor` prints"


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str  # such as "8.7"
    memory_bytes: int
    # Every Jetson Orin has one name and one compute capability. These two tell them apart.
    multiprocessors: int = 0
    board: str | None = None  # only for a GPU that is part of the board; most containers hide it


@dataclass(frozen=True)
class Driver:
    gpus: tuple[Gpu, ...] = ()
    cuda_version: tuple[int, int] | None = None  # the newest CUDA that it supports
    why_no_gpu: str = ""
    broken: bool = False  # there is a GPU, and it cannot be used


def resolve_device(device: str) -> str:
    """Turn "auto", "cpu", "cuda" or "cuda:N" into "cpu" or "cuda:N"."""
    index = asked_gpu_index(device)
    if device == "cpu":
        return "cpu"
    driver = find_driver()
    if driver.broken:
        raise DgdeployError(
            f"This machine has an NVIDIA GPU that cannot be used: {driver.why_no_gpu}",
            "Install or repair the driver until `nvidia-smi` works, or pass --device cpu.",
        )
    if index is None:
        return "cuda:0" if driver.gpus else "cpu"
    if not driver.gpus:
        raise DgdeployError(
            f"--device {device} needs an NVIDIA GPU, but {driver.why_no_gpu}",
            "Use a machine with one, or pass --device cpu.",
        )
    if index >= len(driver.gpus):
        known = ", ".join(f"cuda:{number} ({gpu.name})" for number, gpu in enumerate(driver.gpus))
        raise DgdeployError(f"There is no GPU {device}", f"Choose from {known}.")
    return f"cuda:{index}"


def asked_gpu_index(device: str) -> int | None:
    """The N of "cuda:N", or None for "auto" and "cpu"."""
    if device in ("auto", "cpu"):
        return None
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise DgdeployError(f"There is no device {device!r}", "Choose from auto, cpu, cuda and cuda:N.")
    return int(match[1] or 0)


def gpu_index(resolved: str) -> int:
    return int(resolved.removeprefix("cuda:"))


def gpu_at(resolved: str) -> Gpu:
    return find_driver().gpus[gpu_index(resolved)]


def require_driver_for(package: str, cuda_version: str | None) -> None:
    """Refuse a package built for a later major version of CUDA than the driver's. Minor versions are compatible."""
    supported = find_driver().cuda_version
    if cuda_version and supported and int(cuda_version.split(".")[0]) > supported[0]:
        otherwise = USE_CUDA_12 if supported[0] == 12 else f"install a build of {package} for CUDA {supported[0]}"
        raise DgdeployError(
            f"{package} is built for CUDA {cuda_version}, and the driver supports only {supported[0]}.{supported[1]}",
            f"Update the NVIDIA driver, {otherwise}, or pass --device cpu.",
        )


@cache
def find_driver() -> Driver:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Driver(why_no_gpu="CUDA_VISIBLE_DEVICES hides every GPU")
    try:
        library = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return Driver(why_no_gpu=f"no NVIDIA driver is installed ({DRIVER_LIBRARY} is missing)", broken=has_hardware())
    try:
        _call(library, "cuInit", 0)
        version = _integer(library, "cuDriverGetVersion")
        gpus = tuple(_describe(library, index) for index in range(_integer(library, "cuDeviceGetCount")))
    except _DriverError as error:
        return Driver(why_no_gpu=str(error), broken=error.code not in (STUB_LIBRARY, NO_DEVICE) or has_hardware())
    return Driver(gpus, (version // 1000, version % 1000 // 10), "" if gpus else "the NVIDIA driver finds none")


def has_hardware(root: Path = Path("/")) -> bool:
    """Whether Linux shows an NVIDIA GPU, with or without a working driver."""
    if any(any(root.glob(node)) for node in ("dev/nvidia[0-9]*", "dev/nvgpu", "dev/nvhost-gpu")):
        return True
    in_container = any((root / mark).exists() for mark in (".dockerenv", "run/.containerenv"))
    if in_container or "KUBERNETES_SERVICE_HOST" in os.environ:
        return False  # a container sees its host's bus, including GPUs that it was not given
    return any(
        vendor.read_text().strip() == NVIDIA_PCI_VENDOR
        and vendor.with_name("class").read_text().startswith(DISPLAY_PCI_CLASS)
        for vendor in root.glob("sys/bus/pci/devices/*/vendor")
    )


class _DriverError(Exception):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(description)
        self.code = code


def _call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if code := getattr(library, function)(*arguments):
        name = ctypes.c_char_p()
        library.cuGetErrorName(code, ctypes.pointer(name))
        raise _DriverError(code, f"the NVIDIA driver reports {(name.value or b'an error').decode()} ({code})")


def _integer(library: ctypes.CDLL, function: str, *arguments: int) -> int:
    result = ctypes.c_int()
    _call(library, function, ctypes.pointer(result), *arguments)
    return result.value


def _describe(library: ctypes.CDLL, index: int) -> Gpu:
    handle = _integer(library, "cuDeviceGet", index)
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    _call(library, "cuDeviceGetName", name, len(name), handle)
    _call(library, "cuDeviceTotalMem_v2", ctypes.pointer(memory), handle)
    major, minor, multiprocessors, integrated = (
        _integer(library, "cuDeviceGetAttribute", key, handle)
        for key in (CAPABILITY_MAJOR, CAPABILITY_MINOR, MULTIPROCESSORS, INTEGRATED)
    )
    return Gpu(name.value.decode(), f"{major}.{minor}", memory.value, multiprocessors, _board() if integrated else None)


def _board() -> str | None:
    try:
        return BOARD_MODEL.read_text(errors="replace").strip("\0\n ") or None
    except OSError:
        return None
