"""`MODEL.engine.json`: what an engine was built from, with what and for what. docs/formats.md specifies each field."""

import platform
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationInfo
from pydantic import model_validator as validator

from dgdeploy.errors import DgdeployError
from dgdeploy.files import sha256, sole_writer, write_bytes
from dgdeploy.manifest import Manifest, Record, TensorSpec, parse_stored, stored_text
from dgdeploy.runtime.device import Gpu
from dgdeploy.runtime.stored.pairs import FilePair

Builder = Literal["tensorrt", "tensorrt-rtx"]

PLUGIN_SUFFIXES = (".so", ".dll", ".py")
LEAST_MEMORY_RATIO = 0.8  # what a driver reserves varies, while the next smaller module has half


class FileDigest(Record):
    name: Annotated[str, Field(pattern="^[^/]+$")]  # without its folder
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes) -> "FileDigest":
        return cls(name=name, size=len(content), sha256=sha256(content))


class PluginFile(Record):
    """A plugin is executable code, so its record can name nothing but a checksummed file beside the engine."""

    name: Annotated[str, Field(pattern=r"^[^/\\:\x00]+\.(so|dll|py)$", max_length=200)]  # as it was given to `build`
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    def beside(self, engine: Path) -> Path:
        """The checksum is part of the name, so that a rebuild never replaces a file that another engine needs."""
        stem, _, suffix = self.name.rpartition(".")
        return engine.with_name(f"{stem.removesuffix(f'.{self.sha256[:16]}')}.{self.sha256[:16]}.{suffix}")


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
    # Every Jetson Orin has one name and one compute capability, and these tell them apart. None if unknown.
    multiprocessors: int | None = None
    memory_bytes: int | None = None
    board: str | None = None

    @classmethod
    def of(cls, gpu: Gpu) -> "Target":
        return cls(
            gpu=gpu.name,
            compute_capability=gpu.compute_capability,
            platform=f"{sys.platform}-{platform.machine().lower()}",
            multiprocessors=gpu.multiprocessors or None,
            memory_bytes=gpu.memory_bytes or None,
            board=gpu.board,
        )

    def matches(self, other: "Target") -> bool:
        """Whether they are one model of GPU, as far as both say."""
        for field in ("gpu", "compute_capability", "platform", "multiprocessors", "_module"):
            own, others = getattr(self, field), getattr(other, field)
            if own and others and own != others:
                return False
        sizes = [size for size in (self.memory_bytes, other.memory_bytes) if size]
        return not sizes or min(sizes) >= LEAST_MEMORY_RATIO * max(sizes)

    @property
    def _module(self) -> str | None:
        """The rest of a board's name changes with the carrier and the power mode."""
        found = re.search(r"\b(AGX|NX|Nano)\b", self.board or "")
        return found[0] if found else None

    def __str__(self) -> str:
        facts = [f"compute capability {self.compute_capability}", self.platform]
        if self.multiprocessors:
            facts.append(f"{self.multiprocessors} multiprocessors")
        if self.memory_bytes:
            facts.append(f"{self.memory_bytes / 2**30:.0f} GiB")
        if self.board:
            facts.append(self.board)
        return f"{self.gpu} ({', '.join(facts)})"


class EngineRecord(Record):
    format_version: PositiveInt = 3
    backend: Builder
    tensorrt_version: str
    target: Target | None  # None for a TensorRT-RTX engine, which any GPU that the release supports can load
    batch: BatchProfile | None  # None if the model's shapes are all fixed
    tf32: bool = False
    plugins: list[PluginFile] = Field(default_factory=list)
    needs_cufft: bool = False  # for DFT nodes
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
        if self.tf32:
            words.append("--tf32")
        for plugin in self.plugins:
            words += ["--plugin", plugin.name]
        return f"Rebuild it on this machine: {shlex.join(words)} --force"

    def refusal(self, engine: Path, cause: str, backend: str | None = None) -> DgdeployError:
        return DgdeployError(cause, self.rebuild_remedy(engine, backend))


def sidecar_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def write_engine(
    engine: Path, plan: bytes, record: EngineRecord, plugins: Mapping[PluginFile, bytes] | None = None
) -> None:
    with sole_writer(engine):
        for plugin, content in (plugins or {}).items():
            if not _is_intact(plugin, engine):  # one that is may be loaded, and Windows cannot replace it then
                write_bytes(plugin.beside(engine), content)
        _files(engine).write(plan, stored_text(record, sidecar_path(engine)))


def checked_plugins(engine: Path, record: EngineRecord) -> list[Path]:
    """The plugins beside an engine, if they are those that it was built with."""
    for plugin in record.plugins:
        if not _is_intact(plugin, engine):
            raise DgdeployError(
                f"{engine} needs the plugin {plugin.beside(engine).name} beside it, which is missing or changed",
                "Copy that file with the engine, or build the engine again.",
            )
    return [plugin.beside(engine) for plugin in record.plugins]


def _is_intact(plugin: PluginFile, engine: Path) -> bool:
    path = plugin.beside(engine)
    return path.is_file() and sha256(path.read_bytes()) == plugin.sha256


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
