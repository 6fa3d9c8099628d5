import json

import onnx
import pytest
import torch
from torch import fft, nn

from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.export import to_onnx
from dgdeploy.reports.page import render
from dgdeploy.reports.parity import parity_page
from tests.browser import open_page
from tests.commands.test_parity import FAULTS


def test_a_pass_shows_every_layer_under_its_limit(cli, tiny_run, tiny_onnx, tmp_path):
    status, stdout, _ = cli("parity", tiny_run, tiny_onnx, "--count", 8, "--report", tmp_path / "p.html", "--json")
    layers = json.loads(stdout)["layers"]
    assert (status, next(iter(layers)), list(layers)[-1]) == (0, "normalise", "fc")
    assert 0 < max(layers.values()) < 2e-5
    shown = open_page(tmp_path / "p.html")
    assert "Parity passed" in shown.verdict and len(shown.images) == 1
    assert all(layer in shown.text for layer in layers)


@pytest.mark.parametrize("layer", ["layer2.0.conv1", "layer1.0.conv2"], ids=["changed", "not finite"])
def test_a_miss_gets_its_page_too(cli, tiny_onnx, tmp_path, layer):
    model = onnx.load(tiny_onnx)
    FAULTS[layer](model)
    onnx.save(model, tmp_path / "faulty.onnx")
    status, stdout, _ = cli("parity", tiny_onnx, tmp_path / "faulty.onnx", "--report", tmp_path / "p.html", "--json")
    assert (status, next(name for name, error in json.loads(stdout)["layers"].items() if error != 0)) == (1, layer)
    shown = open_page(tmp_path / "p.html")
    assert "Parity failed" in shown.verdict and f"{layer} first to diverge" in shown.text


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU(inplace=True))
        self.head = nn.Linear(8, 3)
        self.mix[1].running_mean -= 1

    def forward(self, x):
        return self.head(fft.irfft(fft.rfft(self.mix(x)) * torch.arange(5)))


def test_a_program_is_compared_with_its_export_layer_by_layer(cli, tmp_path):
    torch.manual_seed(0)
    module, example = Filter().eval(), (torch.randn(2, 2, 8),)
    to_onnx(module, example, tmp_path / "m.onnx")
    module.head.bias.data += 0.1
    torch.export.save(torch.export.export(module, example), tmp_path / "m.pt2")
    status, stdout, _ = cli(
        "parity", tmp_path / "m.pt2", tmp_path / "m.onnx", "--report", tmp_path / "p.html", "--json"
    )
    report = json.loads(stdout)
    assert (status, report["first_divergence"], report["layers"]["mix"] < 1e-6) == (1, "head", True)
    assert open_page(tmp_path / "p.html").sections == ["Error by layer", "Outputs"]


def test_half_precision_does_not_pass_fp32_layers_off_as_its_own(cli, tiny_run, tmp_path):
    arguments = "--half", "--count", 2, "--report", tmp_path / "p.html", "--json"
    assert json.loads(cli("parity", tiny_run, tiny_run, *arguments).stdout)["layers"] == {}


def test_an_engine_has_no_layers_to_show():
    figures = {"count": 3, "batch_sizes": [1], "max_error": 0.0, "tolerance": 0.01, "worst": {"output": 0.0}}
    report = ParityReport(
        reference="m.onnx", model="m.engine", precision="fp16", data="generated", failures=[], **figures
    )
    assert "An engine cannot be seen into" in render(parity_page(report))
