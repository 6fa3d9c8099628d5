"""Inference with DAC-SC: our exports, against the same backbone without the layers and against the FFT form."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.models import build, exported, preprocessing
from benchmarks.plan import Plan
from benchmarks.timing import Call, interleaved
from dgdeploy.choices import Lowering, Precision
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import normalised
from dgdeploy.nn import in_form
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.build import build_engine

# A contender is named "role, runtime, variant", and the page finds it by that name.
EXPORTS: dict[tuple[str, str], tuple[str, Precision, Lowering]] = {
    ("dgdeploy", "FP32"): ("dac-sc", "fp32", "auto"),
    ("limit", "FP32"): ("none", "fp32", "auto"),
    ("dgdeploy", "INT8"): ("dac-sc", "int8", "auto"),
    ("limit", "INT8"): ("none", "int8", "auto"),
    ("dgdeploy", "matmul"): ("dac-sc", "fp32", "matmul"),
}

Exports = dict[tuple[str, str], Path]


def measure(plan: Plan) -> dict:
    # Exporting and compiling each keep about one core busy, and neither is timed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        exporting = pool.submit(_exports, plan)
        rivals = {device: Rivals(plan, device) for device in plan.devices}
        exports = exporting.result()
    manifests: dict = {", ".join(key): open_artifact(path).manifest for key, path in exports.items() if "INT8" in key}
    results: dict = {"float_layers": {name: len(manifest.export.float_layers) for name, manifest in manifests.items()}}
    for device, others in rivals.items():
        sessions, batches = dict(_sessions(exports, device)), {}
        for size in plan.sizes.batches:
            ours = {name: partial(session.run, {"images": _pixels(plan, size)}) for name, session in sessions.items()}
            batches[size] = interleaved(ours | others.calls[size], plan.sizes.rounds, plan.sizes.allowance)
        results[device] = {"batches": batches, "failures": others.failures, "logit_errors": others.logit_errors}
    return results


class Rivals:
    """The peers that run, ready at each batch size, and what stopped the others."""

    def __init__(self, plan: Plan, device: str) -> None:
        self._plan = plan
        self.calls: dict[int, dict[str, Call]] = {size: {} for size in plan.sizes.batches}
        self.failures: dict[str, str] = {}
        self.logit_errors: dict[str, str] = {}
        self._network = build(plan.sizes.large)
        forms = {"rfft2": peers.with_rfft2(self._network), "fft2": in_form(self._network, "fft")}
        self._add("peer, PyTorch eager, rfft2", lambda: peers.pytorch(forms["rfft2"], device))
        self._add("peer, torch.compile, rfft2", lambda: peers.pytorch(forms["rfft2"], device, compiled=True), warm=True)
        if device != "cpu":
            return

        def stock(runtime: Callable[[Path], peers.Peer], form: str) -> peers.Peer:
            return runtime(peers.stock_export(forms[form], plan.sizes.large.side, plan.work / f"stock-{form}.onnx"))

        for name, runtime in {"ONNX Runtime": peers.in_onnxruntime, "OpenVINO": peers.in_openvino}.items():
            for form in forms:  # the faster form, unless it fails
                if self._add(f"peer, stock export in {name}, {form}", partial(stock, runtime, form)):
                    break

    def _add(self, name: str, make: Callable[[], peers.Peer], *, warm: bool = False) -> bool:
        settings = preprocessing(self._plan.sizes.large)
        images = {size: np.ascontiguousarray(normalised(_pixels(self._plan, size), settings)) for size in self.calls}
        least = min(images)
        with torch.no_grad():
            expected = self._network(torch.from_numpy(images[least])).numpy()
        try:
            peer = make()
            calls = {size: peer(batch) for size, batch in images.items()}
            logits = {size: calls[size]() for size in (calls if warm else [least])}
        except Exception as error:  # a peer's failure is a result, and these libraries' errors share no base
            self.failures[name] = " ".join(str(error).replace(str(self._plan.work), "").split())[:400]
            print(f"{name} fails: {self.failures[name]}", file=sys.stderr)
            return False
        self.logit_errors[name] = f"{np.abs(logits[least] - expected).max():.1g}"  # as text, since JSON has no NaN
        for size, call in calls.items():
            self.calls[size][name] = call
        return True


def _exports(plan: Plan) -> Exports:
    return {key: exported(plan.work, plan.sizes.large, *how) for key, how in EXPORTS.items()}


def _sessions(exports: Exports, device: str) -> Iterator[tuple[str, Session]]:
    for (role, variant), path in exports.items():
        if device == "cpu" or variant != "INT8":
            yield f"{role}, ONNX Runtime, {variant}", Session.load(path, "onnxruntime", device)
        if device == "cpu" and variant != "matmul":
            yield f"{role}, OpenVINO, {variant}", Session.load(path, "openvino", device)
        if device != "cpu" and variant != "matmul" and any(BACKENDS[n].installed for n in ("tensorrt", "tensorrt-rtx")):
            build_engine(path, path.with_suffix(".engine"), device=device)
            yield f"{role}, TensorRT, {variant}", Session.load(path.with_suffix(".engine"), device=device)


def _pixels(plan: Plan, count: int) -> np.ndarray:
    return np.stack(generated_images(count, plan.sizes.large.side, plan.sizes.large.side))
