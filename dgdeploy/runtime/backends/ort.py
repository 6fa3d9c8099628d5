"""ONNX Runtime, and its CPU provider."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from dgdeploy.choices import Precision
from dgdeploy.cores import usable_cores
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact, read_onnx
from dgdeploy.runtime.backends.base import Backend, Tensors

if TYPE_CHECKING:
    import onnx

NUMPY_TYPES = {"float": "float32", "double": "float64", "string": "object"}
FATAL_ONLY = 4  # whatever it would log as an error, it also raises
# It moves a Q ahead of a float MaxPool, onto an integer kernel that is forty times slower.
SLOWING_OPTIMISERS = ["QDQPropagationTransformer"]

Provider = tuple[str, dict[str, str]]


def check(name: str, device: str) -> str:
    if device != "cpu":
        from dgdeploy.runtime.backends.ort_cuda import require_cuda_provider

        require_cuda_provider()
    return onnxruntime.__version__


def load(artifact: Artifact, device: str) -> Backend:
    if device != "cpu":
        from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend

        return OrtCudaBackend(artifact.path, device)
    export = artifact.manifest.export if artifact.manifest else None
    if export and export.cpu_edits and not artifact.as_written:
        return OrtCpuBackend.edited(read_onnx(artifact.path), export.precision, artifact.path)
    # Older exports and other tools' files may have INT8 weights of 8 bits.
    guarded = not export or (export.precision == "int8" and not export.checked_as_written and int8_sums_overflow())
    # Kept for the streams, since the file may be replaced meanwhile. An altered one may name other files.
    model = artifact.path.read_bytes() if artifact.classifier and not artifact.altered else artifact.path
    return OrtCpuBackend(model, artifact.path, guarded=guarded)


class OrtBackend(Backend):
    name = "onnxruntime"

    def __init__(
        self,
        model: Path | bytes,
        options: onnxruntime.SessionOptions,
        provider: Provider,
        origin: Path | None = None,
        disabled_optimisers: Sequence[str] = (),
    ) -> None:
        options.log_severity_level = FATAL_ONLY
        # Left to itself it starts a thread for each core of the host, and pins them to cores that we may not have.
        if not options.intra_op_num_threads and usable_cores() != os.cpu_count():
            options.intra_op_num_threads = usable_cores()
        try:
            # Without enable_fallback=0, a failure to load or run is retried on the CPU.
            self._session = onnxruntime.InferenceSession(
                model, options, providers=[provider], enable_fallback=0, disabled_optimizers=list(disabled_optimisers)
            )
        except Exception as error:  # its errors share no narrower base
            raise DgdeployError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load "
                f"{model if isinstance(model, Path) else origin or 'the model'} on {self.device} ({first_line(error)})",
                "Export it again, or see `dgdeploy doctor`.",
            ) from error
        self.inputs = [_spec(argument) for argument in self._session.get_inputs()]
        self._output_names = [argument.name for argument in self._session.get_outputs()]

    def close(self) -> None:
        self.load_for_streams = None
        del self._session  # its arena holds the memory of the largest batch so far


class OrtCpuBackend(OrtBackend):
    """With its defaults, it computes what a plain ONNX Runtime session does."""

    device = "cpu"

    def __init__(
        self,
        model: Path | bytes,
        origin: Path | None = None,
        *,
        guarded: bool = False,
        disabled_optimisers: Sequence[str] = (),
        threads: int = 0,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if guarded:  # against overflow in INT8 sums, at half their speed
            options.add_session_config_entry("session.x64quantprecision", "1")
        # Threads that spin between batches would take the cores from those that decode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        super().__init__(model, options, ("CPUExecutionProvider", {}), origin, disabled_optimisers)
        if isinstance(model, bytes):
            self.load_for_streams = partial(
                OrtCpuBackend, model, origin, guarded=guarded, disabled_optimisers=disabled_optimisers, threads=1
            )

    @classmethod
    def edited(cls, model: "onnx.ModelProto", precision: Precision, origin: Path | None = None) -> "OrtCpuBackend":
        """It changes `model`."""
        from dgdeploy.runtime.graph.cpu import fit_to_cpu  # onnx is slow to import

        fit_to_cpu(model, precision)
        return cls(model.SerializeToString(), origin, disabled_optimisers=SLOWING_OPTIMISERS)

    def run(self, feeds: Tensors) -> Tensors:
        return dict(zip(self._output_names, self._session.run(None, feeds), strict=True))


@cache
def int8_sums_overflow() -> bool:
    """Try the largest products, whose sums saturate on x86 processors without VNNI."""
    from onnx.parser import parse_model

    model = parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        largest (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y) { y = MatMulInteger(x, w) }"""
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    [sums] = session.run(None, {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)})
    return bool((sums != 64 * 255 * 127).any())


def _spec(argument: onnxruntime.NodeArg) -> TensorSpec:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in argument.shape)
    return TensorSpec(name=argument.name, dtype=NUMPY_TYPES.get(element, element), shape=shape)
