"""OpenVINO, on Intel, AMD and Arm processors."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from onnx.inliner import inline_local_functions

from dgdeploy.cores import usable_cores
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact, graph_specs, read_onnx
from dgdeploy.runtime.backends.base import Backend, Tensors
from dgdeploy.runtime.graph.edits import bypass
from dgdeploy.runtime.graph.int8 import idle_clips

TELEMETRY_MODULE = "openvino_telemetry"
SETTINGS: dict[str, object] = {
    "INFERENCE_PRECISION_HINT": "f32",  # otherwise BF16 or FP16, on processors that have them
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",  # otherwise it quantises activations that the graph leaves in float
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_CPU_PINNING": "NO",  # the cores are shared with the threads that decode images
}


def _import_without_telemetry() -> ModuleType:
    """Importing openvino sends an event and writes to the home folder, unless its telemetry cannot be imported."""
    blocked = sys.modules.setdefault(TELEMETRY_MODULE, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules[TELEMETRY_MODULE]
    return openvino


openvino = _import_without_telemetry()


def check(name: str, device: str) -> str:
    return str(openvino.__version__).split("-")[0]


def load(artifact: Artifact, device: str) -> Backend:
    graph = read_onnx(artifact.path)
    inputs, outputs = graph_specs(graph)
    source: Path | bytes = artifact.path
    # OpenVINO does not expand the custom-op lowering's functions, and each clip would cost it a pass over a map.
    if (clips := idle_clips(graph.graph)) or graph.functions:
        bypass(graph.graph, clips)
        source = inline_local_functions(graph).SerializeToString()
    try:
        backend = OpenVinoBackend(openvino.Core().read_model(source), inputs, outputs)
    except RuntimeError as error:
        # Its messages start with the places in its own source that they passed through.
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and " src/" not in line]
        raise DgdeployError(
            f"OpenVINO cannot load {artifact.path} ({' '.join(lines)[:300]})", "Pass --backend onnxruntime."
        ) from error
    if artifact.manifest and artifact.manifest.precision == "int8":
        backend.probe_remedy = (
            "The sums of an older INT8 export overflow on x86 processors without VNNI: "
            "export it again, or pass --backend onnxruntime."
        )
    return backend


class OpenVinoBackend(Backend):
    name = "openvino"
    device = "cpu"

    def __init__(
        self, model: Any, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], streams: int = 1
    ) -> None:
        self.inputs, self._output_names = inputs, [spec.name for spec in outputs]
        settings = SETTINGS | {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": usable_cores()}
        self.compiled = openvino.Core().compile_model(model, "CPU", settings)
        self.load_for_streams = partial(OpenVinoBackend, model, inputs, outputs, usable_cores())
        self._idle_requests: SimpleQueue = SimpleQueue()
        for _ in range(streams):
            self._idle_requests.put(self.compiled.create_infer_request())

    def run(self, feeds: Tensors) -> Tensors:
        request = self._idle_requests.get()
        try:
            results = request.infer(feeds, share_inputs=False, share_outputs=False)
        finally:
            self._idle_requests.put(request)
        return dict(zip(self._output_names, results.to_tuple(), strict=True))
