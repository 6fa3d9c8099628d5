from unittest import mock

import numpy as np
import pytest
import torch

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import TensorSpec
from dgdeploy.nn.norms import Sign
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.runtime.backends.pytorch.program import ProgramModule, load_program, on_cpu
from tests.runtime.graphs import rows
from tests.runtime.simulated_machine import H100, machine

X = TensorSpec(name="x", dtype="float32", shape=(None, 6))


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return (self.function(x),)


def images_for(session, count, seed=0):
    return {"images": np.random.default_rng(seed).integers(0, 256, (count, *session.inputs[0].shape[1:]), np.uint8)}


def signs_of(session):
    return [module for module in session.backend.module.modules() if isinstance(module, Sign)]


def relative_error(outputs, expected):
    return np.abs(outputs["features"] - expected["features"]).max() / np.abs(expected["features"]).max()


def test_tf32_is_off_during_a_run_and_the_callers_setting_comes_back():
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    before, seen = precisions(), []
    assert before[0] == "tf32"  # cuDNN's default
    TorchBackend(Function(lambda x: seen.append(precisions()) or x), [X], ["y"]).run({"x": rows(1)})
    assert (seen, precisions()) == ([("ieee", "ieee")], before)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_running_out_of_memory_names_the_setting_to_lower(error):
    with pytest.raises(DgdeployError, match="Lower --batch-size"):
        TorchBackend(Function(mock.Mock(side_effect=error)), [X], ["y"]).run({"x": rows(1)})


def test_a_program_that_was_traced_on_another_device_runs_on_the_cpu_and_is_left_as_it_was():
    module = Function(lambda x: x + torch.arange(6, device=x.device))
    program = torch.export.export(module, (torch.ones(2, 6, device="meta"),))
    program.example_inputs = None  # unlike a GPU's, these hold nothing to copy
    [output] = ProgramModule(on_cpu(program))(torch.zeros(2, 6))
    assert output.tolist() == [list(range(6))] * 2
    assert "meta" in program.graph_module.code


def test_a_module_cannot_reach_the_callers_arrays():
    state, x = torch.zeros(1, 6), rows(1)
    backend = TorchBackend(Function(lambda x: state.add_(x.fill_(1))), [X], ["y"])
    first, second = backend.run({"x": x}), backend.run({"x": x})
    assert (first["y"].max(), second["y"].max()) == (1, 2)
    np.testing.assert_array_equal(x, rows(1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_half_precision_is_used_when_asked_for_and_stays_close(device, request):
    # Stored weights, because how much a model amplifies rounding varies with the machine that trained it.
    run = request.config.rootpath / "tests/fixtures/format-1/run"
    full, half = Session.load(run, device="cpu"), Session.load(run, device=device, half=True)
    assert (full.precision, half.precision) == ("fp32", "fp16")
    # A DAC layer jumps where rounding flips the sign of a mean near zero, so both runs take the same signs.
    signs = []
    for leader, follower in zip(signs_of(full), signs_of(half), strict=True):
        leader.register_forward_hook(lambda _, __, sign: signs.append(sign))
        follower.register_forward_hook(lambda _, __, sign: signs.pop(0).to(sign))
    expected, outputs = (session.run(images_for(session, 32)) for session in (full, half))
    assert outputs["logits"].dtype == np.float32
    assert 1e-5 < relative_error(outputs, expected) < 1e-2


@pytest.mark.gpu
def test_a_run_on_the_gpu_replays_a_graph_and_matches_the_cpu(tiny_run):
    cpu, gpu = Session.load(tiny_run, device="cpu"), Session.load(tiny_run, device="cuda")
    sizes = [8, 8, 8, 3, 8, 1, 1, 1]
    results = [gpu.run(images_for(gpu, size, seed)) for seed, size in enumerate(sizes)]
    assert gpu.backend.replayer.replays_graph
    for seed, size in enumerate(sizes):
        assert relative_error(results[seed], cpu.run(images_for(cpu, size, seed))) < 1e-4
    with Session.load(tiny_run, device="cuda", half=True) as half:
        eager, *replayed = (half.run(images_for(half, 4)) for _ in range(3))
        assert half.backend.replayer.replays_graph
    assert all(relative_error(outputs, eager) < 1e-3 for outputs in replayed)


@pytest.mark.gpu
def test_a_module_that_cannot_be_captured_still_runs():
    backend = TorchBackend(Function(lambda x: x * x.max().item()), [X], ["y"], "cuda:0", graphs=True)
    for x in (rows(4, seed) for seed in range(4)):
        np.testing.assert_allclose(backend.run({"x": x})["y"], x * x.max(), rtol=1e-6)
    assert not backend.replayer.replays_graph


@pytest.mark.parametrize(("built_for", "cause"), [(None, "built without CUDA"), ("13.0", "supports only 12.4")])
def test_a_gpu_that_this_torch_cannot_use_is_an_error(monkeypatch, built_for, cause):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    with machine(H100, cuda_version=12040):
        assert torch_device("cpu") == torch.device("cpu")
        with pytest.raises(DgdeployError, match=cause):
            torch_device("auto")


def test_a_program_takes_and_returns_flat_real_tensors(tmp_path):
    class Mixed(torch.nn.Module):
        def forward(self, z, power, *, gain):
            return {"spectrum": torch.fft.fft(z).conj(), "nothing": None, "scaled": [gain**power]}

    program = torch.export.export(Mixed(), (torch.ones(2, 3, dtype=torch.cfloat), 3), {"gain": torch.ones(2, 6)})
    torch.export.save(program, tmp_path / "mixed.pt2")
    session = Session.load(tmp_path / "mixed.pt2", device="cpu")
    assert [(spec.name, spec.shape) for spec in session.inputs] == [("z", (2, 3, 2)), ("gain", (2, 6))]
    z = rows(2).reshape(2, 3, 2)
    spectrum, scaled = session.run({"z": z, "gain": rows(2)}).values()
    np.testing.assert_allclose(spectrum @ [1, 1j], np.fft.fft(z @ [1, 1j]).conj(), atol=1e-5)
    np.testing.assert_allclose(scaled, rows(2) ** 3, rtol=1e-5)


def test_a_file_that_is_not_a_program_is_one_line_and_no_log(tmp_path, capfd):
    torch.save({"weight": torch.ones(2)}, tmp_path / "weights.pt2")
    (tmp_path / "text.pt2").write_text("hello")
    for name in ("weights.pt2", "text.pt2", "missing.pt2"):
        with pytest.raises(DgdeployError, match=rf"{name}.*torch\.export\.save"):
            load_program(tmp_path / name)
    assert not capfd.readouterr().err
