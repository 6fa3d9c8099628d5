"""A model as Triton describes one. The same description goes into a repository and is served over HTTP."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.text_encoding import CEscape

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import TensorSpec

VERSION = "1"
# From NumPy's names to those of the Open Inference Protocol.
DATATYPES = {
    "bool": "BOOL",
    "object": "BYTES",
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
}
ENUM_FIELDS = {"data_type", "format", "kind"}
ONNX_PLATFORM, ENGINE_PLATFORM = "onnxruntime_onnx", "tensorrt_plan"

Config = dict[str, Any]


def model_name(path: Path) -> str:
    """The file's or folder's name, in letters that are safe in a URL and a command."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
    return re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", path.name if path.is_dir() else path.stem) or "model"


def wire_shape(shape: Sequence[int | None]) -> list[int]:
    return [-1 if size is None else size for size in shape]


def model_config(
    name: str,
    platform: str,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    max_batch: int,
    *,
    takes_images: bool,
) -> Config:
    """With a `max_batch` of 0, requests are never joined, and the shapes are the model's whole ones."""
    config: Config = {"name": name, "platform": platform, "max_batch_size": max_batch}
    config["input"] = [_tensor(spec, batched=max_batch > 0) for spec in inputs]
    config["output"] = [_tensor(spec, batched=max_batch > 0) for spec in outputs]
    if max_batch:
        config["dynamic_batching"] = {}  # no delay: a batch is what arrived while the last one ran
        if takes_images:
            config["input"][0]["format"] = "FORMAT_NHWC" if inputs[0].dtype == "uint8" else "FORMAT_NCHW"
    return config


def entries(mapping: dict[str, Any]) -> list[Config]:
    """A protobuf map, as its text format lists one."""
    return [{"key": key, "value": value} for key, value in mapping.items()]


def as_pbtxt(config: Config) -> str:
    return "".join(f"{line}\n" for line in _lines(config))


def _tensor(spec: TensorSpec, *, batched: bool) -> Config:
    if spec.dtype not in DATATYPES:
        raise DgdeployError(
            f"{spec.name!r} is {spec.dtype}, which Triton has no type for", f"Use one of {listing(DATATYPES, 20)}."
        )
    if not spec.shape:
        raise DgdeployError(f"{spec.name!r} is a scalar, which Triton cannot pass", "Export it with one axis or more.")
    dims = wire_shape(spec.shape[1:] if batched else spec.shape)
    tensor = {"name": spec.name, "data_type": f"TYPE_{DATATYPES[spec.dtype]}".replace("BYTES", "STRING")}
    # Triton allows no empty dims, so one value per row is a column to its clients.
    return tensor | ({"dims": dims} if dims else {"dims": [1], "reshape": {"shape": []}})


def _lines(message: Config) -> Iterator[str]:
    for field, value in message.items():
        if isinstance(value, str) and field not in ENUM_FIELDS:
            yield f'{field}: "{CEscape(value.encode(), as_utf8=False)}"'
        elif isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict)):
            for inner in value if isinstance(value, list) else [value]:
                yield f"{field} {{"
                yield from (f"  {line}" for line in _lines(inner))
                yield "}"
        else:
            yield f"{field}: {value}"
