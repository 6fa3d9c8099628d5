"""Writing a model into a Triton model repository."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.files import require_writable_parent, write_bytes
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact, graph_specs, open_artifact, read_onnx
from dgdeploy.runtime.build import DEFAULT_MAX_BATCH
from dgdeploy.runtime.feeds import has_batch
from dgdeploy.runtime.probe import probe_feeds
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.stored.external_data import external_tensors
from dgdeploy.runtime.triton.config import VERSION, Config, as_pbtxt, model_config, model_name
from dgdeploy.tables import printable

log = logging.getLogger(__name__)

CONFIG, LABELS = "config.pbtxt", "labels.txt"
ONNX_FILE, ENGINE_FILE = f"{VERSION}/model.onnx", f"{VERSION}/model.plan"
NO_TF32 = {"name": "cuda", "parameters": {"key": "use_tf32", "value": "0"}}


def write_repository(model: Path, out: Path, max_batch: int | None = None, *, force: bool = False) -> Config:
    """Write `out/<the model's name>/`, whole or not at all, and return its configuration."""
    artifact = open_artifact(model)
    _require_loadable(artifact)
    folder = out / model_name(model)
    _require_free(folder, force=force)
    if artifact.altered:
        Session.of(artifact, "auto", "cpu").close()  # which runs its probe
    config = _config(artifact, folder.name, max_batch)
    files = {ENGINE_FILE: artifact.plan} if artifact.engine else {ONNX_FILE: model.read_bytes()}
    artifact.require_unchanged()
    if artifact.classifier:  # Triton reads a class from each line
        files[LABELS] = "".join(f"{printable(name)}\n" for name in artifact.classifier.classes).encode()
    _write_folder(folder, files | {CONFIG: as_pbtxt(config).encode()})
    return config


def _require_loadable(artifact: Artifact) -> None:
    if artifact.format not in ("onnx", "engine"):
        raise DgdeployError(
            f"Triton needs an .onnx file or an engine, and {artifact.path} is neither",
            "Make one with `dgdeploy export`.",
        )
    if artifact.engine and artifact.engine.backend != "tensorrt":
        raise DgdeployError(
            f"{artifact.path} was built by TensorRT-RTX, whose engines Triton cannot load",
            f"Pass {artifact.engine.source.name} instead, or build with --backend tensorrt in Triton's container.",
        )


def _require_free(folder: Path, *, force: bool) -> None:
    require_writable_parent(folder)
    if not folder.exists() and not folder.is_symlink():
        return
    if not force:
        raise DgdeployError(f"{folder} already exists", "Choose another --out, or pass --force to replace it.")
    held = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    others = sorted(held - {CONFIG, LABELS, VERSION, ONNX_FILE, ENGINE_FILE}) if folder.is_dir() else [folder.name]
    if others:
        raise DgdeployError(
            f"Replacing {folder} would lose what this command did not write: {listing(others)}",
            "Move that away, or choose another --out.",
        )


def _config(artifact: Artifact, name: str, max_batch: int | None) -> Config:
    engine = artifact.engine
    inputs, outputs = (engine.inputs, engine.outputs) if engine else _onnx_specs(artifact.path)
    limit = engine.batch.max if engine and engine.batch else None
    if max_batch and limit and max_batch > limit:
        raise DgdeployError(
            f"{artifact.path} takes batches of up to {limit}", "Lower --max-batch, or rebuild it with a larger one."
        )
    if max_batch != 0 and (obstacle := _obstacle_to_batching(artifact, inputs, outputs)):
        if max_batch:
            raise DgdeployError(f"Triton cannot join requests to {artifact.path}: {obstacle}", "Leave out --max-batch.")
        log.warning("Dynamic batching is off, since %s", obstacle)
        max_batch = 0
    most = (limit or DEFAULT_MAX_BATCH) if max_batch is None else max_batch
    platform = "tensorrt_plan" if engine else "onnxruntime_onnx"
    config = model_config(name, platform, inputs, outputs, most, takes_images=artifact.classifier is not None)
    for output in config["output"]:
        if artifact.classifier and output["name"] == "logits":
            output["label_filename"] = LABELS
    if engine:
        log.info("Triton must have TensorRT %s, and run on a %s", engine.tensorrt_version, engine.target)
    else:  # an engine was built without it
        config["optimization"] = {"execution_accelerators": {"gpu_execution_accelerator": [NO_TF32]}}
    return config


def _onnx_specs(path: Path) -> tuple[list[TensorSpec], list[TensorSpec]]:
    model = read_onnx(path)
    # The file is parsed again, since `read_onnx` takes an export's weights in.
    if list(external_tensors(onnx.load_from_string(path.read_bytes()))):
        raise DgdeployError(f"{path} keeps its weights in another file", "Save it as one file.")
    return graph_specs(model)


def _obstacle_to_batching(
    artifact: Artifact, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> str | None:
    """Triton stacks the rows of several clients, so a model that mixes rows would mix their answers."""
    if fixed := [repr(spec.name) for spec in (*inputs, *outputs) if not has_batch(spec)]:
        return f"the first axis of {listing(fixed)} is not a dynamic batch"
    if artifact.classifier or artifact.engine:
        return None
    probe = artifact.manifest.export.probe if artifact.manifest and artifact.manifest.export else None
    ranges = probe.ranges if probe else {spec.name: (0.0, 1.0) for spec in inputs}
    try:
        with Session.of(artifact, "auto", "cpu") as session:
            own, *strangers = (probe_feeds(inputs, ranges, seed, batch=2) for seed in range(3))
            results = [
                session.run({name: np.concatenate([own[name][:1], other[name][:1], own[name][1:]]) for name in own})
                for other in strangers
            ]
    except DgdeployError as error:
        return f"it could not be tried on a batch ({error.cause})"
    for name in results[0]:
        first, second = (result[name] for result in results)
        if first.shape[:1] != (3,) or first.shape != second.shape or not _are_same(first[::2], second[::2]):
            return f"one row of {name!r} depends on the other rows of the batch"
    return None


def _are_same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", suffix=".part", dir=folder.parent) as drafts:
        new, old = Path(drafts, "new"), Path(drafts, "old")
        for name, content in files.items():
            write_bytes(new / name, content)
        try:
            if folder.exists() or folder.is_symlink():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
