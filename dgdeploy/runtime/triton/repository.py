"""Writing a model into a Triton model repository."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.files import require_writable_parent, write_bytes
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact, graph_specs, open_artifact, read_onnx
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.stored.engine_record import checked_plugins
from dgdeploy.runtime.stored.external_data import external_tensors
from dgdeploy.runtime.triton.batching import batching_for
from dgdeploy.runtime.triton.config import (
    ENGINE_PLATFORM,
    ONNX_PLATFORM,
    VERSION,
    Config,
    as_pbtxt,
    entries,
    model_config,
    model_name,
)
from dgdeploy.runtime.triton.ensemble import LABELS, confidence_model, ensemble_configs
from dgdeploy.tables import printable

log = logging.getLogger(__name__)

Files = dict[str, bytes]  # by their paths in a model's folder

CONFIG = "config.pbtxt"
ONNX_FILE, ENGINE_FILE = f"{VERSION}/model.onnx", f"{VERSION}/model.plan"
PLACEHOLDER = f"{VERSION}/.keep"  # an ensemble needs a version folder, and git and object stores drop an empty one
PLUGINS = f"*.{'[0-9a-f]' * 16}.*"
NO_GRAPH_OPTIMISATION = 2
# cuDNN's default search times every algorithm again for each new batch size. Triton puts that default back if the
# configuration has `parameters` of its own.
CUDA = {"name": "cuda", "parameters": entries({"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})}


def write_repository(
    model: Path, out: Path, max_batch: int | None = None, *, accept_changed: bool = False, force: bool = False
) -> list[Config]:
    """Write a model's folders in `out`, all or none. The first of the configurations is the one that clients call."""
    artifact = open_artifact(model, accept_changed=accept_changed)
    _require_loadable(artifact)
    name = model_name(model)
    _require_free(out / name, force=force)
    if artifact.altered:
        Session.of(artifact, "auto", "cpu").close()  # which runs its probe
    contents = [_model_files(artifact)]
    configs = [_config(artifact, name, max_batch)]
    artifact.require_unchanged()
    if info := artifact.classifier:
        labels = "".join(f"{printable(label)}\n" for label in info.classes)  # Triton reads a class from each line
        configs = ensemble_configs(configs[0])
        contents = [{LABELS: labels.encode(), PLACEHOLDER: b""}, *contents, {ONNX_FILE: confidence_model(info)}]
        for part in configs[1:]:
            _require_free(out / part["name"], force=force)
    folders = zip(configs, contents, strict=True)
    _write_folders(out, {config["name"]: files | {CONFIG: as_pbtxt(config).encode()} for config, files in folders})
    return configs


def serving_command(repository: Path) -> list[str]:
    """Triton loads plugins once, for all of a repository's engines."""
    words = ["tritonserver", f"--model-repository={repository.absolute()}"]
    folders = (engine.parents[1] for engine in sorted(repository.absolute().glob(f"*/{ENGINE_FILE}")))
    if plugins := {path.name: str(path) for folder in folders for path in sorted(folder.glob(PLUGINS))}:
        words.append(f"--backend-config=tensorrt,plugins={';'.join(plugins.values())}")
    return words


def _model_files(artifact: Artifact) -> Files:
    if not artifact.engine:
        return {ONNX_FILE: artifact.path.read_bytes()}
    plugins = checked_plugins(artifact.path, artifact.engine)
    return {ENGINE_FILE: artifact.plan} | {plugin.name: plugin.read_bytes() for plugin in plugins}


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
    if artifact.engine and any(plugin.name.endswith(".py") for plugin in artifact.engine.plugins):
        raise DgdeployError(
            f"{artifact.path} needs a plugin written in Python, which Triton cannot load",
            "Build it with a compiled plugin or with none, or use `dgdeploy serve`.",
        )


def _require_free(folder: Path, *, force: bool) -> None:
    require_writable_parent(folder)
    if not folder.exists() and not folder.is_symlink():
        return
    if not force:
        raise DgdeployError(f"{folder} already exists", "Choose another --out, or pass --force to replace it.")
    held = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    ours = {CONFIG, LABELS, VERSION, ONNX_FILE, ENGINE_FILE, PLACEHOLDER, *(path.name for path in folder.glob(PLUGINS))}
    others = sorted(held - ours) if folder.is_dir() else [folder.name]
    if others:
        raise DgdeployError(
            f"Replacing {folder} would lose what this command did not write: {listing(others)}",
            "Move that away, or choose another --out.",
        )


def _config(artifact: Artifact, name: str, max_batch: int | None) -> Config:
    engine = artifact.engine
    inputs, outputs = (engine.inputs, engine.outputs) if engine else _onnx_specs(artifact.path)
    batching = batching_for(artifact, [*inputs, *outputs], max_batch)
    platform = ENGINE_PLATFORM if engine else ONNX_PLATFORM
    config = model_config(name, platform, inputs, outputs, batching.most, takes_images=artifact.classifier is not None)
    if not batching.joins:
        config.pop("dynamic_batching", None)
    if engine:
        log.info("Triton must have TensorRT %s, and run on a %s", engine.tensorrt_version, engine.target)
    else:
        log.info("Triton must be release 24.06 or later")
        config["optimization"] = {"execution_accelerators": {"gpu_execution_accelerator": [CUDA]}}
        if artifact.manifest and artifact.manifest.precision == "int8":
            # One optimiser rewrites float biases into nodes that CUDA has no kernel for. Triton can turn off only all.
            config["optimization"]["graph"] = {"level": NO_GRAPH_OPTIMISATION}
    return config


def _onnx_specs(path: Path) -> tuple[list[TensorSpec], list[TensorSpec]]:
    model = read_onnx(path)
    # The file is parsed again, since `read_onnx` takes an export's weights in.
    if list(external_tensors(onnx.load_from_string(path.read_bytes()))):
        raise DgdeployError(f"{path} keeps its weights in another file", "Save it as one file.")
    return graph_specs(model)


def _write_folders(repository: Path, folders: dict[str, Files]) -> None:
    """Every old folder leaves before a new one arrives, so that an ensemble never joins parts of two models."""
    repository.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{next(iter(folders))}.", suffix=".part", dir=repository) as drafts:
        new, old = Path(drafts, "new"), Path(drafts, "old")
        old.mkdir()
        for name, files in folders.items():
            for file, content in files.items():
                write_bytes(new / name / file, content)
        moves = [(repository / name, old / name) for name in folders if os.path.lexists(repository / name)]
        moves += [(new / name, repository / name) for name in reversed(folders)]
        try:
            for source, target in moves:
                source.rename(target)
        except BaseException:
            for source, target in reversed(moves):
                if os.path.lexists(target) and not os.path.lexists(source):
                    target.rename(source)
            raise
