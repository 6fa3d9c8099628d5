"""Models that were written for a GPU. The hollow libraries copy values faithfully, and compute nothing."""

import torch
from torch import fft, nn

from dgdeploy.export import Preprocessing, export_classifier, to_onnx
from dgdeploy.runtime import Session
from tests.fft import assert_close, noise
from tests.hollow_cuda import ADA, on_hollow_gpus


class ForGpu(nn.Module):
    def __init__(self, device):
        super().__init__()
        torch.manual_seed(0)
        self.device, self.send = torch.device(device), "cuda" if device == ADA else "cpu"
        self.window = torch.hann_window(8).to(device)
        self.gains = {"bins": [torch.rand(5).to(device)]}
        self.mix = nn.Conv2d(3, 2, 1).to(device)
        self.mix = nn.DataParallel(self.mix) if device == ADA else self.mix
        offset = torch.rand(8).to(device)
        self.shift = lambda x: x + offset

    def forward(self, x):
        x = self.shift(x.to(self.device)) + getattr(torch.ones(8), self.send)() + torch.ones(8, device=self.send)
        x = x.type(torch.cuda.FloatTensor if self.send == "cuda" else torch.float32)
        return self.mix(fft.rfft(x * self.window).abs() * self.gains["bins"][0]).mean((2, 3))


def export_from_the_gpu(folder):
    model = nn.DataParallel(ForGpu(ADA))
    to_onnx(model, (noise(2, 3, 8, 8).to(ADA),), folder / "tensor.onnx")
    pixels = Preprocessing(height=8, width=8, mean=(0.5, 0.5, 0.5), std=(0.2, 0.2, 0.2))
    report = export_classifier(model, folder / "classifier.onnx", classes=["a", "b"], preprocessing=pixels)
    return report.passed, model.module.window.is_cuda, next(model.parameters()).is_cuda


def test_a_model_on_the_gpu_exports_and_stays_there(tmp_path):
    assert on_hollow_gpus(export_from_the_gpu, tmp_path) == (True, True, True)
    x = noise(3, 3, 8, 8, seed=1)
    with Session.load(tmp_path / "tensor.onnx", device="cpu") as session:
        assert_close(session.run({"x": x.numpy()})["output"], ForGpu("cpu")(x))


class Mover(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.second.to(x.device)(self.first.cuda()(x)).type("torch.cuda.FloatTensor")
        return x + torch.cuda.FloatTensor(4).fill_(1) + torch.cuda.LongTensor([1, 2, 3, 4])


def export_a_mover(path):
    return to_onnx(Mover(), (noise(2, 4).to(ADA),), path).passed


def test_a_model_may_move_its_layers_and_make_cuda_tensors_as_it_runs(tmp_path):
    assert on_hollow_gpus(export_a_mover, tmp_path / "model.onnx")
