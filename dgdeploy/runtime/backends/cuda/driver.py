"""The CUDA driver API, with its status codes turned into errors."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as api

from dgdeploy.errors import DgdeployError, batch_too_large


def call(function: str, *arguments: object) -> Any:
    """Call a driver function, and return its one result if it has one."""
    status, *results = getattr(api, function)(*arguments)
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise batch_too_large(f"{function} failed with {status.name}")
    if status != api.CUresult.CUDA_SUCCESS:
        raise DgdeployError(f"{function} failed with {status.name}", "See `dgdeploy doctor`.")
    return results[0] if results else None


class Context:
    """A GPU's primary context: the one that TensorRT, PyTorch and ONNX Runtime also use."""

    def __init__(self, index: int) -> None:
        call("cuInit", 0)
        # Never released: that could destroy it under another library, or under an engine that is not yet collected.
        self._handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", index))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it the calling thread's, then put back whichever was."""
        call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")


class Buffer:
    """Device memory with a pinned twin on the host. Only copies to and from pinned memory are asynchronous."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)
        self._host = int(call("cuMemHostAlloc", self.size, 0))
        try:
            self.address = int(call("cuMemAlloc", self.size))
        except DgdeployError:
            call("cuMemFreeHost", self._host)
            raise

    def host_view(self, shape: tuple[int, ...], dtype: str | np.dtype) -> np.ndarray:
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self._host))
        return np.ndarray(shape, dtype, buffer=memory)

    def upload(self, size: int, stream: Any) -> None:
        call("cuMemcpyHtoDAsync", self.address, self._host, size, stream)

    def download(self, size: int, stream: Any) -> None:
        call("cuMemcpyDtoHAsync", self._host, self.address, size, stream)

    def free(self) -> None:
        call("cuMemFree", self.address)
        call("cuMemFreeHost", self._host)
