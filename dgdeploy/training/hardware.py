"""The device that a process trains on, and what to say when it runs out of memory or cannot compile."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.runtime.device import find_driver, resolve_device
from dgdeploy.training.distributed.launch import Place, own_place

# Only PyTorch's own allocator raises OutOfMemoryError. The driver and NVIDIA's libraries say it in these words.
NO_GPU_MEMORY = re.compile(r"CUDA.*out of memory|CU[A-Z_]+_ALLOC(ATION)?_FAILED")
NO_MAIN_MEMORY = "DefaultCPUAllocator"
COMPILER_MODULES = ("torch._dynamo", "torch._inductor")  # their errors have no public class


@contextmanager
def training_device(device: str) -> Iterator[torch.device]:
    chosen = torch_device(device_at(own_place(), device))
    with _on_gpu(chosen) if chosen.type == "cuda" else nullcontext(), _explaining_failures():
        yield chosen


@contextmanager
def _on_gpu(device: torch.device) -> Iterator[None]:
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True  # every step has the same shapes, so cuDNN times its kernels once
    try:
        with torch.cuda.device(device):  # NCCL and autocast go by the current GPU
            yield
    finally:
        torch.backends.cudnn.benchmark = before


def device_at(place: Place, device: str) -> str:
    """Processes that share a machine get a GPU each."""
    if place.size_on_machine == 1 or resolve_device(device) == "cpu":
        return device
    if ":" in device:
        raise DgdeployError(
            f"--device {device} would put {place.size_on_machine} processes on one GPU",
            "Leave it out, and choose the GPUs with CUDA_VISIBLE_DEVICES.",
        )
    if place.rank_on_machine >= (gpus := len(find_driver().gpus)):
        raise DgdeployError(
            f"torchrun started {place.size_on_machine} processes on a machine with {gpus} GPU(s)",
            f"Give torchrun --nproc-per-node {gpus}, or pass --device cpu.",
        )
    return f"cuda:{place.rank_on_machine}"


@contextmanager
def _explaining_failures() -> Iterator[None]:
    remedy = "Lower --batch-size or --image-size, and start again with --force."
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError) or NO_GPU_MEMORY.search(str(error)):
            raise DgdeployError("The GPU ran out of memory", remedy) from error
        if isinstance(error, MemoryError) or NO_MAIN_MEMORY in str(error):
            raise DgdeployError("The machine ran out of memory", f"{remedy} Or lower --set cache_gb.") from error
        if type(error).__module__.startswith(COMPILER_MODULES):
            raise DgdeployError(
                f"torch.compile failed ({first_line(error)})",
                "It needs a C++ compiler, and Triton on a GPU. Go on without it with --resume --set compile=false.",
            ) from error
        raise
