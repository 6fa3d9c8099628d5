"""Choosing where PyTorch computes, for training and inference alike."""

import torch

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.runtime.cuda_builds import refuse_missing_kernels
from dgdeploy.runtime.device import require_driver_for, resolve_device


def torch_device(device: str) -> torch.device:
    """The device that "auto", "cpu" or "cuda[:N]" means. A GPU that this PyTorch cannot use is an error."""
    chosen = torch.device(resolve_device(device))
    if chosen.type == "cpu":
        return chosen
    remedy = "Install a build of torch for this GPU and driver, or pass --device cpu."
    if torch.version.cuda is None:
        raise DgdeployError(
            f"This machine has an NVIDIA GPU, and torch {torch.__version__} is built without CUDA", remedy
        )
    require_driver_for("torch", torch.version.cuda)
    try:
        torch.ones(1, device=chosen).item()  # only running a kernel shows whether the build covers this GPU
    except RuntimeError as error:
        refuse_missing_kernels(error, f"torch {torch.__version__}", str(chosen))
        raise DgdeployError(f"PyTorch cannot use {chosen} ({first_line(error)})", remedy) from error
    return chosen
