import contextlib
import gc
import io
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import settings

from tests.images import write_tree

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

TINY_RECIPE = {
    "backbone": "test_resnet",
    "pretrained": False,
    "image_size": 32,
    "steps": 60,
    "batch_size": 16,
    "lr": 0.05,
    "validate_every": 20,
}


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "pacs" not in item.fixturenames)  # the longest first, so that no worker ends alone


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that PyTorch imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from dgdeploy.runtime.device import find_driver

        if not find_driver().gpus:
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def cli():
    """Run the real entry point in this process."""
    from dgdeploy.cli import main

    def run(*arguments):
        out, err, log = io.StringIO(), io.StringIO(), logging.getLogger("dgdeploy")
        before = log.handlers, log.propagate, log.level
        with (
            mock.patch.object(sys, "argv", ["dgdeploy", *map(str, arguments)]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            main()
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])
        return Finished(stop.value.code or 0, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Domains day, dusk and ink; classes bars, discs and stripes; 16 images of each pair."""
    return write_tree(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    import tomli_w

    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(tomli_w.dumps(TINY_RECIPE))
    return path


@pytest.fixture(scope="session")
def tiny_run(tiny_data, tiny_recipe, tmp_path_factory):
    """A small DAC-SC ResNet, trained on the CPU with ink held out."""
    from dgdeploy.training import load_recipe, train

    run = tmp_path_factory.mktemp("run")
    train(tiny_data, run, load_recipe(tiny_recipe), targets=["ink"], device="cpu")
    return run


@pytest.fixture(scope="session")
def tiny_export(tiny_run, tmp_path_factory):
    """Exports of the tiny run, each made once: `tiny_export(precision="fp16")`."""
    from dgdeploy.export import export_run

    folder = tmp_path_factory.mktemp("exports")

    def export(precision="fp32", lowering="auto", input_format="uint8"):
        path = folder / f"{precision}-{lowering}-{input_format}.onnx"
        if not path.exists():
            export_run(tiny_run, path, precision=precision, lowering=lowering, input_format=input_format)
        return path

    return export


@pytest.fixture(scope="session")
def tiny_onnx(tiny_export):
    return tiny_export()


@pytest.fixture(scope="session")
def pacs():
    if "DGDEPLOY_TEST_DATA" not in os.environ:
        pytest.skip("set DGDEPLOY_TEST_DATA to a folder that holds pacs/<domain>/<class>/")
    return Path(os.environ["DGDEPLOY_TEST_DATA"]) / "pacs"
