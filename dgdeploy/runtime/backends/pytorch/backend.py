"""Running a module."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from dgdeploy.errors import DgdeployError, batch_too_large, is_out_of_memory
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.artifact import Artifact
from dgdeploy.runtime.backends.base import Backend, Tensors
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.runtime.backends.pytorch.graphs import Replayer
from dgdeploy.runtime.backends.pytorch.program import ProgramModule, load_program

if TYPE_CHECKING:
    from dgdeploy.nn.image_classifier import ImageClassifier

_ONE_AT_A_TIME = threading.RLock()  # the precision settings belong to the whole process


def check(name: str, device: str) -> str:
    torch_device(device)
    return str(torch.__version__)


def load(artifact: Artifact, device: str, half: bool = False) -> Backend:
    try:
        return _loaded(artifact, device, half)
    except torch.OutOfMemoryError as error:
        remedy = "Free some GPU memory, or pass another --device."
        raise DgdeployError(f"The weights of {artifact.path} do not fit on {device}", remedy) from error


def _loaded(artifact: Artifact, device: str, half: bool) -> Backend:
    if artifact.format == "program":
        program = ProgramModule(load_program(artifact.path), device)
        return TorchBackend(program, program.inputs, program.output_names, device)

    from dgdeploy.nn.image_classifier import ImageClassifier  # timm is slow to import
    from dgdeploy.runtime.backends.pytorch.network import network_of

    info = artifact.classifier
    assert info
    return classifier_backend(ImageClassifier(network_of(artifact), info.preprocessing), device, half=half)


def classifier_backend(module: "ImageClassifier", device: str, *, half: bool) -> Backend:
    module.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    return TorchBackend(module, [module.input_spec], ["logits", "features"], device, half=half, graphs=device != "cpu")


class TorchBackend(Backend):
    """Runs a module that is already on `device`. It takes `inputs` by position and returns a tuple of tensors."""

    name = "torch"

    def __init__(
        self,
        module: nn.Module,
        inputs: Sequence[TensorSpec],
        output_names: Sequence[str],
        device: str = "cpu",
        *,
        half: bool = False,
        graphs: bool = False,
    ) -> None:
        self.module, self.inputs, self._output_names = module, inputs, output_names
        self.device, self.half = device, half
        self.replayer = Replayer(device) if graphs else None

    def run(self, feeds: Tensors) -> Tensors:
        try:
            with true_fp32(), torch.inference_mode():
                # Copies, because a module may write to its inputs, or return its inputs or its own buffers.
                tensors = [torch.tensor(feeds[spec.name], device=self.device) for spec in self.inputs]
                outputs = self.replayer.run(self._forward, tensors) if self.replayer else self._forward(*tensors)
                arrays = [output.to("cpu", copy=True).contiguous().numpy() for output in outputs]
        except RuntimeError as error:  # cuDNN and cuBLAS do not raise torch.OutOfMemoryError
            if is_out_of_memory(error):
                raise batch_too_large(f"PyTorch ran out of memory on {self.device}") from error
            raise
        return dict(zip(self._output_names, arrays, strict=True))

    def close(self) -> None:
        with _ONE_AT_A_TIME:  # freeing a graph would spoil one that another thread is capturing
            self.replayer = None

    def _forward(self, *tensors: Tensor) -> Sequence[Tensor]:
        # A captured graph cannot use autocast's cache of weights, which is emptied when the block ends.
        with torch.autocast(torch.device(self.device).type, torch.float16, enabled=self.half, cache_enabled=False):
            outputs = self.module(*tensors)
        return [output.float() for output in outputs] if self.half else outputs


@contextmanager
def true_fp32() -> Iterator[None]:
    """Keep FP32 from being computed as TF32, as cuDNN does by default, or as BF16."""
    on: Any = torch.backends
    settings = [on.cuda.matmul, on.cudnn.conv, on.cudnn.rnn, on.mkldnn.matmul, on.mkldnn.conv]
    with _ONE_AT_A_TIME:
        before = [setting.fp32_precision for setting in settings]
        try:
            for setting in settings:
                setting.fp32_precision = "ieee"
            yield
        finally:
            for setting, value in zip(settings, before, strict=True):
                setting.fp32_precision = value
