"""The torch backend on the hollow libraries, where PyTorch's own graph capture runs. The values mean nothing."""

import pytest
import torch

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.runtime.probe import probe_feeds
from tests.hollow_cuda import ADA, TURING, count, no_kernels, on_hollow_gpus


def replayed(session, sizes):
    """For each batch, whether it ran as one graph."""
    results = []
    for size in sizes:
        before = count("graph_launches")
        session.run(probe_feeds(session.inputs, {session.inputs[0].name: (0, 255)}, seed=0, batch=size))
        results.append(count("graph_launches") > before)
    return results


def replays_of_run(run, device, half):
    with Session.load(run, device=device, half=half) as session:
        return replayed(session, [8, 8, 8, 3, 8, 1, 1])


@pytest.mark.parametrize(("device", "half"), [(ADA, False), (TURING, True)])
def test_a_run_is_captured_once_a_batch_size_repeats(tiny_run, device, half):
    assert on_hollow_gpus(replays_of_run, tiny_run, device, half) == [False, True, True, False, True, False, True]


def replays_of(function):
    spec = TensorSpec(name="x", dtype="float32", shape=(None, 6))
    with Session(TorchBackend(lambda x: (function(x),), [spec], ["y"], ADA, graphs=True)) as session:
        return replayed(session, [4, 4, 4])


def reads_a_value(x):
    return x + x.max().item()


def adds_a_cpu_tensor(x):
    return x + torch.ones(6)


def test_a_module_that_waits_for_the_gpu_runs_without_a_graph():
    assert on_hollow_gpus(replays_of, reads_a_value) == [False] * 3


def test_the_hollow_libraries_leave_pytorchs_check_of_devices_in_force():
    with pytest.raises(DgdeployError, match="same device"):
        on_hollow_gpus(replays_of, adds_a_cpu_tensor)


def start_without_kernels():
    with no_kernels():
        torch_device(TURING)


def test_a_gpu_that_torch_was_not_compiled_for_is_named():
    with pytest.raises(DgdeployError, match=r"torch \S+ was not compiled for Hollow GPU sm_75.*Install a release"):
        on_hollow_gpus(start_without_kernels)
