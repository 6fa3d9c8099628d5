"""Telling what a MODEL path is, and reading its manifest."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from dgdeploy.errors import DgdeployError
from dgdeploy.files import digest, stamp
from dgdeploy.manifest import ONNX_METADATA_KEY, RUN_MANIFEST, ClassifierInfo, Manifest, TensorSpec, parse_stored
from dgdeploy.runtime.stored.checkpoint import has_checkpoint, read_checkpoint
from dgdeploy.runtime.stored.engine_record import EngineRecord, read_engine

if TYPE_CHECKING:
    import onnx

Format = Literal["run", "onnx", "engine", "program"]

GRAPH_FIELD, METADATA_FIELD, FUNCTION_FIELD, KEY_FIELD, VALUE_FIELD = 7, 14, 25, 1, 2  # as onnx.proto numbers them


@dataclass(frozen=True)
class Artifact:
    path: Path
    format: Format
    manifest: Manifest | None  # None for a .pt2, or for a model that another tool exported
    engine: EngineRecord | None = None
    plan: bytes = field(default=b"", repr=False)  # an engine's content, checked against its record
    altered: bool = False  # an export that no digest vouches for, so that its probe must
    as_written: bool = False  # to be run with no edit for speed, as checks do
    weights: bytes = field(default=b"", repr=False)  # a run's, checked against its manifest
    stamp: str | None = None  # an ONNX file's, from before its manifest was read

    def require_unchanged(self) -> None:
        """After reading an ONNX file again: a newer graph would run with the older one's classes."""
        if self.stamp and self.stamp != stamp(self.path):
            raise DgdeployError(f"{self.path} changed while it was being read", "Try again once it has been written.")

    @property
    def classifier(self) -> ClassifierInfo | None:
        return self.manifest.classifier if self.manifest else None

    @property
    def fingerprint(self) -> str:
        """Tells one classifier from another, wherever it is kept. Its record holds a digest of its content."""
        record = self.engine or self.manifest
        unchecked = b"" if self.manifest and self.manifest.weights_sha256 else self.weights  # as in format 1
        return digest((record.model_dump_json().encode() if record else b"") + unchecked)


def open_artifact(path: Path, *, accept_changed: bool = False) -> Artifact:
    """`accept_changed` lets through an export whose digest is wrong, for `Session.of` to check."""
    remedy = "Name a run folder, an .onnx file or an .engine file."
    if not path.exists():
        raise DgdeployError(f"The model {path} does not exist", remedy)
    if path.is_dir():
        if not has_checkpoint(path):
            raise DgdeployError(f"{path} is not a run: it has no {RUN_MANIFEST}", remedy)
        described, weights = read_checkpoint(path)
        return Artifact(path, "run", described, weights=weights)
    if path.is_file() and path.suffix.lower() == ".onnx":
        before = stamp(path)
        return replace(_open_onnx(path, accept_changed), stamp=before)
    if path.is_file() and path.suffix.lower() == ".engine":
        plan, record = read_engine(path)
        return Artifact(path, "engine", record.manifest, record, plan)
    if path.suffix.lower() == ".pt2":
        return Artifact(path, "program", None)
    raise DgdeployError(f"{path} is not a model", remedy)


def read_onnx(path: Path) -> "onnx.ModelProto":
    """An export comes with all its weights. Another tool's model may be too large for that."""
    import onnx

    from dgdeploy.runtime.stored import external_data

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise _not_onnx(path) from error
    if not model.graph.output or not _is_well_formed(model.graph):
        raise _not_onnx(path)
    tensors = list(external_data.external_tensors(model))
    external_data.require_data_beside(path, tensors)
    if any(entry.key == ONNX_METADATA_KEY for entry in model.metadata_props):
        external_data.take_in(path, tensors)
    return model


def graph_digest(model: "onnx.ModelProto") -> str:
    return digest(b"".join(part.SerializeToString() for part in (model.graph, *model.functions)))


def graph_specs(model: "onnx.ModelProto", source: object = "the model") -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs that a caller must feed, and the outputs."""
    weights = {tensor.name for tensor in model.graph.initializer}  # old exporters list these as inputs too
    inputs = [_spec(value, source) for value in model.graph.input if value.name not in weights]
    return inputs, [_spec(value, source) for value in model.graph.output]


def _spec(value: "onnx.ValueInfoProto", source: object) -> TensorSpec:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise DgdeployError(f"{value.name!r} of {source} is not a tensor", "Export it with tensors in and out.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return TensorSpec(name=value.name, dtype=tensor_dtype_to_np_dtype(tensor.elem_type).name, shape=shape)


def _is_well_formed(graph: "onnx.GraphProto") -> bool:
    """As far as our own code reads it. Protobuf lets through unknown types, and names that are wrong or not text."""
    from onnx.helper import get_all_tensor_dtypes

    boundary = [*graph.input, *graph.output]
    types = {value.type.tensor_type.elem_type for value in boundary} - {0} | {t.data_type for t in graph.initializer}
    defined = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    defined |= {tensor.values.name for tensor in graph.sparse_initializer}
    defined |= {name for node in graph.node for name in node.output}
    used = {value.name for value in graph.output} | {name for node in graph.node for name in node.input}
    words = [*defined, *(word for node in graph.node for word in (node.name, node.op_type))]
    return types <= set(get_all_tensor_dtypes()) and used <= defined and all(isinstance(word, str) for word in words)


def _open_onnx(path: Path, accept_changed: bool) -> Artifact:
    """Read the metadata as plain protobuf fields, since importing onnx would be a large part of a cold start."""
    try:
        fields = _fields(path.read_bytes())
        entries = [dict(_fields(content)) for number, content in fields if number == METADATA_FIELD]
    except DecodeError as error:
        raise _not_onnx(path) from error
    graph = b"".join(content for number, content in fields if number == GRAPH_FIELD)  # as protobuf merges them
    if not graph:
        raise _not_onnx(path)
    if any(b"location" in content for number, content in fields if number != METADATA_FIELD):
        read_onnx(path)  # it may name other files, which this checks
    metadata = {entry.get(KEY_FIELD): entry.get(VALUE_FIELD, b"") for entry in entries}
    stored = metadata.get(ONNX_METADATA_KEY.encode())
    manifest = None if stored is None else parse_stored(Manifest, stored, path)
    if not (manifest and manifest.export and manifest.export.graph_digest):
        return Artifact(path, "onnx", manifest)
    functions = b"".join(content for number, content in fields if number == FUNCTION_FIELD)
    if manifest.export.graph_digest == digest(graph + functions):
        return Artifact(path, "onnx", manifest)
    # The digest of an older export leaves its functions out, so its probe vouches for them.
    if manifest.export.checked_as_written or manifest.export.graph_digest != digest(graph):
        read_onnx(path)  # which refuses one that is too damaged to load
        cause = f"{path} is damaged, or another tool has changed it since it was exported"
        if not manifest.export.probe:
            raise DgdeployError(f"{cause}, and it has no probe to check that by", "Copy or export it again.")
        if not accept_changed:
            raise DgdeployError(
                cause,
                "Copy or export it again. If another tool only saved it again, pass --accept-changed "
                "(`accept_changed=True` in Python) to check it and use it.",
            )
    return Artifact(path, "onnx", manifest, altered=True, as_written=True)


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    fields = ((entry.field_number, entry.data) for entry in UnknownFieldSet(Empty.FromString(message)))
    return [(number, content) for number, content in fields if isinstance(content, bytes)]


def _not_onnx(path: Path) -> DgdeployError:
    return DgdeployError(f"{path} is damaged, or is not an ONNX file", "Copy or export it again.")
