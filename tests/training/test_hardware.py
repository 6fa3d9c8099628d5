from unittest import mock

import pytest
import torch

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import device
from dgdeploy.training import hardware
from dgdeploy.training.distributed.launch import Place
from dgdeploy.training.learner import Learner
from tests.hollow_cuda import ADA, on_hollow_gpus
from tests.training.runs import train_briefly


@pytest.fixture
def two_gpus(monkeypatch):
    for module in (device, hardware):
        monkeypatch.setattr(module, "find_driver", lambda: device.Driver((device.Gpu("T4", "7.5", 2**34),) * 2))


@pytest.mark.parametrize(("asked", "given"), [("auto", "cuda:1"), ("cuda", "cuda:1"), ("cpu", "cpu")])
def test_each_process_gets_the_gpu_of_its_local_rank(two_gpus, asked, given):
    assert hardware.device_at(Place(3, 4, machine=1, rank_on_machine=1, size_on_machine=2), asked) == given


@pytest.mark.parametrize(("asked", "remedy"), [("auto", "--nproc-per-node 2"), ("cuda:1", "CUDA_VISIBLE_DEVICES")])
def test_processes_may_not_share_a_gpu(two_gpus, asked, remedy):
    with pytest.raises(DgdeployError, match=remedy):
        hardware.device_at(Place(2, 3, machine=0, rank_on_machine=2, size_on_machine=3), asked)


@pytest.mark.parametrize("stage", ["__init__", "learn", "outputs"])
def test_lack_of_gpu_memory_at_any_stage_names_the_setting(tiny_data, tmp_path, stage):
    failing = mock.patch.object(Learner, stage, side_effect=torch.OutOfMemoryError())
    with failing, pytest.raises(DgdeployError, match=r"GPU ran out of memory\. Lower --batch-size"):
        train_briefly(tiny_data, tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuFFT error: CUFFT_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_nvidias_libraries_are_understood_too(words):
    with pytest.raises(DgdeployError, match="GPU ran out of memory"), hardware.training_device("cpu"):
        raise RuntimeError(words)


def test_a_failure_to_compile_says_how_to_go_on():
    def no_compiler(graph, inputs):
        raise OSError("no compiler")

    with pytest.raises(DgdeployError, match="compile=false"), hardware.training_device("cpu"):
        torch.compile(lambda x: x + 1, backend=no_compiler)(torch.ones(1))


def cudnn_tunes():
    with hardware.training_device(ADA):
        during = torch.backends.cudnn.benchmark
    return during, torch.backends.cudnn.benchmark


def test_cudnn_tunes_while_a_gpu_trains():
    assert on_hollow_gpus(cudnn_tunes) == (True, False)


def test_lack_of_main_memory_is_told_apart_from_other_errors():
    with pytest.raises(DgdeployError, match=r"machine ran out of memory.*cache_gb"), hardware.training_device("cpu"):
        torch.empty(2**58)
    with pytest.raises(RuntimeError, match="size"), hardware.training_device("cpu"):
        torch.ones(2) + torch.ones(3)
