"""The names a user chooses between. Free of heavy imports, so that `--help` can list them at once."""

from typing import Literal, get_args

from dgdeploy.errors import DgdeployError, suggestion

Method = Literal["erm", "ffm", "randconv", "ffm+randconv"]
Norm = Literal["none", "dac-p", "dac-sc"]
Layout = Literal["domain/class", "class/domain", "class"]
Lowering = Literal["auto", "closed-form", "matmul", "custom-op", "native"]
Precision = Literal["fp32", "fp16", "int8"]
InputFormat = Literal["uint8", "float"]
Decode = Literal["cpu", "gpu"]
BackendName = Literal["auto", "onnxruntime", "tensorrt", "tensorrt-rtx", "torch", "openvino"]
BuilderName = Literal["auto", "tensorrt", "tensorrt-rtx"]
TableFormat = Literal["terminal", "markdown", "csv", "latex"]
Protocol = Literal["leave-one-out", "single-source"]
Metric = Literal["target", "validation"]


def require_choice(what: str, value: str, choices: object) -> None:
    """Check an argument of the Python API against one of the types above."""
    if value not in get_args(choices):
        raise DgdeployError(f"There is no {what} {value!r}", suggestion(str(value), get_args(choices)))
