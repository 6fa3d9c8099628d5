import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dgdeploy.training import load_recipe, train
from dgdeploy.training.methods.ffm_images import spectrum_of
from dgdeploy.training.storage.run_folder import RunFolder
from dgdeploy.workflows.run_pictures import _centred
from dgdeploy.workflows.run_report import write_run_report
from tests.browser import AWKWARD_NAMES, open_page

MARKUP = AWKWARD_NAMES[0]


@pytest.fixture(scope="module")
def ffm_run(cli, tiny_data, tiny_recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ffm")
    shutil.copytree(tiny_data / "day", folder / "data" / MARKUP)
    options = ["--method", "ffm+randconv", "--steps", 4, "--set", "validate_every=2", "--tensorboard"]
    options += ["--set", "augmented_validation=true", "--source", MARKUP, "--recipe", tiny_recipe]
    assert cli("train", folder / "data", "--out", folder / "run", *options).status == 0
    return folder / "run"


def pictures(page):
    return set(re.findall(r"data:image/webp[^\"]+", page.read_text()))


def test_training_writes_a_page_with_the_papers_pictures(ffm_run):
    shown = open_page(ffm_run / "training-report.html")
    assert shown.sections == [
        "Training curves",
        "Learned style weights",
        "Amplitude and phase",
        "Augmented samples",
        "FFM's masks and spectra",
    ]
    assert f"{RunFolder(ffm_run).result().val_accuracy:.1%}" in shown.verdict
    assert all(text in shown.text for text in (MARKUP, "RandConv", "style branch", "augmented validation"))


def test_the_page_in_a_run_does_not_depend_on_its_images(cli, ffm_run, tmp_path):
    run = shutil.copytree(ffm_run, tmp_path / "run")
    (run / "images.json").write_text('{"format_version": 2, "digest": "", "training": [], "validation": []}')
    write_run_report(run)
    assert pictures(run / "training-report.html") == pictures(ffm_run / "training-report.html")
    assert cli("inspect", ffm_run, "--report", tmp_path / "own.html").status == 0
    assert pictures(tmp_path / "own.html").isdisjoint(pictures(run / "training-report.html"))


def test_a_run_of_the_first_format_gets_a_page(tmp_path):
    write_run_report(Path(__file__).parents[1] / "fixtures/format-1/run", tmp_path / "page.html")
    assert "Training curves" in (tmp_path / "page.html").read_text()


def test_an_export_has_no_training_to_report(cli, tiny_onnx, tmp_path):
    finished = cli("inspect", tiny_onnx, "--report", tmp_path / "page.html")
    assert (finished.status, "Name a whole run folder" in finished.stderr) == (2, True)


def test_tensorboard_gets_every_step_and_every_validation(ffm_run):
    events = EventAccumulator(str(ffm_run / "tensorboard")).Reload()
    lines = RunFolder(ffm_run).validations()
    assert [event.step for event in events.Scalars("loss")] == [1, 2, 3, 4]
    assert [event.value for event in events.Scalars("loss")] == lines[0].train_losses + lines[1].train_losses
    assert [event.value for event in events.Scalars("val_loss")] == [line.val_loss for line in lines]


def test_a_replaced_run_keeps_nothing_of_the_old_method(ffm_run, tiny_data, tiny_recipe, tmp_path):
    run = shutil.copytree(ffm_run, tmp_path / "run")
    train(tiny_data, run, load_recipe(tiny_recipe, steps=1), sources=["day"], force=True)
    assert not {"method.safetensors", "training-report.html"} & {file.name for file in run.iterdir()}


@given(st.integers(1, 9), st.integers(1, 9))
def test_half_a_spectrum_is_drawn_whole(height, width):
    images = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    whole = torch.fft.fftshift(torch.fft.fft2(images, norm="ortho").abs().mean((0, 1)))
    np.testing.assert_allclose(_centred(spectrum_of(images).abs(), width), whole, atol=1e-5)
