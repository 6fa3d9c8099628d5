"""CUDA graphs for a module: one launch per batch, in place of one per kernel."""

import logging
import threading
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dgdeploy.errors import first_line

log = logging.getLogger(__name__)

SYNC_WARNING = "called a synchronizing CUDA operation"

Forward = Callable[..., Sequence[Tensor]]


class Replayer:
    """Captures a graph when one shape comes twice in a row. Other shapes, such as a short last batch, run eagerly.

    It keeps one graph, since each holds all the activations of its batch.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Sequence[Tensor] = ()
        self._outputs: Sequence[Tensor] = ()
        self._last_shapes: list[torch.Size] | None = None
        self._may_capture = True

    @property
    def replays_graph(self) -> bool:
        return self._graph is not None

    def run(self, forward: Forward, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs are valid until the next call."""
        shapes = _shapes(tensors)
        repeated, self._last_shapes = shapes == self._last_shapes, shapes
        with torch.cuda.device(self._device):
            if repeated and self._may_capture and shapes != _shapes(self._inputs):
                self._capture(forward, tensors)
            if self._graph is None or shapes != _shapes(self._inputs):
                return forward(*tensors)
            for held, tensor in zip(self._inputs, tensors, strict=True):
                held.copy_(tensor)
            self._graph.replay()
            return self._outputs

    def _capture(self, forward: Forward, tensors: Sequence[Tensor]) -> None:
        self._graph, self._inputs, self._outputs = None, (), ()
        inputs = [tensor.clone() for tensor in tensors]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # The outer block puts the caller's stream back even if a failed capture does not.
        with torch.cuda.stream(stream):
            try:
                _rehearse(forward, inputs)
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    outputs = forward(*inputs)
            except RuntimeError as error:  # a graph only saves launch time, so go on without one
                self._may_capture = False
                stream.synchronize()
                log.info("Running without a CUDA graph: %s", first_line(error))
                return
        self._graph, self._inputs, self._outputs = graph, inputs, outputs


def _rehearse(forward: Forward, inputs: Sequence[Tensor]) -> None:
    """Run once on the capture's stream, for which libraries then allocate their workspaces.

    It also finds a model that waits for the GPU, since PyTorch does not clean up well after a failed capture.
    """
    mode = torch.cuda.get_sync_debug_mode()
    caught: list[tuple[int, str]] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        # The mode is the whole process's, and a thread that decodes images on the GPU waits for it too.
        warnings.showwarning = lambda message, *_, **__: caught.append((threading.get_ident(), str(message)))
        torch.cuda.set_sync_debug_mode("warn")
        try:
            forward(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    if any(thread == threading.get_ident() and SYNC_WARNING in message for thread, message in caught):
        raise RuntimeError("the model reads values back from the GPU as it runs")


def _shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]
