"""A stand-in for TensorRT's runtime, which needs a GPU. ONNX Runtime does its arithmetic, on the CPU.

Each name and argument is checked against the real `tensorrt_rtx` class. The builder is never simulated.
"""

import os
import re
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from dgdeploy.runtime.artifact import graph_specs, read_onnx
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.backends.tensorrt import backend
from dgdeploy.runtime.backends.tensorrt.library import Library, open_library
from tests.runtime.simulated_cuda import simulated_cuda
from tests.runtime.simulated_machine import RTX_4090, machine

trt = pytest.importorskip("tensorrt_rtx")

TYPES = {"str": str, "tuple": tuple, "list": list, "bool": bool, "SupportsInt": int, "int": int, "Buffer": bytes}
DTYPES = {"float32": trt.float32, "float16": trt.float16, "uint8": trt.uint8, "int64": trt.int64}


@contextmanager
def simulated_tensorrt(computes, gpu=RTX_4090, max_batch=64):
    """Any plan behaves as the ONNX file `computes`. Add a method's name to `.failing` to have it report failure."""
    rtx = open_library("tensorrt-rtx")
    with machine(gpu), simulated_cuda() as cuda, TemporaryDirectory() as caches:
        os.environ["XDG_CACHE_HOME"] = caches  # `machine` puts the environment back
        world = SimpleNamespace(cuda=cuda, model=computes, max_batch=max_batch, failing=set(), logger=rtx.logger)
        world.reason = ""  # logged with each failure
        world.on_host = set()
        world.compiled = []  # each batch size that a context ran and did not find in its cache
        module = SimpleNamespace(**vars(trt) | {"Runtime": lambda logger: Like(trt.Runtime, Runtime(world), world)})
        with mock.patch.object(backend, "open_library", lambda name: Library(name, module, rtx.logger, rtx.errors)):
            yield world


class Like:
    """Lets through only what the real class would accept."""

    def __init__(self, real, stand_in, world=None):
        vars(self).update(real=real, stand_in=stand_in, world=world)

    def __setattr__(self, name, value):
        assert _accepts(getattr(self.real, name).fset, (value,), {}), f"{name} cannot be set to {value!r}"
        setattr(self.stand_in, name, value)

    def __getattr__(self, name):
        original = getattr(self.real, name)
        if isinstance(original, property):
            return getattr(self.stand_in, name)

        def call(*args, **kwargs):
            assert _accepts(original, args, kwargs), f"{name} does not take {args} and {kwargs}"
            if self.world and name in self.world.failing:
                self.world.logger.log(trt.ILogger.ERROR, f"simulated failure of {name}{self.world.reason}")
                return False if "-> bool" in original.__doc__ else None
            return getattr(self.stand_in, name)(*args, **kwargs)

        return call


def _accepts(method, args, kwargs):
    """The bindings give their signatures only as text."""
    for signature in re.findall(r"\((?:self|arg0): [\w.]+(.*)\) -> ", method.__doc__):
        parameters = re.findall(r", (\w+): ([\w.:]+)( =)?", signature)
        given = dict(zip((name for name, *_ in parameters), args, strict=False)) | kwargs
        fits = (_is_a(given[name], kind) if name in given else default for name, kind, default in parameters)
        if len(given) == len(args) + len(kwargs) and set(given) <= {name for name, *_ in parameters} and all(fits):
            return True
    return False


def _is_a(value, kind):
    name = re.split("[.:]", kind)[-1]
    return issubclass(value.real if isinstance(value, Like) else type(value), TYPES.get(name) or getattr(trt, name))


class Runtime:
    def __init__(self, world):
        self.world = world

    def deserialize_cuda_engine(self, plan):
        assert self.world.cuda.depth
        return Like(trt.ICudaEngine, Engine(self.world), self.world)


class Engine:
    def __init__(self, world):
        self.world, self.model = world, OrtCpuBackend(world.model)
        inputs, outputs = graph_specs(read_onnx(world.model))
        self.specs = {spec.name: spec for spec in (*outputs, *inputs)}  # an order that nothing may rely on
        self.num_io_tensors = len(self.specs)

    def get_tensor_name(self, index):
        return list(self.specs)[index]

    def get_tensor_dtype(self, name):
        return DTYPES[self.specs[name].dtype]

    def get_tensor_shape(self, name):
        return trt.Dims([size or -1 for size in self.specs[name].shape])

    def get_tensor_location(self, name):
        return trt.TensorLocation.HOST if name in self.world.on_host else trt.TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name, profile_index):
        return [trt.Dims([size, *self.specs[name].shape[1:]]) for size in (1, 1, self.world.max_batch)]

    def create_runtime_config(self):
        return Like(trt.IRuntimeConfig, RuntimeConfig(self.world), self.world)

    def create_execution_context(self, config=None):
        assert self.world.cuda.depth
        cache = config.stand_in.cache if config else RuntimeCache(self.world)
        return Like(trt.IExecutionContext, Execution(self, cache), self.world)


class RuntimeConfig:
    def __init__(self, world):
        self.world, self.cache = world, RuntimeCache(world)

    def create_runtime_cache(self):
        return Like(trt.IRuntimeCache, RuntimeCache(self.world), self.world)

    def set_runtime_cache(self, cache):
        self.cache = cache.stand_in
        return True


class RuntimeCache:
    def __init__(self, world):
        self.world, self.sizes = world, set()

    def deserialize(self, blob):
        assert self.world.cuda.depth
        self.sizes = set(blob)
        return True

    def serialize(self):
        assert self.world.cuda.depth
        return bytes(sorted(self.sizes))


class Execution:
    def __init__(self, engine, cache):
        self.engine, self.cuda, self.cache = engine, engine.world.cuda, cache
        self.shapes, self.addresses, self.warm, self.stream = {}, {}, False, None

    def set_input_shape(self, name, shape):
        self.shapes[name], self.warm = shape, False
        return shape[0] <= self.engine.world.max_batch

    def get_tensor_shape(self, name):
        batch = self.shapes[self.engine.model.inputs[0].name][0]
        return trt.Dims([size or (-1 if axis else batch) for axis, size in enumerate(self.engine.specs[name].shape)])

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return name in self.engine.specs

    def execute_async_v3(self, stream):
        assert self.warm or not self.cuda.is_capturing(stream), "a new shape must run once before it is captured"
        assert self.stream in (None, stream), "one context cannot serve two streams"
        self.warm, self.stream = True, stream
        shapes, addresses = dict(self.shapes), dict(self.addresses)
        if (size := next(iter(shapes.values()))[0]) not in self.cache.sizes:
            self.cache.sizes.add(size)
            self.engine.world.compiled.append(size)

        def view(name, shape):
            return np.ndarray(shape, self.engine.specs[name].dtype, self.cuda.device_memory[addresses[name]])

        def compute():
            assert shapes == self.shapes, "the context changed shape under work that was in flight or captured"
            for name, output in self.engine.model.run({name: view(name, shapes[name]) for name in shapes}).items():
                view(name, output.shape)[...] = output

        self.cuda.enqueue(stream, compute)
        return True
