"""INT8 for a classifier: calibrate, then keep in float as few layers as accuracy needs."""

import copy
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.evaluation import check_images
from dgdeploy.evaluation.check_images import CheckImage
from dgdeploy.evaluation.parity.gates import GATES, feature_error
from dgdeploy.export.onnx_graph import FP32_MARK
from dgdeploy.export.precision.calibration import calibrate
from dgdeploy.export.precision.fp16 import PRODUCTS
from dgdeploy.export.precision.qdq import Plan
from dgdeploy.manifest import ClassifierInfo, TensorSpec
from dgdeploy.progress import progress
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.classifier import feeds_for
from dgdeploy.runtime.graph.edits import layer_of, with_fp16_rounding
from dgdeploy.runtime.graph.int8 import HALF_ON_GPU, fit_to_gpu, is_marked
from dgdeploy.runtime.graph_session import GraphSession
from dgdeploy.runtime.session import Session

log = logging.getLogger(__name__)

CALIBRATION_IMAGES = 128
SELECTION_IMAGES = 256  # those that the float layers are chosen on
FEWEST_IMAGES = 8
BATCH = 8
SENSITIVITY_BATCHES = 4
SHARE_OF_GATE = 0.6  # what the choice may use up, leaving the rest for images that it has not seen
SHIFTED_CONFIDENCE = 0.5  # a model is less sure on another domain, so the same error changes more labels there
ERROR_DRAWS = 32
HALF_ALLOWANCE = 1.1  # times the error of the file itself


@dataclass(frozen=True)
class Int8Images:
    """Three sets with no image in common, so that no check is made on what was fitted."""

    calibration: list[CheckImage]
    selection: list[CheckImage]
    parity: list[CheckImage]
    unreadable: dict[str, str]  # name -> error

    @property
    def digests(self) -> list[str]:
        return [image.digest() for image in self.calibration + self.selection]


