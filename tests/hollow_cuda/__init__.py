"""Hollow CUDA libraries, on which the real CUDA code of PyTorch and ONNX Runtime runs without a GPU.

They show where nodes are placed, whether devices and types agree, what waits for the device, and what is captured in
a graph. Kernels do nothing, so they show nothing about values or speed. TensorRT does not run on them.

    on_hollow_gpus(function, *arguments)        in a test
    python -m tests.hollow_cuda COMMAND...      by hand
"""

import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pytest

from tests.hollow_cuda.libraries import build, why_unavailable

ADA, TURING = "cuda:0", "cuda:1"  # compute capability 8.9, which trains in BF16, and 7.5, which trains in FP16


def on_hollow_gpus(function, /, *arguments, **options):
    """Call a module-level function in a child process that has the two GPUs above. All tests share that process."""
    if reason := why_unavailable():
        pytest.skip(reason)
    try:
        return _child().submit(function, *arguments, **options).result()
    except BrokenProcessPool:
        _child.cache_clear()  # so that one crash fails one test
        raise


def count(what):
    """In the child: the number of "waits" for a device so far, or of "graph_launches"."""
    return _variable(what).value


@contextmanager
def no_kernels():
    """In the child: each launch fails, as on a GPU that the library was not compiled for."""
    _variable("lacks_kernels").value = True
    try:
        yield
    finally:
        _variable("lacks_kernels").value = False


def _variable(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcudart.so.13"), f"hollow_{name}")


@cache
def _built():
    folder = TemporaryDirectory(prefix="hollow-cuda-")
    return folder, build(Path(folder.name))


@cache
def _child():
    child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, _built()[1]):
        child.submit(int).result()  # which starts it
    return child
