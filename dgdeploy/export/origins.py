"""Where in the user's model an operator came from, carried from the first trace to the ONNX node."""

import inspect
import json
import os
import re
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, fx
from torch.fx import traceback as fx_traceback
from torch.utils import _pytree as pytree

ANNOTATION = "dgdeploy.origin"
TRANSFORMS = ("_fft_r2c", "_fft_c2c", "_fft_c2r")
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n(?: {4}(.*))?')
_NOT_THE_MODEL = ("<", *(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__)))


@dataclass(frozen=True)
class Origin:
    module: str = ""
    source: str = ""
    fp32: bool = False  # half precision would overflow here, or move a phase

    def encoded(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decoded(cls, text: str | None) -> "Origin | None":
        """None for a node that the exporter added by itself."""
        try:
            return cls(**json.loads(text or ""))
        except (ValueError, TypeError):
            return None

    @property
    def place(self) -> str:
        """A phrase to follow an operator's name in a message."""
        if self.source:
            return f" at {self.source}"
        return f" in the module {self.module}" if self.module else ""


_current: ContextVar[Origin | None] = ContextVar("origin", default=None)


def current_origin() -> Origin:
    return _current.get() or Origin()


@contextmanager
def tracing_from(origin: Origin) -> Iterator[None]:
    """Annotate whatever is traced inside the block."""
    token = _current.set(origin)
    try:
        # In the other order, leaving an inner block would keep its annotation.
        with fx_traceback.annotate({ANNOTATION: origin.encoded()}), fx_traceback.preserve_node_meta():
            yield
    finally:
        _current.reset(token)


def operator_name(node: fx.Node) -> str:
    """`add` for `aten.add.Tensor`."""
    return getattr(getattr(node.target, "overloadpacket", node.target), "__name__", "")


def modules_of(node: fx.Node) -> list[tuple[str, str]]:
    """The path and class of each module that was running, outermost first."""
    stack = node.meta.get("nn_module_stack", {}).values()
    return [(path, str(kind)) for path, kind in stack if not path.startswith("_empty_nn_module_stack")]


def source_line(stack_trace: str) -> str:
    """The innermost frame of the model's, in the user's own files if any is."""
    frames = [frame for frame in reversed(_FRAME.findall(stack_trace)) if is_model_code(frame[0])]
    if not frames:
        return ""
    return quoted_line(*min(frames, key=lambda frame: "site-packages" in frame[0]))


def quoted_line(file: str, line: int | str, code: str) -> str:
    return f"{file}:{line} (`{code.strip()}`)" if code.strip() else f"{file}:{line}"


def calling_line() -> tuple[str, int]:
    """The file and line of the model's code that is running."""
    lines = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
    return next((place for place in lines if is_model_code(place[0])), ("", 0))


def is_model_code(file: str) -> bool:
    return not file.startswith(_NOT_THE_MODEL)


def find_origins(graph: fx.Graph, dac_layers: Collection[str]) -> dict[fx.Node, Origin]:
    """FP32 covers DAC's layers, all complex arithmetic, and all that comes of a spectrum until it is inverted."""
    origins: dict[fx.Node, Origin] = {}
    spectral: set[fx.Node] = set()
    scaled: set[fx.Node] = set()
    for node in graph.nodes:
        name, inputs = operator_name(node), node.all_input_nodes
        reads_spectrum = any(source in spectral for source in inputs)
        inverts = name == "_fft_c2r" or (name == "_fft_c2c" and not node.args[3])
        if (name in TRANSFORMS and node.args[2]) or any(source in scaled and source in spectral for source in inputs):
            scaled.add(node)
        inverts = inverts and node in scaled  # unscaled both ways, as in `hfft`, a result grows as a spectrum does
        if not inverts and (name in TRANSFORMS or (reads_spectrum and _tensors(node))):
            spectral.add(node)
        paths = [path for path, _ in modules_of(node)]
        fp32 = reads_spectrum or any(map(_is_complex, [node, *inputs])) or any(path in dac_layers for path in paths)
        origins[node] = Origin(paths[-1] if paths else "", source_line(node.meta.get("stack_trace") or ""), fp32)
    return origins


def _tensors(node: fx.Node) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(node.meta.get("val")) if isinstance(leaf, Tensor)]


def _is_complex(node: fx.Node) -> bool:
    return any(tensor.is_complex() for tensor in _tensors(node))
