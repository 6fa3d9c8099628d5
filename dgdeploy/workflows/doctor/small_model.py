"""A small classifier, run through one backend and compared with NumPy. It needs no PyTorch, and it detects TF32."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dgdeploy.errors import CheckFailedError
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends import BACKENDS, load_backend
from dgdeploy.runtime.build import build_engine

SIDE, CHANNELS, CLASSES = 16, 64, 16
MAX_BATCH = 4
BATCHES = (1, 4, 4, 4, 3, 11)  # a repeated size is replayed as a CUDA graph, and the last is split to fit an engine
TOLERANCE = 5e-5  # as a share of the largest logit: far above FP32's rounding, and below TF32's
UNRELIABLE = "Do not rely on this backend here. Reinstall it, update the driver, or use another."

GRAPH = f"""
<ir_version: 9, opset_import: ["": 20]>
self_test (uint8[N, {SIDE}, {SIDE}, 3] images) => (float[N, {CLASSES}] logits) <int64[2] space = {{2, 3}}> {{
    pixels = Cast<to = 1>(images)
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    filtered = Conv(planes, filters)
    active = Relu(filtered)
    features = ReduceMean<keepdims = 0>(active, space)
    logits = MatMul(features, head)
}}
"""

_random = np.random.default_rng(0)
FILTERS = _random.normal(size=(CHANNELS, 3, 3, 3)).astype(np.float32)
HEAD = _random.normal(size=(CHANNELS, CLASSES)).astype(np.float32)


def self_test(backend: str, device: str | None) -> str:
    """Say what passed, or raise. With no `device`, an engine is only built."""
    with _small_model() as model:
        if "engine" in BACKENDS[backend].formats:
            engine = model.with_suffix(".engine")
            build_engine(model, engine, backend, max_batch=MAX_BATCH, device=device or "cpu")  # type: ignore[arg-type]
            model = engine
        if device is None:
            return "built an engine, and did not run it"
        with _torch_session(device) if backend == "torch" else _session(model, backend, device) as session:
            error = largest_error(session)
    if not error <= TOLERANCE:  # written so that NaN fails
        raise CheckFailedError(
            f"Its logits on {device} are off by {error:.1e} of their scale, where {TOLERANCE:.0e} is allowed",
            UNRELIABLE,
        )
    return f"{len(BATCHES)} batches on {device} match NumPy to {error:.0e}"


def run_small_model(backend: str, device: str) -> None:
    with _small_model() as model, _session(model, backend, device) as session:
        session.run({"images": np.zeros((1, SIDE, SIDE, 3), np.uint8)})


def largest_error(session: Session) -> float:
    random = np.random.default_rng(1)
    errors = []
    for size in BATCHES:
        brightest = random.integers(1, 257, (size, 1, 1, 3))  # or all the rows would average to the same features
        images = random.integers(0, brightest, (size, SIDE, SIDE, 3)).astype(np.uint8)
        logits, expected = session.run({"images": images})["logits"], expected_logits(images)
        errors.append(
            np.abs(logits - expected).max() / np.abs(expected).max() if logits.shape == expected.shape else np.inf
        )
    return float(np.max(errors))


def expected_logits(images: np.ndarray) -> np.ndarray:
    patches = np.lib.stride_tricks.sliding_window_view(images.astype(np.float64), (3, 3), axis=(1, 2))
    return np.einsum("nyxcij,ocij->nyxo", patches, FILTERS).clip(min=0).mean((1, 2)) @ HEAD


@contextmanager
def _small_model() -> Iterator[Path]:
    import onnx

    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (FILTERS, HEAD), ("filters", "head")))
    with TemporaryDirectory(prefix="dgdeploy-doctor-") as folder:
        path = Path(folder, "self-test.onnx")
        onnx.save(model, path)
        yield path


def _session(model: Path, backend: str, device: str) -> Session:
    return Session(load_backend(open_artifact(model), backend, device))


def _torch_session(device: str) -> Session:
    import torch

    from dgdeploy.runtime.backends.pytorch.backend import TorchBackend

    filters, head = torch.tensor(FILTERS, device=device), torch.tensor(HEAD, device=device)

    class Small(torch.nn.Module):
        def forward(self, images: torch.Tensor) -> tuple[torch.Tensor]:
            return (torch.conv2d(images.float().permute(0, 3, 1, 2), filters).relu().mean((2, 3)) @ head,)

    spec = TensorSpec(name="images", dtype="uint8", shape=(None, SIDE, SIDE, 3))
    return Session(TorchBackend(Small(), [spec], ["logits"], device, graphs=device != "cpu"))
