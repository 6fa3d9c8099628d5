"""Telling what a MODEL path is, and reading its manifest."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from dgdeploy.errors import DgdeployError
from dgdeploy.files import digest
from dgdeploy.manifest import ONNX_METADATA_KEY, RUN_MANIFEST, ClassifierInfo, Manifest, TensorSpec, parse_stored
from dgdeploy.runtime.checkpoint import has_checkpoint, read_checkpoint
from dgdeploy.runtime.engine_record import EngineRecord, read_plan, read_record

if TYPE_CHECKING:
    import onnx

Format = Literal["run", "onnx", "engine", "program"]

GRAPH_FIELD, METADATA_FIELD, KEY_FIELD, VALUE_FIELD = 7, 14, 1, 2  # as onnx.proto numbers them


@dataclass(frozen=True)
class Artifact:
    path: Path
    format: Format
    manifest: Manifest | None  # None for a .pt2, or for a model that another tool exported
    engine: EngineRecord | None = None
    plan: bytes = field(default=b"", repr=False)  # an engine's content, checked against its record
    altered: bool = False  # an ONNX graph that is not the one exported: damaged, or saved again by another tool
    weights: bytes = field(default=b"", repr=False)  # a run's, checked against its manifest

    @property
    def classifier(self) -> ClassifierInfo | None:
        return self.manifest.classifier if self.manifest else None

    @property
    def fingerprint(self) -> str:
        """Tells one classifier from another, wherever it is kept. Its record holds a digest of its content."""
        record = self.engine or self.manifest
        unchecked = b"" if self.manifest and self.manifest.weights_sha256 else self.weights  # as in format 1
        return digest((record.model_dump_json().encode() if record else b"") + unchecked)


def open_artifact(path: Path) -> Artifact:
    remedy = "Name a run folder, an .onnx file or an .engine file."
    if not path.exists():
        raise DgdeployError(f"The model {path} does not exist", remedy)
    if path.is_dir():
        if not has_checkpoint(path):
            raise DgdeployError(f"{path} is not a run: it has no {RUN_MANIFEST}", remedy)
        described, weights = read_checkpoint(path)
        return Artifact(path, "run", described, weights=weights)
    if path.suffix.lower() == ".onnx":
        graph, stored = _graph_and_manifest(path)
        manifest = None if stored is None else parse_stored(Manifest, stored, path)
        exported = manifest.export.graph_digest if manifest and manifest.export else None
        return Artifact(path, "onnx", manifest, altered=exported is not None and exported != digest(graph))
    if path.suffix.lower() == ".engine":
        record = read_record(path)
        return Artifact(path, "engine", record.manifest, record, read_plan(path, record))
    if path.suffix.lower() == ".pt2":
        return Artifact(path, "program", None)
    raise DgdeployError(f"{path} is not a model", remedy)


def read_onnx(path: Path) -> "onnx.ModelProto":
    import onnx

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise _not_onnx(path) from error
    if not model.graph.output:
        raise _not_onnx(path)
    return model


def graph_specs(model: "onnx.ModelProto") -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs that a caller must feed, and the outputs."""
    weights = {tensor.name for tensor in model.graph.initializer}  # old exporters list these as inputs too
    inputs = [_spec(value) for value in model.graph.input if value.name not in weights]
    return inputs, [_spec(value) for value in model.graph.output]


def _spec(value: "onnx.ValueInfoProto") -> TensorSpec:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise DgdeployError(f"The model's {value.name!r} is not a tensor", "Export it with tensors in and out.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return TensorSpec(name=value.name, dtype=tensor_dtype_to_np_dtype(tensor.elem_type).name, shape=shape)


def _graph_and_manifest(path: Path) -> tuple[bytes, bytes | None]:
    """Read the metadata as plain protobuf fields, since importing onnx would be a large part of a cold start."""
    try:
        fields = _fields(path.read_bytes())
        entries = [dict(_fields(content)) for number, content in fields if number == METADATA_FIELD]
    except DecodeError as error:
        raise _not_onnx(path) from error
    if GRAPH_FIELD not in dict(fields):
        raise _not_onnx(path)
    metadata = {entry.get(KEY_FIELD): entry.get(VALUE_FIELD, b"") for entry in entries}
    return dict(fields)[GRAPH_FIELD], metadata.get(ONNX_METADATA_KEY.encode())


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    fields = ((entry.field_number, entry.data) for entry in UnknownFieldSet(Empty.FromString(message)))
    return [(number, content) for number, content in fields if isinstance(content, bytes)]


def _not_onnx(path: Path) -> DgdeployError:
    return DgdeployError(f"{path} is damaged, or is not an ONNX file", "Copy or export it again.")
