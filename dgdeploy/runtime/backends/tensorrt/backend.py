"""Running an engine."""

import logging
import weakref
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dgdeploy.errors import DgdeployError, first_line, is_out_of_memory, listing
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact
from dgdeploy.runtime.backends.base import Backend, Pending, Tensors
from dgdeploy.runtime.backends.tensorrt.library import Library, open_library
from dgdeploy.runtime.backends.tensorrt.plugins import load_plugins
from dgdeploy.runtime.backends.tensorrt.rtx import KernelCache, sizes_to_compile
from dgdeploy.runtime.device import find_driver, gpu_at, gpu_index, require_driver_for
from dgdeploy.runtime.feeds import batch_size, has_batch
from dgdeploy.runtime.stored.engine_record import BatchProfile, EngineRecord, Target, checked_plugins

if TYPE_CHECKING:
    from dgdeploy.runtime.backends.cuda.driver import Context
    from dgdeploy.runtime.backends.cuda.lane import Layouts, Shapes
    from dgdeploy.runtime.backends.cuda.pipeline import Pipeline

log = logging.getLogger(__name__)


def check(name: str, device: str) -> str:
    library = open_library(name)
    try:
        from cuda.bindings import __version__ as bindings_version
        from cuda.bindings import driver  # noqa: F401
    except ImportError as error:
        major = (find_driver().cuda_version or (12, 0))[0]
        raise DgdeployError(
            f"{name} needs cuda-python for device memory ({first_line(error)})",
            f"Run `pip install 'cuda-python>=12.6.2,<{major + 1}'`.",
        ) from error
    require_driver_for("cuda-python", bindings_version)
    require_driver_for(name, _wheel_cuda_version(name))
    return library.version


def load(artifact: Artifact, device: str) -> Backend:
    assert artifact.engine
    plugins = checked_plugins(artifact.path, artifact.engine)
    return TensorRtBackend(artifact.plan, artifact.engine, artifact.path, device, plugins)


class TensorRtBackend(Backend):
    def __init__(
        self, plan: bytes, record: EngineRecord, path: Path, device: str, plugins: Iterable[Path] = ()
    ) -> None:
        from dgdeploy.runtime.backends.cuda.driver import Context
        from dgdeploy.runtime.backends.cuda.pipeline import Pipeline

        self.name, self.device, self.inputs = record.backend, device, record.inputs
        self.max_batch = record.batch.max if record.batch else None
        self.tf32 = record.tf32
        self.probe_remedy = record.rebuild_remedy(path)
        library = open_library(record.backend)
        here = Target.of(gpu_at(device))
        _require_same_setting(library, record, path, here)
        self._context, self._batch = Context(gpu_index(device)), record.batch
        with self._context.current():
            load_plugins(library, plugins, needs_cufft=record.needs_cufft)
            engine = _Engine(library, plan, record, path, here)
        self._engine = weakref.proxy(engine)  # the pipeline owns it, and frees it while the context is current
        self._compiled_sizes: list[int] = []
        self._pipeline = Pipeline(self._context, lambda: _Execution(engine))
        # For callers who never close it.
        self._release = weakref.finalize(self, _close, self._pipeline, self._context, self._engine)

    def run(self, feeds: Tensors) -> Tensors:
        return self.submit(feeds)()

    def submit(self, feeds: Tensors) -> Pending:
        if not self._compiled_sizes:
            return self._pipeline.submit(feeds)
        size = batch_size(feeds, self.inputs) or 0
        padded_size = next(compiled for compiled in self._compiled_sizes if compiled >= size)
        if padded_size == size:
            return self._pipeline.submit(feeds)
        rows = np.arange(padded_size) % size
        padded = {spec.name: feeds[spec.name][rows] for spec in self.inputs if has_batch(spec)}
        pending = self._pipeline.submit(feeds | padded)
        return lambda: {name: output[:size] for name, output in pending().items()}

    def warm_up(self) -> None:
        """Compile a few batch sizes on both streams. From then on, each batch is padded to the next of them."""
        if self._engine.kernels is None or self._batch is None:
            return
        sizes = sizes_to_compile(self._batch)
        log.info("Preparing kernels for batches of %s", listing(sizes, most=40))
        for size in reversed(sizes):  # the largest first, so that buffers are allocated once
            feeds = {spec.name: np.zeros([axis or size for axis in spec.shape], spec.dtype) for spec in self.inputs}
            for pending in [self._pipeline.submit(feeds), self._pipeline.submit(feeds)]:
                pending()
        self._compiled_sizes = sizes
        _store_kernels(self._context, self._engine)  # now, since a server is often killed

    def close(self) -> None:
        self._release()


def _close(pipeline: "Pipeline", context: "Context", engine: "_Engine") -> None:
    try:
        _store_kernels(context, engine)
    finally:
        pipeline.close()


def _store_kernels(context: "Context", engine: "_Engine") -> None:
    if engine.kernels:
        with context.current():
            engine.kernels.store()


