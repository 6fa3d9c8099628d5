"""Plugins, with the real TensorRT-RTX registry and parser. It cannot build a plugin's layer, so no test runs one."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Session, build
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.backends.tensorrt.plugins import load_plugins
from dgdeploy.runtime.stored.engine_record import read_record, sidecar_path
from tests.runtime import graphs
from tests.runtime.simulated_tensorrt import Like, simulated_tensorrt, trt

PLUGIN = """
import numpy as np
import tensorrt_rtx as trt

def note(text):
    with open({log!r}, "a") as log:
        print(text, file=log)

class Creator(trt.IPluginCreatorV3One):
    def __init__(self):
        super().__init__()
        self.name, self.plugin_namespace, self.plugin_version = {name!r}, "dgdeploy", "1"
        lengths = trt.PluginField("lengths", np.int32([]), trt.PluginFieldType.INT32)
        self.field_names = trt.PluginFieldCollection([lengths])

    def create_plugin(self, name, fields, phase):
        note([field.data.tolist() for field in fields])

creator = Creator()
trt.get_plugin_registry().register_creator(creator, "dgdeploy")
note("loaded")
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def plugin(tmp_path, log):
    """A plugin that notes what it is asked, and declines. Its creator has a name that no other test's has."""
    (tmp_path / "fft.py").write_text(PLUGIN.format(log=str(log), name=tmp_path.name))
    return tmp_path / "fft.py"


@pytest.fixture
def engine(plugin, linear_engine, linear_onnx, tmp_path, monkeypatch):
    """Built with the plugin, but for the plan itself."""
    monkeypatch.setattr(build, "build_in_child", lambda *_: linear_engine.read_bytes())
    build.build_engine(linear_onnx, tmp_path / "built/m.engine", device="cpu", max_batch=8, plugins=[plugin])
    return tmp_path / "built/m.engine"


def test_a_build_gives_the_creator_a_nodes_lengths(cli, plugin, log, tmp_path):
    text = f"""g (float[N, 6, 2] x) => (float[N, 6, 2] y) {{
        y = dgdeploy.{tmp_path.name}<lengths = [6], plugin_namespace = "dgdeploy">(x) }}"""
    done = cli("build", graphs.save(tmp_path / "m.onnx", text), "--out", tmp_path / "out/m.engine", "--plugin", plugin)
    assert log.read_text().splitlines() == ["loaded", "[[6]]"]
    assert done.status == 2 and "Could not create the plugin" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_plugin_that_takes_over_nothing_is_refused(plugin, linear_onnx, tmp_path):
    with pytest.raises(DgdeployError, match=r"No plugin takes over a node of linear\.onnx"):
        build.build_engine(linear_onnx, tmp_path / "m.engine", device="cpu", plugins=[plugin])


def test_a_plugin_travels_with_its_engine_and_is_loaded_once(cli, engine, plugin, log, linear_onnx, tmp_path):
    plugin.unlink()
    moved = shutil.move(engine.parent, tmp_path / "elsewhere") / engine.name
    assert cli("inspect", moved).status == 0 and not log.exists()
    with simulated_tensorrt(linear_onnx):
        Session.load(moved).close()
        Session.load(moved).close()
    assert log.read_text() == "loaded\n"
    assert trt.get_plugin_registry().get_creator(tmp_path.name, "1", "dgdeploy") is not None
    assert "--plugin fft.py" in read_record(moved).rebuild_remedy(moved)


def test_a_changed_or_missing_plugin_is_never_run(engine, log, linear_onnx):
    (copy,) = engine.parent.glob("fft.*.py")
    for damage in (lambda: copy.write_text(copy.read_text() + "\n"), copy.unlink):
        damage()
        with simulated_tensorrt(linear_onnx), pytest.raises(DgdeployError, match=f"needs the plugin {copy.name}"):
            Session.load(engine)
    assert not log.exists()


@pytest.mark.parametrize(
    "fields", [{"name": "../fft.py"}, {"name": "..\\fft.py"}, {"name": "C:fft.py"}, {"name": "fft"}, {"sha256": "/../"}]
)
def test_a_record_can_name_no_file_outside_the_engines_folder(engine, fields):
    record = json.loads(sidecar_path(engine).read_text())
    record["plugins"][0] |= fields
    sidecar_path(engine).write_text(json.dumps(record))
    with pytest.raises(DgdeployError, match=r"damaged \(plugins\.0\."):
        read_record(engine)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.py", "import absent", "fails to load .*absent"),
        ("a.py", "", "no creator"),
        ("a.so", "text", "fails to load"),
    ],
)
def test_a_file_that_is_no_plugin_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(DgdeployError, match=cause):
        load_plugins(open_library("tensorrt-rtx"), [tmp_path / name], needs_cufft=False)


def test_a_library_that_registers_nothing_as_it_opens_is_asked_for_its_creators(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    subprocess.run(["gcc", "-shared", "-x", "c", "-o", tmp_path / "empty.so", "-"], input=b"int unused;", check=True)
    rtx, asked = open_library("tensorrt-rtx"), []
    with pytest.raises(DgdeployError, match="registers no creator"):
        load_plugins(rtx, [tmp_path / "empty.so"], needs_cufft=False)
    registry = Like(trt.IPluginRegistry, SimpleNamespace(all_creators=asked, load_library=asked.append))
    willing = replace(rtx, trt=SimpleNamespace(get_plugin_registry=lambda: registry))
    load_plugins(willing, [tmp_path / "empty.so"], needs_cufft=False)
    assert asked == [str(tmp_path / "empty.so")]


def test_a_second_plugin_with_the_same_creator_is_refused(plugin, tmp_path):
    (other := tmp_path / "other.py").write_text(plugin.read_text() + "\n")
    with pytest.raises(DgdeployError, match=r"other\.py registers no creator"):
        load_plugins(open_library("tensorrt-rtx"), [plugin, other], needs_cufft=False)


@pytest.mark.parametrize(("name", "cause"), [("absent.so", "is not a file"), ("m.onnx", "cannot be named")])
def test_a_bad_path_is_refused_before_the_build(tmp_path, name, cause):
    with pytest.raises(DgdeployError, match=cause):
        build.build_engine(graphs.linear(tmp_path / "m.onnx"), tmp_path / "m.engine", plugins=[tmp_path / name])


def test_a_model_with_dft_nodes_records_that_it_needs_cufft(tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(build, "build_in_child", lambda request, *_: requests.append(request) or b"plan")
    record = build.build_engine(graphs.spectrum(tmp_path / "m.onnx"), tmp_path / "m.engine", device="cpu")
    assert record.needs_cufft and requests[0].needs_cufft


@pytest.mark.skipif(sys.platform != "linux", reason="the library has another name elsewhere")
def test_a_wheels_cufft_can_then_be_opened_by_the_name_that_tensorrt_uses():
    script = """
import ctypes
from dgdeploy.runtime.backends.tensorrt.library import Library
from dgdeploy.runtime.backends.tensorrt.plugins import load_plugins
load_plugins(Library("tensorrt", None, None, []), [], needs_cufft=True)
ctypes.CDLL("libcufft.so.12")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_cufft_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(DgdeployError, match=r"needs cuFFT.*--lowering matmul"):
        load_plugins(replace(open_library("tensorrt-rtx"), name="tensorrt"), [], needs_cufft=True)
