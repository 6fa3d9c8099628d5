"""TensorRT-RTX compiles an engine's kernels as it runs, once for each batch size. This keeps that cost down."""

from typing import Any

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.backends.tensorrt.caches import read_cache, write_cache
from dgdeploy.runtime.backends.tensorrt.library import Library
from dgdeploy.runtime.stored.engine_record import BatchProfile


class KernelCache:
    """One engine's compiled kernels, shared by its execution contexts and stored between processes.

    Every call needs the GPU's CUDA context to be current.
    """

    def __init__(self, library: Library, engine: Any, name: str) -> None:
        self._library, self._engine, self._name = library, engine, name
        self._maker = self._required(engine.create_runtime_config())
        self._cache = self._required(self._maker.create_runtime_cache())
        self._stored = read_cache(name)
        if self._stored and not self._cache.deserialize(self._stored):  # as after a change of driver
            library.errors.clear()

    def runtime_config(self) -> Any:
        """The settings for one more execution context."""
        trt, config = self._library.trt, self._required(self._engine.create_runtime_config())
        # By default a new shape runs on stand-in kernels for a while, and the probe would check only those.
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        self._required(config.set_runtime_cache(self._cache))
        return config

    def store(self) -> None:
        serialized = self._cache.serialize()
        if serialized is not None and (content := bytes(serialized)) != self._stored:
            write_cache(self._name, content)
            self._stored = content

    def _required(self, result: Any) -> Any:
        if result is None or result is False:
            raise DgdeployError(f"tensorrt-rtx cannot start ({self._library.take_error()})", "See `dgdeploy doctor`.")
        return result


def sizes_to_compile(batch: BatchProfile) -> list[int]:
    """Ascending. Each batch is at least half of the next of these."""
    powers = (2**exponent for exponent in range(batch.max.bit_length()))
    return sorted({batch.min, batch.opt, batch.max, *(size for size in powers if size > batch.min)})
