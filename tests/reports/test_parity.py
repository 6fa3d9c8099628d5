import json
import shutil

import onnx
import pytest
import torch
from torch import fft, nn

from dgdeploy.evaluation.parity.explanations import Side
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.export import to_onnx
from dgdeploy.reports.page import render, write_page
from dgdeploy.reports.parity import parity_page
from tests.browser import open_page
from tests.commands.test_parity import FAULTS, emptied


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


def test_the_headline_counts_the_images_that_differ_and_those_left_out(
    cli, tiny_onnx, tiny_data, tmp_path, monkeypatch
):
    data, logits = emptied(tiny_data, tmp_path, "ink/bars/ink2.png"), Side.logits
    other = shutil.copy(tiny_onnx, tmp_path / "other.onnx")

    def one_image_off(side, rows):
        return logits(side, rows) + (side.classifier.session.path == other) * (rows == 3)[:, None]

    monkeypatch.setattr(Side, "logits", one_image_off)
    assert cli("parity", tiny_onnx, other, "--data", data / "ink", "--report", tmp_path / "p.html").status == 1
    shown = open_page(tmp_path / "p.html")
    assert "on 1 of 47 images" in shown.verdict and "Left out: 1 image(s)" in shown.verdict
    assert "bars/ink4.png\t1" in shown.text and "bars/ink2.png" in shown.text.partition("count in none")[2]


def test_ties_skipped_checks_and_a_fault_in_the_last_layer_show_at_any_width(tmp_path):
    layers = {f"blocks.{number}.a_long_name_for_a_layer": 1e-7 for number in range(60)} | {"head": 0.1}
    report = ParityReport(
        reference=f"{tmp_path}/run (PyTorch)",
        model=f"{tmp_path}/m.onnx",
        precision="fp32",
        data="images",
        count=3,
        batch_sizes=[1],
        max_error=0.1,
        tolerance=0.01,
        failures=["the features are off"],
        ties=[f"{tmp_path}/day/cat/1.png is off by 0.2, which flipping channel 1 reproduces"],
        label_agreement=1.0,
        layers=layers,
        skipped_checks=["model.py:12 (`assert a <b> c`)"],
        edge_cases=["silent", "loud"],
    )
    write_page(parity_page(report), tmp_path / "p.html")
    shown = open_page(tmp_path / "p.html")
    assert all(words in shown.verdict for words in ("compared on 3 images", "assert a <b> c", "silent, loud"))
    assert "\nday/cat/1.png is off by 0.2" in shown.text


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
