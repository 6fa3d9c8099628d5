"""ONNX Runtime's real CUDA provider, on the hollow libraries. It places and launches nodes, which compute nothing."""

import os
import tempfile

import onnxruntime
import pytest

from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.evaluation.timing import generated_feeds
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends import ort_cuda
from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend
from tests.hollow_cuda import ADA, no_kernels, on_hollow_gpus
from tests.runtime import graphs
from tests.runtime.simulated_machine import H100, machine

needs_cuda_build = pytest.mark.skipif(
    ort_cuda.PROVIDER not in onnxruntime.get_available_providers(), reason="ONNX Runtime is built for the CPU only"
)

SHAPE_ARITHMETIC = """g (float[N, 6] x) => (float[?, 3] y)
<int64[1] zero = {0}, int64[1] two = {2}, int64[1] three = {3}> {
    shape = Shape(x)
    count = Gather(shape, zero)
    doubled = Mul(count, two)
    halves = Concat<axis = 0>(doubled, three)
    y = Reshape(x, halves)
}"""


def output_shapes(model, batch=4):
    """Without the probe, which values that mean nothing would fail."""
    with Session(OrtCudaBackend(model, ADA)) as session:
        return [output.shape for output in session.run(generated_feeds(session.inputs, batch)).values()]


def refusals(model):
    backend, errors = OrtCudaBackend(model, ADA), []
    for _ in range(2):
        with pytest.raises(DgdeployError) as refusal:
            backend.run(generated_feeds(backend.inputs, 4))
        errors.append(str(refusal.value))
    return errors


def printed_by_a_session(model):
    onnxruntime.set_default_logger_severity(2)  # as it starts
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 2)
        try:
            output_shapes(model)
        finally:
            os.dup2(standard_error, 2)
        printed.seek(0)
        return printed.read()


def run_without_kernels(model):
    with no_kernels():
        output_shapes(model)


@needs_cuda_build
class TestOnHollowGpus:
    def test_an_int8_resnet_is_placed_wholly_on_the_gpu(self, tiny_export):
        assert on_hollow_gpus(output_shapes, tiny_export(precision="int8"))[0] == (4, 3)

    def test_arithmetic_on_shapes_may_stay_on_the_cpu(self, tmp_path):
        assert on_hollow_gpus(output_shapes, graphs.save(tmp_path / "shapes.onnx", SHAPE_ARITHMETIC), 100) == [(200, 3)]

    def test_a_transform_is_refused_at_every_run_with_the_lowering_to_use(self, tmp_path):
        first, second = on_hollow_gpus(refusals, graphs.spectrum(tmp_path / "fft.onnx"))
        assert first == second
        assert "no CUDA kernel for the_fft (DFT). Export the model with --lowering matmul" in first

    def test_another_operator_without_a_kernel_is_not_blamed_on_the_lowering(self, tmp_path):
        model = graphs.save(tmp_path / "det.onnx", "g (float[N, 4, 4] x) => (float[N] y) { [volume] y = Det(x) }")
        refusal, _ = on_hollow_gpus(refusals, model)
        assert "volume (Det). Export the model again" in refusal
        assert "--lowering" not in refusal

    def test_a_session_prints_nothing(self, linear_onnx):
        assert on_hollow_gpus(printed_by_a_session, linear_onnx) == b""

    def test_wrong_values_fail_the_probe_at_load(self, linear_onnx):
        with pytest.raises(CheckFailedError, match="fails its probe"):
            on_hollow_gpus(Session.load, linear_onnx)

    def test_a_provider_that_does_not_start_is_an_error(self, linear_onnx):
        with pytest.raises(DgdeployError, match=r"cannot start CUDA|cannot load .* on cuda:999"):
            on_hollow_gpus(OrtCudaBackend, linear_onnx, "cuda:999")

    def test_running_out_of_memory_names_the_setting_to_lower(self, tmp_path):
        text = f"g (float[N, 1] x) => (float[?, ?] y) <int64[1] size = {{{2**33}}}> {{ y = Expand(x, size) }}"
        with pytest.raises(DgdeployError, match=r"out of memory on cuda:0\. Lower --batch-size"):
            on_hollow_gpus(output_shapes, graphs.save(tmp_path / "huge.onnx", text))

    def test_a_gpu_that_it_was_not_compiled_for_is_named(self, linear_onnx):
        with pytest.raises(DgdeployError, match=r"onnxruntime-gpu \S+ was not compiled for Hollow GPU sm_89"):
            on_hollow_gpus(run_without_kernels, linear_onnx)


@needs_cuda_build
def test_a_provider_that_does_not_load_is_an_error(linear_onnx, capsys):
    with pytest.raises(DgdeployError, match=r"cannot start CUDA|cannot load .* on cuda:999"):
        OrtCudaBackend(linear_onnx, "cuda:999")
    assert not capsys.readouterr().out


def test_a_failed_load_is_not_tried_again_and_tf32_is_off(linear_onnx, monkeypatch):
    attempts = []

    def fail(self, providers, *_):
        attempts.append(providers)
        raise RuntimeError("out of memory")

    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", fail)
    with pytest.raises(DgdeployError, match=r"on cuda:1 \(out of memory\)"):
        OrtCudaBackend(linear_onnx, "cuda:1")
    [[(provider, options)]] = attempts
    assert (provider, options["use_tf32"], options["device_id"]) == ("CUDAExecutionProvider", "0", "1")


def test_a_gpu_that_the_installed_build_cannot_use_is_an_error(linear_onnx, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with machine(H100), pytest.raises(DgdeployError, match=r"built for the CPU only.*--device cpu"):
        Session.load(linear_onnx)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [ort_cuda.PROVIDER])
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    with machine(H100, cuda_version=12080), pytest.raises(DgdeployError, match="Update the NVIDIA driver"):
        Session.load(linear_onnx)
