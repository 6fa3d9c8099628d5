"""Parity between any two models on disk."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dgdeploy.choices import BackendName
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation import check_images
from dgdeploy.evaluation.parity.classifiers import compare_classifiers
from dgdeploy.evaluation.parity.gates import coarsest
from dgdeploy.evaluation.parity.layer_errors import LayerReader
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.runtime.artifact import Artifact, open_artifact, read_onnx
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.graph_session import GraphSession
from dgdeploy.runtime.session import Session

log = logging.getLogger(__name__)

DEFAULT_COUNT = 500


def check_parity(
    reference: str | os.PathLike[str],
    model: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    count: int = DEFAULT_COUNT,
    backend: BackendName = "auto",
    device: str = "auto",
    half: bool = False,
    bit_depth: int | None = None,
    accept_changed: bool = False,
    read_layers: LayerReader | None = None,
) -> ParityReport:
    """Compare `model`, on `backend` and `device`, with `reference`, which runs on the CPU unless it is an engine.

    With `read_layers`, the result also holds the error of each layer. `accept_changed` is for the reference: a `model`
    that has changed since its export is always opened, and without its probe, since this says where it changed.
    """
    trusted = open_artifact(Path(reference), accept_changed=accept_changed)
    tested = replace(open_artifact(Path(model), accept_changed=True), altered=False)
    info = trusted.classifier
    if (info is None) != (tested.classifier is None):
        raise DgdeployError(
            f"Only one of {reference} and {model} is a dgdeploy classifier", "Compare a model with its own export."
        )
    if info is None and (data is not None or bit_depth is not None):
        raise DgdeployError(
            "--data and --bit-depth are for classifiers, and these models take tensors", "Leave them out."
        )
    with ExitStack() as stack:
        session = stack.enter_context(_load(tested, backend, device, half=half))
        reference_device = device if trusted.format == "engine" else "cpu"
        if info is None:
            from dgdeploy.evaluation.parity.tensors import compare_tensors

            original = stack.enter_context(_load(trusted, "auto", reference_device))
            return compare_tensors(original, session, read_layers=read_layers)
        run = next((artifact.path for artifact in (trusted, tested) if artifact.format == "run"), None)
        images = check_images.for_parity(None if data is None else Path(data), run, info.classes, info.preprocessing)
        if trusted.format == "run":
            from dgdeploy.runtime.backends.pytorch.reference import reference_of_run

            expected, form = reference_of_run(trusted.path, info)
            name = f"{reference} ({form})"
        else:
            expected, name = Classifier(_load(trusted, "auto", reference_device)), str(reference)
        stack.enter_context(expected)
        first, second = (Classifier(one, bit_depth=bit_depth) for one in (expected.session, session))
        check_images.require_real_below_fp32(images, coarsest([first.session.precision, second.session.precision]))
        if images[0].generated:
            _require_same_reading(first, second)
        return compare_classifiers(first, second, images, count, reference_name=name, read_layers=read_layers)


def _require_same_reading(reference: Classifier, model: Classifier) -> None:
    """Generated images are arrays at the model's size, so they pass by decoding and resizing."""
    first, second = (one.info.preprocessing.model_dump(exclude={"mean", "std"}) for one in (reference, model))
    if first != second:
        raise DgdeployError(
            "The models decode or resize images differently, which only real images can show",
            check_images.PASS_REAL_IMAGES,
        )


def _load(artifact: Artifact, backend: BackendName, device: str, *, half: bool = False) -> Session:
    session = Session.of(replace(artifact, as_written=True), backend, device, half=half)
    if (session.backend.name, session.backend.device, session.precision) != ("onnxruntime", "cpu", "fp16"):
        return session
    session.close()
    log.info("Rounding each FP16 result of %s as a GPU would, since the CPU would hide an overflow", artifact.path)
    return GraphSession(read_onnx(artifact.path), artifact.manifest, artifact.path)
