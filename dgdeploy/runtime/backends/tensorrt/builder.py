"""Turning an ONNX file into a plan. This runs in a child process, because a builder can abort the one it is in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Record
from dgdeploy.runtime.backends.tensorrt.caches import read_cache, write_cache
from dgdeploy.runtime.backends.tensorrt.library import Library
from dgdeploy.runtime.backends.tensorrt.plugins import load_plugins
from dgdeploy.runtime.stored.engine_record import BatchProfile, Target


class BuildRequest(Record):
    backend: str
    onnx: str
    batch: BatchProfile | None
    target: Target | None
    tf32: bool = False
    plugins: tuple[Path, ...] = ()
    needs_cufft: bool = False


def build_plan(library: Library, request: BuildRequest, on_step: Callable[[], None]) -> bytes:
    trt = library.trt
    load_plugins(library, request.plugins, needs_cufft=request.needs_cufft)
    try:
        builder = trt.Builder(library.logger)
    except TypeError as error:  # how the bindings report a constructor that failed
        raise DgdeployError(
            f"{library.name} cannot start ({library.take_error()})", "See `dgdeploy doctor`."
        ) from error
    # Strong typing takes each precision from the graph. TensorRT 11 knows no other way, and accepts the flag.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger)  # it owns the weights, so it must outlive the build
    library.errors.clear()  # with no GPU, several steps log a harmless complaint about the driver
    if not parser.parse_from_file(request.onnx):
        raise _parse_failure(library, parser, Path(request.onnx).name)
    if request.plugins and not any(layer.type.name.startswith("PLUGIN") for layer in network):
        raise DgdeployError(
            f"No plugin takes over a node of {Path(request.onnx).name}",
            "Export it again with --lowering custom-op, and give each creator a node's name, the version 1 and the "
            "namespace dgdeploy.",
        )

    config = builder.create_builder_config()
    if request.tf32:
        config.set_flag(trt.BuilderFlag.TF32)
    else:
        config.clear_flag(trt.BuilderFlag.TF32)
    monitor = config.progress_monitor = _monitor(trt, on_step)  # noqa: F841 - it too must outlive the build
    if request.batch:
        _add_profile(library, builder, network, config, request.batch)
    # TensorRT-RTX has no target and times nothing. Given a cache, it would look for a GPU.
    cache = f"{library.name} {library.version} {request.target.gpu}.timings" if request.target else None
    timings = _attach_timings(config, read_cache(cache)) if cache else None

    library.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise DgdeployError(
            f"{library.name} {library.version} cannot build {Path(request.onnx).name} ({library.take_error()})",
            "If memory ran out, lower --max-batch. Otherwise run the .onnx file with --backend onnxruntime.",
        )
    if cache and timings is not None:
        write_cache(cache, bytes(config.get_timing_cache().serialize()))
    return bytes(plan)


def _parse_failure(library: Library, parser: Any, name: str) -> DgdeployError:
    problems = [parser.get_error(index) for index in range(parser.num_errors)]
    if not problems:
        return DgdeployError(f"{library.name} cannot read {name} ({library.take_error()})", "Export it again.")
    first = problems[0]
    place = (
        f", at node {first.node_name() or first.node()!r} ({first.node_operator()})" if first.node_operator() else ""
    )
    others = f", the first of {len(problems)} problems" if len(problems) > 1 else ""
    remedy = "Export it without that operator, or run the .onnx file with --backend onnxruntime."
    if first.node_operator() in ("DFT", "STFT"):
        remedy = "Export it with --lowering matmul, which needs no FFT operator."
    reason = " ".join(first.desc().split())
    return DgdeployError(f"{library.name} {library.version} rejects {name}{place}{others}: {reason}", remedy)


def _add_profile(library: Library, builder: Any, network: Any, config: Any, batch: BatchProfile) -> None:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        shape = tuple(tensor.shape)
        if shape[:1] == (-1,):
            profile.set_shape(tensor.name, *((size, *shape[1:]) for size in (batch.min, batch.opt, batch.max)))
    library.errors.clear()
    if config.add_optimization_profile(profile) < 0:
        raise DgdeployError(f"{library.name} rejects the batch sizes ({library.take_error()})", "Lower --max-batch.")


def _attach_timings(config: Any, stored: bytes) -> Any:
    """Start from the stored timings, or from none if they are from another GPU."""
    for content in (stored, b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            return timings
    return None


def _monitor(trt: Any, on_step: Callable[[], None]) -> Any:
    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            pass

        def step_complete(self, phase_name: str, step: int) -> bool:
            on_step()
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()
