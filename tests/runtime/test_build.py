"""Real TensorRT-RTX builds, which need no GPU."""

import hashlib
import logging
import subprocess
import sys
from types import SimpleNamespace

import onnx
import pytest

from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends.tensorrt import builder
from dgdeploy.runtime.backends.tensorrt.caches import write_cache
from dgdeploy.runtime.backends.tensorrt.library import Library, open_library
from dgdeploy.runtime.build import build_engine
from dgdeploy.runtime.stored.engine_record import BatchProfile, Target, read_record
from tests.runtime import graphs
from tests.runtime.simulated_machine import H100, RTX_4090, T4, machine, no_gpu
from tests.runtime.simulated_tensorrt import Like, simulated_tensorrt, trt


@pytest.fixture
def out(tmp_path):
    return tmp_path / "engines" / "model.engine"


def test_the_sidecar_describes_the_engine_and_names_no_folder(linear_engine, linear_onnx):
    artifact = open_artifact(linear_engine)
    record = artifact.engine
    assert record.engine.sha256 == hashlib.sha256(linear_engine.read_bytes()).hexdigest()
    assert record.source.sha256 == hashlib.sha256(linear_onnx.read_bytes()).hexdigest()
    assert (record.tensorrt_version, record.batch) == (trt.__version__, BatchProfile(min=1, opt=4, max=8))
    assert (record.target, record.checked_on) == (None, None)
    assert artifact.manifest == open_artifact(linear_onnx).manifest
    assert "/" not in record.model_dump_json()


def test_a_fixed_batch_without_a_manifest_and_with_external_weights_builds(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(graphs.linear(tmp_path / "fixed.onnx", batch=3))
    onnx.save(model, "fixed.onnx", save_as_external_data=True, location="fixed.data", size_threshold=0)
    record = build_engine("fixed.onnx", out, device="cpu")
    assert (record.batch, record.manifest, record.inputs[0].shape) == (None, None, (3, 6))
    assert record == read_record(out)


def test_a_parser_error_names_the_node_and_keeps_the_old_engine(tmp_path, linear_engine):
    before = {path: path.read_bytes() for path in linear_engine.parent.iterdir()}
    with pytest.raises(DgdeployError, match=r"node 'the_fft' \(DFT\).*--lowering matmul") as refusal:
        build_engine(graphs.spectrum(tmp_path / "fft.onnx"), linear_engine, device="cpu", force=True)
    assert "driver" not in str(refusal.value)
    assert {path: path.read_bytes() for path in linear_engine.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        ("N", {"opt_batch": 9, "max_batch": 8}, "do not make a range"),
        ("N", {"max_batch": 0}, "do not make a range"),
        ("N", {"max_batch": 2**40}, "do not make a range"),
        (3, {"max_batch": 8}, "has a fixed batch size"),
        ("N, M", {}, "only its batch may vary"),
        ("N", {"backend": "onnxruntime"}, "no builder 'onnxruntime'"),
        ("N", {"backend": "tensorrt"}, "runs only on an NVIDIA GPU"),
        ("N", {"device": "cuda"}, "needs an NVIDIA GPU"),
    ],
)
def test_a_bad_request_changes_nothing(tmp_path, out, batch, options, cause):
    with no_gpu(), pytest.raises(DgdeployError, match=cause):
        build_engine(graphs.linear(tmp_path / "model.onnx", batch), out, **options)
    assert not out.parent.exists()


def test_a_profile_stays_inside_the_range_that_the_export_holds_for(tmp_path, out):
    model = graphs.with_probe(graphs.linear(tmp_path / "model.onnx"))
    graphs.edit_manifest(model, "export", min_batch=2, max_batch=20)
    for options in ({"max_batch": 21}, {"opt_batch": 21}, {"opt_batch": 1}, {"max_batch": 1}):
        with pytest.raises(DgdeployError, match="right only for batches of 2 to 20"):
            build_engine(model, out, device="cpu", **options)
    record = build_engine(model, out, device="cpu", tf32=True)
    assert (record.batch, read_record(out).tf32) == (BatchProfile(min=2, opt=20, max=20), True)