class _Engine:
    def __init__(self, library: Library, plan: bytes, record: EngineRecord, path: Path, here: Target) -> None:
        self.kernels: KernelCache | None = None  # first, so that it is freed before the engine and the runtime
        self.library, self.output_names = library, [spec.name for spec in record.outputs]
        library.errors.clear()
        try:
            runtime = library.trt.Runtime(library.logger)
        except TypeError as error:  # how the bindings report a constructor that failed
            cause = f"{library.name} cannot start ({library.take_error()})"
            raise DgdeployError(cause, "See `dgdeploy doctor`.") from error
        self.handle = runtime.deserialize_cuda_engine(plan)
        self._runtime = runtime  # it must outlive the engine
        if self.handle is None:
            cause = f"{library.name} cannot load {path} on {here.gpu} ({library.take_error()})"
            if is_out_of_memory(cause):  # for its weights, which no batch size changes
                raise DgdeployError(cause, "Free some GPU memory, or build from an export with a lower --precision.")
            raise record.refusal(path, cause, None if library.supports(here.compute_capability) else "tensorrt")
        # The buffers take their types from the record, so a difference here would be read as other numbers.
        stored = {spec.name: spec.dtype for spec in (*record.inputs, *record.outputs)}
        self.dtypes = {
            name: np.dtype(library.trt.nptype(self.handle.get_tensor_dtype(name))).name
            for name in map(self.handle.get_tensor_name, range(self.handle.num_io_tensors))
        }
        if self.dtypes != stored:
            raise record.refusal(path, f"{path} has the tensors {self.dtypes}, and its model has {stored}")
        for name in self.dtypes:  # a tensor that holds a shape may be, and a GPU's address for it would crash
            if self.handle.get_tensor_location(name) != library.trt.TensorLocation.DEVICE:
                cause = f"{name!r} of {path} is kept on the CPU, as a shape is"
                raise DgdeployError(cause, "Run the .onnx file with --backend onnxruntime.")
        # Batches and the probe's inputs are allocated by the record's sizes before TensorRT can refuse them.
        for spec in record.inputs:
            if not self._takes(spec, record.batch):
                raise record.refusal(path, f"{path} does not take the sizes that its sidecar gives for {spec.name!r}")
        if library.is_rtx:
            name = f"{library.name} {here.gpu} {record.engine.sha256[:16]}.kernels"
            self.kernels = KernelCache(library, self.handle, name)

    def _takes(self, spec: TensorSpec, batch: BatchProfile | None) -> bool:
        shape = tuple(self.handle.get_tensor_shape(spec.name))
        if shape[1:] != spec.shape[1:]:
            return False
        if shape[:1] != (-1,):  # a profile of one size may be reported as a fixed batch
            return shape[:1] == ((batch.max,) if batch and has_batch(spec) else spec.shape[:1])
        _, _, largest = self.handle.get_tensor_profile_shape(spec.name, 0)
        return has_batch(spec) and batch is not None and batch.max <= largest[0]


class _Execution:
    """An execution context, as a lane's kernel. Contexts cannot be shared between streams."""

    def __init__(self, engine: _Engine) -> None:
        library = engine.library
        self.capturable = not library.is_rtx  # TensorRT-RTX captures its own graphs
        config = engine.kernels.runtime_config() if engine.kernels else None
        self._context = engine.handle.create_execution_context(*([config] if config is not None else []))
        self._config, self._engine = config, engine  # both must outlive the context
        self._require(self._context is not None, "get memory to run in")

    def reshape(self, inputs: "Shapes") -> "Layouts":
        for name, shape in inputs.items():
            self._require(self._context.set_input_shape(name, shape), f"take shape {shape} for {name!r}")
        shapes = {name: self._context.get_tensor_shape(name) for name in self._engine.output_names}
        for name, shape in shapes.items():
            if shape.__len__() < 0 or any(size < 0 for size in shape):  # len() rejects the -1 of an invalid shape
                raise DgdeployError(
                    f"The shape of the output {name!r} does not follow from the inputs' shapes",
                    "Run the .onnx file with --backend onnxruntime.",
                )
        return {name: (tuple(shape), self._engine.dtypes[name]) for name, shape in shapes.items()}

    def bind(self, addresses: dict[str, int]) -> None:
        for name, address in addresses.items():
            self._require(self._context.set_tensor_address(name, address), f"take the memory of {name!r}")

    def enqueue(self, stream: int) -> None:
        self._require(self._context.execute_async_v3(stream), "run the engine")

    def _require(self, succeeded: bool, attempt: str) -> None:
        library = self._engine.library
        if not succeeded:
            raise DgdeployError(
                f"{library.name} could not {attempt} ({library.take_error()})",
                "If memory ran out, rebuild with a lower --max-batch. Otherwise see `dgdeploy doctor`.",
            )


def _require_same_setting(library: Library, record: EngineRecord, path: Path, here: Target) -> None:
    """TensorRT's own refusals do not say what differs, and for another model of GPU it only warns."""
    if record.tensorrt_version != library.version:
        versions = f"{record.backend} {record.tensorrt_version}, and this machine has {library.version}"
        raise record.refusal(path, f"{path} was built by {versions}")
    if record.target and not record.target.matches(here):
        raise record.refusal(path, f"{path} was built for {record.target}, and this is {here}")


def _wheel_cuda_version(name: str) -> str | None:
    """NVIDIA's wheels carry it in their names. A system package, as on a Jetson, already matches its driver."""
    return next(
        (major for major in ("12", "13", "14") if any(metadata.distributions(name=f"{name}-cu{major}-libs"))), None
    )
