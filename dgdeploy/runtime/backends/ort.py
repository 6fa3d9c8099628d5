"""ONNX Runtime, and its CPU provider."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from dgdeploy.data.pixels import usable_cores
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import Manifest, TensorSpec
from dgdeploy.runtime.artifact import Artifact, read_onnx
from dgdeploy.runtime.backends.base import Backend, Tensors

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
    if device == "cpu" and gains_from_edits(artifact.manifest):
        from dgdeploy.runtime.layout_edits import for_cpu  # onnx is slow to import

        int8 = artifact.manifest is not None and artifact.manifest.precision == "int8"
        return OrtCpuBackend(for_cpu(read_onnx(artifact.path)).SerializeToString(), int8=int8)
    if device == "cpu":
        return OrtCpuBackend(artifact.path)
    from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend

    return OrtCudaBackend(artifact.path, device)


def gains_from_edits(manifest: Manifest | None) -> bool:
    if not (export := manifest and manifest.export):
        return False
    return export.precision == "int8" or (export.precision == "fp32" and "closed-form" in export.lowering)


class OrtBackend(Backend):
    name = "onnxruntime"

    def __init__(self, model: Path | bytes, options: onnxruntime.SessionOptions, provider: Provider) -> None:
        options.log_severity_level = FATAL_ONLY
        # Left to itself it starts a thread for each core of the host, and pins them to cores that we may not have.
        if usable_cores() != os.cpu_count():
            options.intra_op_num_threads = usable_cores()
        try:
            # Without enable_fallback=0, a failure to load or run is retried on the CPU.
            self._session = onnxruntime.InferenceSession(
                model, options, providers=[provider], enable_fallback=0, disabled_optimizers=SLOWING_OPTIMISERS
            )
        except Exception as error:  # its errors share no narrower base
            raise DgdeployError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load "
                f"{model if isinstance(model, Path) else 'the model'} on {self.device} ({first_line(error)})",
                "Export it again, or see `dgdeploy doctor`.",
            ) from error
        self.inputs = [_spec(argument) for argument in self._session.get_inputs()]
        self._output_names = [argument.name for argument in self._session.get_outputs()]

    def close(self) -> None:
        del self._session  # its arena holds the memory of the largest batch so far


class OrtCpuBackend(OrtBackend):
    device = "cpu"

    def __init__(self, model: Path | bytes, *, int8: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        # This guards INT8 sums against overflow, at half the speed even where they cannot overflow.
        if not int8 or int8_sums_overflow():
            options.add_session_config_entry("session.x64quantprecision", "1")
        # Threads that spin between batches would take the cores from those that decode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        super().__init__(model, options, ("CPUExecutionProvider", {}))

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
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    [sums] = session.run(None, {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)})
    return bool((sums != 64 * 255 * 127).any())


def _spec(argument: onnxruntime.NodeArg) -> TensorSpec:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in argument.shape)
    return TensorSpec(name=argument.name, dtype=NUMPY_TYPES.get(element, element), shape=shape)