def test_the_builders_warnings_reach_the_user(tmp_path, out, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dgdeploy.runtime.backends.tensorrt.child"), "handlers", [caplog.handler])
    build_engine(
        graphs.save(tmp_path / "m.onnx", "g (int64[N, 6] x) => (int64[N, 6] y) { y = Neg(x) }"), out, device="cpu"
    )
    assert "Int64 binding" in caplog.text


def test_float64_is_not_narrowed_in_silence(tmp_path, out):
    model = graphs.save(tmp_path / "wide.onnx", "g (double[N, 6] x) => (double[N, 6] y) { y = Neg(x) }")
    with pytest.raises(DgdeployError, match=r"'x' of .* is float64"):
        build_engine(model, out, device="cpu")


def test_a_builder_that_crashes_is_an_error(linear_onnx, tmp_path, out, monkeypatch):
    open_library("tensorrt-rtx")  # this process keeps the real one
    (tmp_path / "tensorrt_rtx.py").write_text("import os\nprint('last words', flush=True)\nos.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DgdeployError, match=r"builder (was killed|ended).*last words"):
        build_engine(linear_onnx, out, device="cpu")
    assert not out.parent.exists()


def test_a_script_without_a_main_guard_runs_once(linear_onnx, tmp_path, out):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\nfrom dgdeploy.runtime.build import build_engine\n"
        "open(sys.argv[0] + '.log', 'a').write('ran')\nbuild_engine(*sys.argv[1:], device='cpu')"
    )
    subprocess.run([sys.executable, script, linear_onnx, out], check=True)
    assert (tmp_path / "script.py.log").read_text() == "ran"
    assert read_record(out).batch == BatchProfile(min=1, opt=32, max=64)


def test_with_a_gpu_the_build_runs_the_probe(linear_onnx, out):
    with simulated_tensorrt(linear_onnx, RTX_4090) as world:
        record = build_engine(linear_onnx, out, "tensorrt-rtx")
    assert (record.checked_on.gpu, record.target) == ("GeForce RTX 4090", None)
    assert not world.cuda.leaks


def test_an_engine_that_fails_its_probe_is_not_written(linear_onnx, tmp_path, out):
    wrong = graphs.linear(tmp_path / "wrong.onnx", weights=graphs.WEIGHTS[::-1].copy())
    with simulated_tensorrt(wrong), pytest.raises(CheckFailedError, match="fails its probe"):
        build_engine(linear_onnx, out, "tensorrt-rtx")
    assert not out.parent.exists()


@pytest.mark.parametrize("gpu", [H100, T4])
def test_a_gpu_that_rtx_lacks_gets_a_warning_or_if_asked_for_an_error(linear_onnx, out, gpu, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dgdeploy.runtime.build"), "handlers", [caplog.handler])
    with machine(gpu):
        with pytest.raises(DgdeployError, match=f"does not support {gpu[0]}"):
            build_engine(linear_onnx, out, "tensorrt-rtx", device="cuda")
        assert build_engine(linear_onnx, out, "tensorrt-rtx").checked_on is None
    assert "this engine is for other machines" in caplog.text


class Spy:
    """The real builder, but for the timing cache, which needs a GPU."""

    def __init__(self, logger):
        self.builder = trt.Builder(logger)
        self.offered = []

    def __getattr__(self, name):
        return getattr(self.builder if hasattr(self.builder, name) else self.config, name)

    def create_builder_config(self):
        self.config = self.builder.create_builder_config()
        return Like(trt.IBuilderConfig, self)

    def build_serialized_network(self, network, config):
        self.config.progress_monitor = self.progress_monitor
        return self.builder.build_serialized_network(network, self.config)

    def create_timing_cache(self, content):
        self.offered.append(content)
        return None if content == b"foreign" else self.get_timing_cache()

    def set_timing_cache(self, cache, ignore_mismatch):
        return not ignore_mismatch

    def get_timing_cache(self):
        return Like(trt.ITimingCache, SimpleNamespace(serialize=lambda: b"timings"))


def test_classic_builds_use_tf32_only_if_asked_report_progress_and_keep_a_timing_cache(
    linear_onnx, tmp_path, monkeypatch
):
    def build():
        spy, steps = Spy(rtx.logger), []
        module = SimpleNamespace(**vars(trt) | {"Builder": lambda logger: spy})
        assert builder.build_plan(Library("tensorrt", module, rtx.logger, []), request, lambda: steps.append(1))
        assert steps
        assert spy.config.get_flag(trt.BuilderFlag.TF32) == request.tf32
        return spy.offered

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rtx, target = open_library("tensorrt-rtx"), Target(gpu="Orin", compute_capability="8.7", platform="linux-aarch64")
    batch = BatchProfile(min=1, opt=2, max=4)
    request = builder.BuildRequest(backend="tensorrt", onnx=str(linear_onnx), batch=batch, target=target)
    assert build() == [b""]
    request = request.model_copy(update={"tf32": True})
    assert build() == [b"timings"]
    (cache,) = tmp_path.glob("dgdeploy/*Orin*")
    cache.write_bytes(cache.read_bytes()[:-1])
    assert build() == [b""]
    write_cache(cache.name, b"foreign")
    assert build() == [b"foreign", b""]
