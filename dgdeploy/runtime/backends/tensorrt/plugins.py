"""Loading the code that an engine's plugin layers run: a user's plugins, and cuFFT for TensorRT's own."""

import ctypes
import runpy
import threading
from collections.abc import Iterable
from pathlib import Path

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.files import sha256
from dgdeploy.runtime.backends.tensorrt.library import Library

# By library and checksum. A registry lasts as long as the process, and refuses a second creator of the same name.
_loaded: dict[tuple[str, str], object] = {}
_loading = threading.Lock()


def load_plugins(library: Library, paths: Iterable[Path], *, needs_cufft: bool) -> None:
    if needs_cufft and not library.is_rtx:  # TensorRT-RTX has no DFT, and its parser says so
        _load_cufft()
    with _loading:
        for path in paths:
            key = library.name, sha256(path.read_bytes())
            if key not in _loaded:
                _loaded[key] = _register(library, path)


def _register(library: Library, path: Path) -> object:
    """Returns what keeps the plugin's creators alive."""
    registry = library.trt.get_plugin_registry()
    known = len(registry.all_creators)
    library.errors.clear()
    try:
        held = runpy.run_path(str(path)) if path.suffix == ".py" else ctypes.CDLL(str(path.absolute()))
    except Exception as error:  # a user's code may raise anything
        cause = f"The plugin {path} fails to load ({first_line(error)})"
        raise DgdeployError(cause, "Fix it, or install what it imports.") from error
    if len(registry.all_creators) == known and path.suffix != ".py":  # the other kind of library, with `getCreators`
        registry.load_library(str(path.absolute()))
    if len(registry.all_creators) == known:
        raise DgdeployError(
            f"The plugin {path} registers no creator with {library.name} ({library.take_error()})",
            "It must be made for this TensorRT, and no other plugin in this process may have the same creators.",
        )
    return held


def _load_cufft() -> None:
    """TensorRT opens it by its bare name, which finds a wheel's copy only once that is loaded."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cufft")
    except (ImportError, RuntimeError) as error:
        raise DgdeployError(
            f"TensorRT needs cuFFT for this model's DFT nodes, and it does not load ({first_line(error)})",
            "Run `pip install cuda-pathfinder nvidia-cufft` (nvidia-cufft-cu12 for CUDA 12), "
            "or export with --lowering matmul.",
        ) from error
