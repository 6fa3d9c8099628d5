"""Stand-ins for the NVIDIA driver's library, so that each kind of machine can be tried on any."""

import ctypes
import os
from contextlib import contextmanager
from unittest import mock

from dgdeploy.runtime import device

# Each has a name, and then the values of ATTRIBUTES.
RTX_4090, H100, T4 = ("GeForce RTX 4090", 8, 9, 128, 0), ("H100", 9, 0, 132, 0), ("T4", 7, 5, 40, 0)
AGX_ORIN, ORIN_NANO = ("Orin", 8, 7, 16, 1), ("Orin", 8, 7, 8, 1)
ATTRIBUTES = (device.CAPABILITY_MAJOR, device.CAPABILITY_MINOR, device.MULTIPROCESSORS, device.INTEGRATED)


@contextmanager
def machine(*gpus, cuda_version=13000, init_status=0, installed=True, hardware=False, visible=None):
    def open_library(name, *args, real=ctypes.CDLL, **kwargs):
        if name != device.DRIVER_LIBRARY:
            return real(name, *args, **kwargs)
        if not installed:
            raise OSError(name)
        return DriverLibrary(gpus, cuda_version, init_status)

    with mock.patch.dict(os.environ):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
        device.find_driver.cache_clear()
        with mock.patch("ctypes.CDLL", open_library), mock.patch.object(device, "has_hardware", lambda: hardware):
            device.find_driver()
        try:
            yield
        finally:
            device.find_driver.cache_clear()


def no_gpu():
    return machine(installed=False)


class DriverLibrary:
    def __init__(self, gpus, cuda_version, init_status):
        self.cuInit = lambda flags: init_status
        self.cuDriverGetVersion = lambda out: _answer(out.contents, cuda_version)
        self.cuDeviceGetCount = lambda out: _answer(out.contents, len(gpus))
        self.cuDeviceGet = lambda out, index: _answer(out.contents, index)
        self.cuDeviceGetName = lambda out, length, index: _answer(out, gpus[index][0].encode())
        self.cuDeviceTotalMem_v2 = lambda out, index: _answer(out.contents, 24 * 2**30)
        self.cuDeviceGetAttribute = lambda out, key, index: _answer(
            out.contents, gpus[index][1 + ATTRIBUTES.index(key)]
        )
        self.cuGetErrorName = lambda code, out: _answer(out.contents, b"CUDA_ERROR_SIMULATED")


def _answer(slot, value):
    slot.value = value
    return 0
