import torch

from dgdeploy.export import to_onnx
from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend
from tests.fft import noise
from tests.hollow_cuda import ADA, on_hollow_gpus


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        return self.gru(x)[0]


def export_and_run_a_gru(path):
    x = noise(2, 5, 4)
    to_onnx(Recurrent().to(ADA), (x.to(ADA),), path)
    return [output.shape for output in OrtCudaBackend(path, ADA).run({"x": x.numpy()}).values()]


def test_a_gru_is_placed_on_cuda(tmp_path):
    """The backend refuses a graph with a node that stays on the CPU."""
    assert on_hollow_gpus(export_and_run_a_gru, tmp_path / "model.onnx") == [(2, 5, 3)]
