"""Running a graph that is in memory, for checks."""

from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Manifest
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.graph.edits import with_fp16_rounding
from dgdeploy.runtime.session import Session


class GraphSession(Session):
    """ONNX Runtime on the CPU, with no edit but for rounding an FP16 graph as a GPU would."""

    def __init__(self, graph: onnx.ModelProto, manifest: Manifest | None = None, path: Path | None = None) -> None:
        self.graph = graph
        try:
            executed = with_fp16_rounding(graph) if manifest and manifest.precision == "fp16" else graph
            backend = OrtCpuBackend(executed.SerializeToString())
        except EncodeError as error:
            raise DgdeployError(
                "The model is over ONNX's limit of 2 GB for one file", "Export a smaller one."
            ) from error
        super().__init__(backend, manifest, path)
