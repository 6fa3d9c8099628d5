"""Building an engine from an ONNX file."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from pydantic import ValidationError

from dgdeploy.choices import BuilderName, require_choice
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.files import require_new_file, reserving_outputs, sha256, write_bytes
from dgdeploy.manifest import ExportInfo, TensorSpec
from dgdeploy.runtime.artifact import graph_specs, open_artifact, read_onnx
from dgdeploy.runtime.backends import BACKENDS, backend_module, device_for
from dgdeploy.runtime.backends.tensorrt.builder import BuildRequest
from dgdeploy.runtime.backends.tensorrt.child import build_in_child
from dgdeploy.runtime.backends.tensorrt.library import Library, open_library
from dgdeploy.runtime.device import gpu_at, resolve_device
from dgdeploy.runtime.feeds import has_batch, shape_text
from dgdeploy.runtime.graph.int8 import fit_to_gpu
from dgdeploy.runtime.probe import check_probe
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.stored.engine_record import (
    PLUGIN_SUFFIXES,
    BatchProfile,
    Builder,
    EngineRecord,
    FileDigest,
    PluginFile,
    Target,
    sidecar_path,
    write_engine,
)

log = logging.getLogger(__name__)

DEFAULT_OPT_BATCH, DEFAULT_MAX_BATCH = 32, 64
ENGINE_DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")


@reserving_outputs()
def build_engine(
    onnx_path: str | os.PathLike[str],
    out_path: str | os.PathLike[str],
    backend: BuilderName = "auto",
    opt_batch: int | None = None,
    max_batch: int | None = None,
    device: str = "auto",
    *,
    tf32: bool = False,
    plugins: Sequence[str | os.PathLike[str]] = (),
    accept_changed: bool = False,
    force: bool = False,
) -> EngineRecord:
    """Write an engine and its sidecar. Where a GPU can run it, one that fails the probe is not written.

    `tf32` lets FP32 products use tensor cores. Each of `plugins` is a library or a Python file that registers
    TensorRT plugin creators; it is run, and copied beside the engine.
    """
    require_choice("builder", backend, BuilderName)
    source, out = open_artifact(Path(onnx_path), accept_changed=accept_changed), Path(out_path)
    if source.format != "onnx":
        raise DgdeployError(
            f"Engines are built from .onnx files, and {source.path} is not one", "Make one with `dgdeploy export`."
        )
    require_new_file(out, force=force, suffixes=(".engine",))
    require_new_file(sidecar_path(out), force=force, suffixes=(".json",))
    if source.altered:
        Session.of(source, "auto", "cpu").close()  # which runs its probe
    graph = read_onnx(source.path)
    inputs, outputs = graph_specs(graph, source.path)
    _require_engine_dtypes(source.path, [*inputs, *outputs])
    export = source.manifest.export if source.manifest else None
    batch = _batch_profile(source.path, inputs, export, opt_batch, max_batch)
    plugin_paths = tuple(Path(plugin).absolute() for plugin in plugins)
    plugin_files = dict(map(_read_plugin, plugin_paths))
    needs_cufft = _has_dft(graph)
    name, place = _builder_and_device(backend, device)
    library = open_library(name)
    gpu = _usable_gpu(library, place, device)
    target = None if library.is_rtx else gpu
    checks = gpu and export and export.probe
    if gpu:
        backend_module(name).check(name, place)  # before minutes go into the build

    log.info("Building %s with %s %s for %s", out, name, library.version, target or "any GPU that it supports")
    source_digest = FileDigest.of(source.path.name, source.path.read_bytes())
    with TemporaryDirectory(prefix="dgdeploy-build-") as folder:
        file = _file_to_parse(graph, source.path, Path(folder))
        request = BuildRequest(
            backend=name,
            onnx=str(file),
            batch=batch,
            target=target,
            tf32=tf32,
            plugins=plugin_paths,
            needs_cufft=needs_cufft,
        )
        plan = build_in_child(request, place, Path(folder))
    record = EngineRecord(
        backend=name,
        tensorrt_version=library.version,
        target=target,
        batch=batch,
        tf32=tf32,
        plugins=list(plugin_files),
        needs_cufft=needs_cufft,
        inputs=inputs,
        outputs=outputs,
        engine=FileDigest.of(out.name, plan),
        source=source_digest,
        checked_on=gpu if checks else None,
        manifest=source.manifest,
    )
    if checks:
        _check(plan, record, out, place, plugin_paths)
    write_engine(out, plan, record, plugin_files)
    return record


def _file_to_parse(graph: onnx.ModelProto, path: Path, scratch: Path) -> Path:
    if not fit_to_gpu(graph):
        return path.absolute()
    write_bytes(scratch / path.name, graph.SerializeToString())  # the same name, because errors print it
    return scratch / path.name


def _read_plugin(path: Path) -> tuple[PluginFile, bytes]:
    remedy = f"Name one file that ends in {' or '.join(PLUGIN_SUFFIXES)}."
    if not path.is_file():
        raise DgdeployError(f"The plugin {path} is not a file", remedy)
    content = path.read_bytes()
    try:
        return PluginFile(name=path.name, sha256=sha256(content)), content
    except ValidationError:
        raise DgdeployError(f"A plugin cannot be named {path.name!r}", remedy) from None


def _has_dft(model: onnx.ModelProto) -> bool:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return any(node.op_type == "DFT" for node in nodes)


def _builder_and_device(backend: BuilderName, device: str) -> tuple[Builder, str]:
    if backend == "tensorrt":  # it times its kernels on the GPU that will run them
        return backend, device_for(backend, device)
    place = resolve_device(device)
    if (
        backend == "auto"
        and place != "cpu"
        and (BACKENDS["tensorrt"].installed or not BACKENDS["tensorrt-rtx"].installed)
    ):
        return "tensorrt", place
    return "tensorrt-rtx", place


def _usable_gpu(library: Library, place: str, device: str) -> Target | None:
    """The GPU of this machine that will be able to run the engine."""
    if place == "cpu":
        return None
    gpu = Target.of(gpu_at(place))
    if library.supports(gpu.compute_capability):
        return gpu
    cause = f"tensorrt-rtx {library.version} does not support {gpu}"
    if device != "auto":
        raise DgdeployError(cause, "Pass --backend tensorrt, or --device cpu to build for other machines.")
    log.warning("%s, so this engine is for other machines. For this one, pass --backend tensorrt.", cause)
    return None


def _require_engine_dtypes(path: Path, specs: list[TensorSpec]) -> None:
    """TensorRT would narrow a float64 input or output without a word."""
    for spec in specs:
        if spec.dtype not in ENGINE_DTYPES:
            raise DgdeployError(
                f"{spec.name!r} of {path} is {spec.dtype}, which an engine cannot take or return",
                f"Export it with one of {listing(ENGINE_DTYPES)}.",
            )


def _batch_profile(
    path: Path, inputs: list[TensorSpec], export: ExportInfo | None, opt: int | None, most: int | None
) -> BatchProfile | None:
    for spec in inputs:
        if None in spec.shape[1:]:
            raise DgdeployError(
                f"The input {spec.name!r} of {path} has shape {shape_text(spec.shape)}, and only its batch may vary",
                "Export it with the other axes fixed.",
            )
    if not any(map(has_batch, inputs)):
        if opt is not None or most is not None:
            raise DgdeployError(f"{path} has a fixed batch size", "Leave out --opt-batch and --max-batch.")
        return None
    nearest = export.nearest_batch if export else lambda size: size
    for option, size in (("--opt-batch", opt), ("--max-batch", most)):
        require_exported_batch(path, export, option, size)
    if most is None:
        most = nearest(max(DEFAULT_MAX_BATCH, opt or 1))
    if opt is None:
        opt = nearest(min(DEFAULT_OPT_BATCH, most))
    if not 1 <= opt <= most < 2**31:
        raise DgdeployError(
            f"--opt-batch {opt} and --max-batch {most} do not make a range", "Keep 1 <= --opt-batch <= --max-batch."
        )
    return BatchProfile(min=nearest(1), opt=opt, max=most)


def require_exported_batch(path: Path, export: ExportInfo | None, option: str, size: int | None) -> None:
    if export and size and export.nearest_batch(size) != size:
        sizes = f"{export.min_batch} to {export.max_batch}" if export.max_batch else f"{export.min_batch} or more"
        raise DgdeployError(
            f"{path} is right only for batches of {sizes}, and {option} is {size}", f"Keep {option} in that range."
        )


def _check(plan: bytes, record: EngineRecord, out: Path, device: str, plugins: Sequence[Path]) -> None:
    from dgdeploy.runtime.backends.tensorrt.backend import TensorRtBackend

    with Session(TensorRtBackend(plan, record, out, device, plugins), record.manifest, out) as session:
        check_probe(session)
