"""Each layer's output for one batch, from a run folder, an ONNX file or a .pt2 program."""

from typing import Any

from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.taps import open_taps


def layer_outputs(session: Session, feeds: Tensors) -> Tensors:
    """Empty for an engine, which cannot be seen into, and for a run in FP16, whose layers would be read in FP32."""
    if session.backend.half:
        return {}
    if session.path and session.path.suffix.lower() == ".pt2":
        return _of_program(session, feeds)
    taps = open_taps(session)
    return taps.layers(feeds) if taps else {}


def _of_program(session: Session, feeds: Tensors) -> Tensors:
    """A program is one flat graph, in which a module's output is that of the last node that it made."""
    import torch
    from torch import fx

    from dgdeploy.export.origins import modules_of, operator_name
    from dgdeploy.runtime.backends.pytorch.backend import TorchBackend

    assert isinstance(session.backend, TorchBackend)
    outputs: Tensors = {}

    class Recorder(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            # Export folds a batch norm into the layer before it, whose own output is then gone.
            folded = any("batch_norm" in operator_name(user) for user in node.users)
            comparable = isinstance(value, torch.Tensor) and not value.is_complex() and not folded
            for layer in (path for path, _ in modules_of(node) if path):
                outputs.pop(layer, None)
                if comparable:
                    outputs[layer] = value.numpy(force=True).copy()  # an in-place activation may follow
            return value

    def record(program: fx.GraphModule, arguments: tuple, keywords: dict) -> None:
        Recorder(program).run(arguments, keywords)

    # The hook gets the feeds in the structure and the types that the program takes.
    with session.backend.module.get_submodule("program").register_forward_pre_hook(record, with_kwargs=True):
        session.run(feeds)
    return outputs
