"""ONNX Runtime's CUDA provider, without its three quiet ways back to the CPU.

It retries a failed load or run on the CPU, which `OrtBackend` turns off. It drops a provider whose libraries do not
load. And it gives the CPU each node that has no CUDA kernel.
"""

import io
import json
import math
import threading
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime

from dgdeploy.errors import DgdeployError, batch_too_large, is_out_of_memory, listing
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.backends.ort import OrtBackend
from dgdeploy.runtime.cuda_builds import refuse_missing_kernels
from dgdeploy.runtime.device import gpu_index, require_driver_for

PROVIDER = "CUDAExecutionProvider"
PROVIDER_OPTIONS = {
    "use_tf32": "0",
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times every algorithm again for each new batch size
}
INSTALL = "Run `pip uninstall onnxruntime onnxruntime-gpu`, then `pip install 'onnxruntime-gpu[cuda,cudnn]'`"
MOST_VALUES_IN_A_SHAPE = 8
ERRORS_ONLY = 3


def require_cuda_provider() -> None:
    if PROVIDER not in onnxruntime.get_available_providers():
        raise DgdeployError(
            "This machine has an NVIDIA GPU, and its ONNX Runtime is built for the CPU only",
            f"{INSTALL}; or run an engine from `dgdeploy build`; or pass --device cpu.",
        )
    require_driver_for("onnxruntime-gpu", getattr(onnxruntime, "cuda_version", None))


class OrtCudaBackend(OrtBackend):
    probe_remedy = "Run an engine from `dgdeploy build`, or pass --device cpu."

    def __init__(self, model: Path | bytes, device: str) -> None:
        self.device = device
        with redirect_stdout(io.StringIO()) as complaints:  # it prints what it cannot find
            onnxruntime.preload_dlls()  # NVIDIA's wheels are not on the loader's path
        # Its process-wide logger warns at each load that the provider is no plugin, which is true and harmless.
        onnxruntime.set_default_logger_severity(ERRORS_ONLY)
        # `session.disable_cpu_ep_fallback` would also refuse the arithmetic on shapes that a dynamic batch needs, which
        # belongs on the CPU. So the first batch is profiled instead, which shows where each node ran and on what.
        self._profile_folder: TemporaryDirectory[str] | None = TemporaryDirectory(prefix="dgdeploy-profile-")
        self._first_run = threading.Lock()
        self._stray_nodes: dict[str, str] = {}
        options = onnxruntime.SessionOptions()
        # Its optimisers for INT8 are made for a CPU. One rounds biases to INT32, for which CUDA has no kernel.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(self._profile_folder.name, "placement"))
        super().__init__(model, options, (PROVIDER, PROVIDER_OPTIONS | {"device_id": str(gpu_index(device))}))
        if PROVIDER not in self._session.get_providers():
            reason = next(iter(complaints.getvalue().splitlines()), "its libraries or the driver did not load")
            raise DgdeployError(f"ONNX Runtime cannot start CUDA ({reason})", f"{INSTALL}; or pass --device cpu.")

    def run(self, feeds: Tensors) -> Tensors:
        binding = self._session.io_binding()
        try:
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)  # copied to the GPU here
            for name in self._output_names:
                binding.bind_output(name, "cpu")
            binding.synchronize_inputs()  # the run does not wait for the copies
            self._session.run_with_iobinding(binding)
        except Exception as error:  # its errors share no narrower base
            if is_out_of_memory(error):
                raise batch_too_large(f"ONNX Runtime ran out of memory on {self.device}") from error
            refuse_missing_kernels(error, f"onnxruntime-gpu {onnxruntime.__version__}", self.device)
            raise
        self._require_placement()
        return dict(zip(self._output_names, binding.copy_outputs_to_cpu(), strict=True))

    def close(self) -> None:
        super().close()
        if self._profile_folder:
            self._profile_folder.cleanup()

    def _require_placement(self) -> None:
        with self._first_run:
            if self._profile_folder:
                self._stray_nodes = nodes_computed_on_cpu(json.loads(Path(self._session.end_profiling()).read_bytes()))
                self._profile_folder.cleanup()
                self._profile_folder = None
        if self._stray_nodes:
            raise _no_kernel(self._stray_nodes)


def nodes_computed_on_cpu(profile: list[dict[str, Any]]) -> dict[str, str]:
    """Each operator that the CPU ran on data, as opposed to shapes, with the name of its first node."""
    first_nodes: dict[str, str] = {}
    for event in profile:
        if (node := event.get("args", {})).get("provider") == "CPUExecutionProvider" and _touches_data(node):
            first_nodes.setdefault(node["op_name"], event["name"].removesuffix("_kernel_time"))
    return first_nodes


def _no_kernel(first_nodes: dict[str, str]) -> DgdeployError:
    nodes = listing((f"{name} ({operator})" for operator, name in first_nodes.items()), most=3)
    remedy = (
        "Export the model again: `export` replaces the operators that it can, and names the line behind any other. "
        "Or run an engine from `dgdeploy build`, or pass --device cpu."
    )
    if first_nodes.keys() & {"DFT", "STFT"}:
        remedy = "Export the model with --lowering matmul, or pass --device cpu."
    return DgdeployError(f"ONNX Runtime {onnxruntime.__version__} has no CUDA kernel for {nodes}", remedy)


def _touches_data(node: dict[str, Any]) -> bool:
    return node["op_name"] not in ("Shape", "Size") and any(
        dtype != "int64" and math.prod(shape) > MOST_VALUES_IN_A_SHAPE
        for tensor in (*node["input_type_shape"], *node["output_type_shape"])
        for dtype, shape in tensor.items()
    )
