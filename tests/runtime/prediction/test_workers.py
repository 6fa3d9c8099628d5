"""What can be shown without a cluster. tests/commands/test_ray.py has one."""

import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.cluster.connection import Setting
from dgdeploy.runtime.cluster.plan import Share
from dgdeploy.runtime.prediction.workers import Answer, Loading, Worker, _device_to_reserve, _taken

FIXTURES = Path(__file__).parents[2] / "fixtures"
MODEL, IMAGES = FIXTURES / "format-2/int8.onnx", FIXTURES / "format-2/images"
LOADING = Loading("auto", "auto", half=False, decode="cpu")


@pytest.mark.parametrize(
    ("changes", "device"),
    [({}, "auto"), ({"backend": "openvino"}, "cpu"), ({"device": "cpu", "decode": "gpu"}, "cuda")],
)
def test_a_gpu_is_reserved_if_and_only_if_it_can_be_used(changes, device):
    assert _device_to_reserve(open_artifact(MODEL), replace(LOADING, **changes)) == device


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--ray 127.0.0.1:{closed}", "No Ray cluster answers"),
        ("--ray head", "not the address"),
        ("--ray ray://127.0.0.1:{closed}", "not the address"),
        ("--ray 127.0.0.1:65536", "not the address"),
        ("--ray 127.0.0.1:{closed} --device cuda:1", "Ray deals them out"),
        ("--jobs 2", "--ray"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(cli, tmp_path, options, cause):
    with socket.socket() as ours:  # bound and not listening
        ours.bind(("127.0.0.1", 0))
        options = options.format(closed=ours.getsockname()[1]).split()
        status, stdout, stderr = cli("predict", MODEL, IMAGES, "--out", tmp_path / "out.csv", *options)
    assert (status, stdout, stderr.count("\n"), cause in stderr) == (2, "", 1, True), stderr
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, _, stderr = cli("predict", MODEL, IMAGES, "--ray", "head")
    assert (status, "[ray] extra" in stderr) == (2, True)


@pytest.mark.parametrize(
    ("model", "cause"), [(FIXTURES / "gone.onnx", "cannot see the model"), (FIXTURES / "format-1/int8.onnx", "another")]
)
def test_a_worker_runs_no_model_but_the_commands(monkeypatch, model, cause):
    monkeypatch.setattr(Setting, "enter", lambda _: None)
    with pytest.raises(DgdeployError, match=cause):
        Worker(Setting(Share(1, gpu=False)), model, open_artifact(MODEL).fingerprint, LOADING).load()


def test_a_worker_with_another_release_or_other_images_is_refused():
    with pytest.raises(DgdeployError, match=r"not 0\.0\.1"):
        Setting(Share(1, gpu=False), version="0.0.1").enter()
    with pytest.raises(DgdeployError, match="finds another file"):
        list(_taken(Answer("It", [], [], {str(IMAGES / "bars.png"): 1}), None))