def choose_images(folder: Path | None, run: Path | None, info: ClassifierInfo) -> Int8Images:
    training, unseen = check_images.of_run(run) if folder is None else ([], check_images.outside_targets(folder, info))
    training, lost = _readable(training, CALIBRATION_IMAGES, info)
    unseen, lost_too = _readable(unseen, CALIBRATION_IMAGES + 2 * SELECTION_IMAGES, info)
    unseen = [unseen[index] for index in np.random.default_rng(0).permutation(len(unseen))]
    size = min(CALIBRATION_IMAGES, len(training) or len(unseen) // 3)
    calibration, unseen = (spread(training, size), unseen) if training else (unseen[:size], unseen[size:])
    if len(calibration) < FEWEST_IMAGES or len(unseen) < 2 * FEWEST_IMAGES:
        raise DgdeployError(
            "There are too few source images at hand to calibrate INT8 and check it",
            f"Pass --data DIR with at least {3 * FEWEST_IMAGES} of them, or better a few hundred.",
        )
    log.info(
        "Calibrating on %d %s, and checking on others", size, f"images in {folder}" if folder else "training images"
    )
    size = min(SELECTION_IMAGES, len(unseen) // 2)
    return Int8Images(calibration, unseen[:size], unseen[size:], lost | lost_too)


def _readable(images: list[CheckImage], count: int, info: ClassifierInfo) -> tuple[list[CheckImage], dict[str, str]]:
    if not images:
        return [], {}
    sample = check_images.read_sample(images, count, info.preprocessing)
    return sample.images, sample.unreadable


class Quantised(NamedTuple):
    graph: onnx.ModelProto
    float_layers: list[str]
    cpu_edits: bool  # whether the edits for a CPU leave every bit of the outputs as it is


def convert_to_int8(graph: onnx.ModelProto, images: Int8Images, spec: TensorSpec, info: ClassifierInfo) -> Quantised:
    calibration, selection = (_batches(part, spec, info) for part in (images.calibration, images.selection))
    expected = _outputs(GraphSession(graph), selection)
    quantised, float_layers = _with_fewest_float_layers(graph, calibration, selection, expected)
    actual, edited = _outputs(GraphSession(quantised), selection), _outputs(_edited(quantised), selection)
    _mark_halves(quantised, selection, expected["logits"], _rms(actual["logits"] - expected["logits"]))
    return Quantised(quantised, float_layers, all(np.array_equal(actual[name], edited[name]) for name in actual))


def _with_fewest_float_layers(
    graph: onnx.ModelProto, calibration: Sequence[Tensors], selection: Sequence[Tensors], expected: Tensors
) -> tuple[onnx.ModelProto, list[str]]:
    everything = Plan(graph)
    if not everything.layers:
        raise DgdeployError("The model has no convolution or linear layer before its head", "Export it in fp32.")
    costs = everything.float_costs
    layers = list(costs)
    activations = calibrate(graph, everything.measured_values, calibration)

    def quantised(float_layers: Collection[str]) -> onnx.ModelProto:
        return Plan(graph, float_layers).quantised(activations)

    candidate = quantised([])
    if _close_enough(expected, _outputs(_edited(candidate), selection)):
        return candidate, []
    errors = {}
    with progress("Finding the layers that INT8 hurts most", len(layers)) as advance:
        for layer in layers:
            alone = _outputs(_edited(quantised(set(layers) - {layer})), selection[:SENSITIVITY_BATCHES])
            errors[layer] = np.square(alone["logits"] - expected["logits"][: len(alone["logits"])]).mean()
            advance(1)
    worst_first = sorted(layers, key=lambda layer: -errors[layer] / costs[layer])
    count = 0
    while count < len(layers) * 3 // 4:
        count = min(max(count + 1, count * 4 // 3), len(layers) * 3 // 4)
        candidate = quantised(worst_first[:count])
        if _close_enough(expected, _outputs(_edited(candidate), selection)):
            break
    kept = [layer_of(layer) or layer for layer in worst_first[:count]]
    log.info("Kept %d of %d layers in float for accuracy: %s", count, len(layers), listing(kept, most=len(kept)))
    return candidate, kept


def _batches(images: Sequence[CheckImage], spec: TensorSpec, info: ClassifierInfo) -> list[Tensors]:
    pixels = check_images.read_sample(images, len(images), info.preprocessing).pixels
    return [feeds_for(spec, pixels[at : at + BATCH], info.preprocessing) for at in range(0, len(pixels), BATCH)]


def _mark_halves(graph: onnx.ModelProto, batches: Sequence[Tensors], logits: np.ndarray, error: float) -> None:
    """Let an engine run the float products in FP16, if it then stays about as close to PyTorch as the file does."""
    trial = copy.deepcopy(graph)
    for node in (products := _float_products(trial)):
        node.metadata_props.add(key=HALF_ON_GPU, value="1")
    if not products:
        return
    fit_to_gpu(trial)
    rounded = _outputs(GraphSession(with_fp16_rounding(trial)), batches)
    if _rms(rounded["logits"] - logits) <= HALF_ALLOWANCE * error:
        for node in _float_products(graph):
            node.metadata_props.add(key=HALF_ON_GPU, value="1")
    else:
        log.info("An engine will keep the float layers in FP32, since FP16 costs accuracy here")


def _float_products(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Apart from the head, and from those that must stay in FP32."""
    restored = {node.output[0] for node in graph.graph.node if node.op_type == "DequantizeLinear"}
    return [
        node
        for node in graph.graph.node
        if node.op_type in PRODUCTS
        and node.input[1] not in restored
        and node.output[0] != "logits"
        and not is_marked(node, FP32_MARK)
    ]


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.square(errors, dtype=np.float64).mean()))


def _edited(graph: onnx.ModelProto) -> Session:
    return Session(OrtCpuBackend.edited(copy.deepcopy(graph), "int8"))


def _outputs(session: Session, batches: Sequence[Tensors]) -> Tensors:
    with session:
        results = [session.run(feeds) for feeds in batches]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _close_enough(expected: Tensors, actual: Tensors) -> bool:
    """Whether the gate is likely to hold on a shifted domain, judged on source images alone."""
    gate, logits = GATES["int8"], expected["logits"]
    errors = actual["logits"] - logits
    # Few labels change in a small sample, so each image also tries on the errors of others.
    draws = (SHIFTED_CONFIDENCE * logits + np.roll(errors, turn, axis=0) for turn in range(ERROR_DRAWS))
    used_and_allowed = (
        (np.mean([draw.argmax(1) != logits.argmax(1) for draw in draws]), 1 - gate.agreement),
        (np.abs(errors).max(), gate.tolerance(logits)),
        (feature_error(expected["features"], actual["features"]), gate.feature_error),
    )
    return all(used <= SHARE_OF_GATE * allowed for used, allowed in used_and_allowed)
