"""What to install when the default builds, which are for CUDA 13, do not suit this driver or GPU."""

import platform

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.device import USE_CUDA_12, gpu_at

OLDEST_GPU_FOR_CUDA_13 = (7, 5)


def refuse_missing_kernels(error: Exception, package: str, device: str) -> None:
    """Explain `error` if it means that the package was not compiled for this GPU. Otherwise do nothing."""
    if "no kernel image" not in str(error):
        return
    gpu = gpu_at(device)
    remedy = f"Install a release of {package} that supports this GPU, use another --backend, or pass --device cpu."
    if tuple(map(int, gpu.compute_capability.split("."))) < OLDEST_GPU_FOR_CUDA_13:
        remedy = f"CUDA 13 does not support this GPU: {USE_CUDA_12}, or pass --device cpu."
    cause = f"{package} was not compiled for {gpu.name}, whose compute capability is {gpu.compute_capability}"
    raise DgdeployError(cause, remedy) from error


def cuda_12_commands(*, edge: bool) -> list[str]:
    """To run in a clone, in a new environment: NVIDIA's wheels for CUDA 12 and 13 overwrite each other's files."""
    has_onnxruntime = platform.machine() != "aarch64"  # its first GPU wheel for Arm was for CUDA 13
    engines = 'pip install tensorrt-cu12 "cuda-python<13"'
    if edge:
        return [
            'pip install "./edge[gpu]" "onnxruntime-gpu<1.27"' if has_onnxruntime else "pip install ./edge",
            engines,
        ]
    return [
        "pip install torch torchvision --index-url https://download.pytorch.org/whl/cu126",
        'pip install . "onnxruntime-gpu<1.27"' if has_onnxruntime else "pip install .",
        engines,
    ]
