"""ONNX Runtime's quiet fallbacks. Without a GPU, the CUDA backend's own code runs over the CPU provider."""

import numpy as np
import onnxruntime
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends import ort_cuda
from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend
from tests.runtime import graphs
from tests.runtime.simulated_machine import H100, machine

needs_cuda_build = pytest.mark.skipif(
    ort_cuda.PROVIDER not in onnxruntime.get_available_providers(), reason="ONNX Runtime is built for the CPU only"
)

SHAPE_ARITHMETIC = """g (float[N, 6] x) => (int64[N] y, float z) <int64 zero = {0}, int64 one = {1}> {
    shape = Shape(x)
    count = Gather(shape, zero)
    y = Range(zero, count, one)
    real = Cast<to = 1>(count)
    z = Sqrt(real)
}"""


@pytest.fixture
def cpu_as_cuda(monkeypatch):
    monkeypatch.setattr(ort_cuda, "PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)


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


def test_a_node_left_to_the_cpu_is_an_error_on_every_run(tmp_path, cpu_as_cuda):
    backend = OrtCudaBackend(graphs.spectrum(tmp_path / "fft.onnx"), "cuda:0")
    for _ in range(2):
        with pytest.raises(DgdeployError, match=r"no CUDA kernel for the_fft \(DFT\)"):
            backend.run({"x": np.ones((1, 16, 1), np.float32)})


def test_running_out_of_memory_names_the_setting_to_lower(tmp_path, cpu_as_cuda):
    text = f"g (float[1] x) => (float[?] y) <int64[1] size = {{{2**58}}}> {{ y = Expand(x, size) }}"
    with pytest.raises(DgdeployError, match=r"out of memory on cuda:0\. Lower --batch-size"):
        OrtCudaBackend(graphs.save(tmp_path / "huge.onnx", text), "cuda:0").run({"x": np.ones(1, np.float32)})


def test_arithmetic_on_shapes_may_stay_on_the_cpu(tmp_path, cpu_as_cuda):
    backend = OrtCudaBackend(graphs.save(tmp_path / "shapes.onnx", SHAPE_ARITHMETIC), "cuda:0")
    first, second = backend.run({"x": graphs.rows(100)}), backend.run({"x": graphs.rows(4)})
    assert (first["y"].tolist(), first["z"], second["z"]) == (list(range(100)), 10, 2)


def test_a_gpu_that_the_installed_build_cannot_use_is_an_error(linear_onnx, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with machine(H100), pytest.raises(DgdeployError, match=r"built for the CPU only.*--device cpu"):
        Session.load(linear_onnx)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [ort_cuda.PROVIDER])
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    with machine(H100, cuda_version=12080), pytest.raises(DgdeployError, match="Update the NVIDIA driver"):
        Session.load(linear_onnx)


@pytest.mark.gpu
@needs_cuda_build
def test_on_a_gpu_an_operator_without_a_kernel_is_refused(tmp_path):
    model = graphs.save(tmp_path / "det.onnx", "g (float[N, 4, 4] x) => (float[N] y) { [volume] y = Det(x) }")
    with Session.load(model, device="cuda") as session, pytest.raises(DgdeployError, match=r"volume \(Det\)"):
        session.run({"x": np.ones((2, 4, 4), np.float32)})
