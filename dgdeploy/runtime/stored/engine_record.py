"""`MODEL.engine.json`: what an engine was built from, with what and for what. docs/formats.md specifies each field."""

import platform
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationInfo
from pydantic import model_validator as validator

from dgdeploy.errors import DgdeployError
from dgdeploy.files import sha256, sole_writer
from dgdeploy.manifest import Manifest, Record, TensorSpec, parse_stored, stored_text
from dgdeploy.runtime.device import Gpu
from dgdeploy.runtime.stored.pairs import FilePair

Builder = Literal["tensorrt", "tensorrt-rtx"]


class FileDigest(Record):
    name: Annotated[str, Field(pattern="^[^/]+$")]  # without its folder
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes) -> "FileDigest":
        return cls(name=name, size=len(content), sha256=sha256(content))


class BatchProfile(Record):
    min: PositiveInt
    opt: PositiveInt
    max: PositiveInt

    @validator(mode="after")
    def _is_a_range(self) -> Any:
        if not self.min <= self.opt <= self.max < 2**31:
            raise ValueError("is not a range of batch sizes")
        return self


class Target(Record):
    gpu: str
    compute_capability: str
    platform: str

    @classmethod
    def of(cls, gpu: Gpu) -> "Target":
        system = f"{sys.platform}-{platform.machine().lower()}"
        return cls(gpu=gpu.name, compute_capability=gpu.compute_capability, platform=system)

    def __str__(self) -> str:
        return f"{self.gpu} (compute capability {self.compute_capability}, {self.platform})"


class EngineRecord(Record):
    format_version: PositiveInt = 2
    backend: Builder
    tensorrt_version: str
    target: Target | None  # None for a TensorRT-RTX engine, which any GPU that the release supports can load
    batch: BatchProfile | None  # None if the model's shapes are all fixed
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    engine: FileDigest
    source: FileDigest  # the ONNX file
    checked_on: Target | None  # where the build ran the probe, if it did
    manifest: Manifest | None  # None for a model that another tool exported

    @validator(mode="after")
    def _stored_parts_agree(self, info: ValidationInfo) -> Any:
        if info.context == "stored":
            self.model_dump_json()  # as for a manifest
        export = self.manifest and self.manifest.export
        # Another tool may have fixed the batch since the export.
        if export and [(s.name, s.shape[1:]) for s in export.inputs] != [(s.name, s.shape[1:]) for s in self.inputs]:
            raise ValueError("holds the manifest of a model with other inputs")
        return self

    @property
    def check_status(self) -> str:
        if self.checked_on:
            return f"passed on {self.checked_on.gpu}"
        if self.manifest and self.manifest.export and self.manifest.export.probe:
            return "not run yet, for want of a GPU; loading the engine runs it"
        return "the model has none, so compare the engine with it by `dgdeploy parity`"

    def rebuild_remedy(self, engine: Path, backend: str | None = None) -> str:
        words = ["dgdeploy", "build", self.source.name, "--out", str(engine), "--backend", backend or self.backend]
        if self.batch:
            words += ["--opt-batch", str(self.batch.opt), "--max-batch", str(self.batch.max)]
        return f"Rebuild it on this machine: {shlex.join(words)} --force"

    def refusal(self, engine: Path, cause: str, backend: str | None = None) -> DgdeployError:
        return DgdeployError(cause, self.rebuild_remedy(engine, backend))


def sidecar_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def write_engine(engine: Path, plan: bytes, record: EngineRecord) -> None:
    with sole_writer(engine):
        _files(engine).write(plan, stored_text(record, sidecar_path(engine)))


def read_record(engine: Path) -> EngineRecord:
    return _plan_and_record(engine)[1]


def read_engine(engine: Path) -> tuple[bytes, EngineRecord]:
    """The engine's bytes, if they are those that were built. TensorRT itself does not detect damage."""
    plan, record, is_its_own = _plan_and_record(engine)
    if is_its_own:
        return plan, record
    other = f"or {sidecar_path(engine).name} belongs to another engine"
    if len(plan) < record.engine.size:
        cause = f"{engine} is truncated: it has {len(plan)} of its {record.engine.size} bytes, {other}"
        raise record.refusal(engine, cause)
    raise record.refusal(engine, f"{engine} is damaged, {other}")


def _plan_and_record(engine: Path) -> tuple[bytes, EngineRecord, bool]:
    """The record that has the plan's checksum and True, or else the sidecar's and False."""
    plan, texts = _files(engine).read()
    if not texts:
        raise DgdeployError(
            f"{engine} has no {sidecar_path(engine).name} beside it",
            f"Copy both files, or rebuild it: dgdeploy build MODEL.onnx --out {shlex.quote(str(engine))} --force",
        )
    checksum = sha256(plan or b"")
    for text in texts:
        if (record := parse_stored(EngineRecord, text, sidecar_path(engine))).engine.sha256 == checksum:
            break
    return plan or b"", record, record.engine.sha256 == checksum


def _files(engine: Path) -> FilePair:
    sidecar = sidecar_path(engine)
    return FilePair(engine, sidecar, lambda text: parse_stored(EngineRecord, text, sidecar).engine.sha256)
