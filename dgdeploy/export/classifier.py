"""Exporting an image classifier, from a run or from the user's own training loop."""

import os
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from dgdeploy.choices import InputFormat, Lowering, Precision, require_choice
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_many, normalised
from dgdeploy.data.samples import canonical
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation import check_images
from dgdeploy.evaluation.parity.classifiers import compare_classifiers
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.export.activation import with_logits
from dgdeploy.export.copies import inference_copy
from dgdeploy.export.precision.int8 import choose_images
from dgdeploy.export.publish import publish, require_publishable
from dgdeploy.export.translate import translate
from dgdeploy.export.validation import validated, validation_images
from dgdeploy.files import reserving_outputs
from dgdeploy.manifest import RUN_STATE, ClassifierInfo, Preprocessing
from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends.pytorch.network import network_of
from dgdeploy.runtime.backends.pytorch.reference import reference_classifier
from dgdeploy.runtime.classifier import Classifier, feeds_for

PathLike = str | os.PathLike[str]

PARITY_IMAGES: dict[Precision, int] = {"fp32": 64, "fp16": 200, "int8": 256}  # enough to resolve the gate on labels
SAME_PICTURE_LEVELS = 2  # the mean difference of two readings of one file
MOST_AMBIGUOUS_SHARE = 0.05  # fewer such files than this taught the model little


@reserving_outputs()
def export_classifier(
    model: nn.Module,
    path: PathLike,
    *,
    classes: Sequence[str] | Mapping[Any, Any],
    preprocessing: Preprocessing,
    source_domains: Sequence[str] = (),
    data: PathLike | None = None,
    val: PathLike | None = None,
    lowering: Lowering = "auto",
    precision: Precision = "fp32",
    input_format: InputFormat = "uint8",
) -> ParityReport:
    """Export a network that maps normalised NCHW images to logits, in the order of `classes`. It is left unchanged.

    The network may end in a sigmoid, which then gives the confidences. `data` is a folder of source images, for the
    parity check and for INT8's calibration; FP16 and INT8 need it. `val` is a folder of labelled source images that
    the model was not trained on, for a temperature and the shift check's statistics.
    """
    require_publishable(path, precision)
    names = _class_names(classes)
    if not isinstance(preprocessing, Preprocessing):
        raise DgdeployError(
            f"`preprocessing` is a {type(preprocessing).__name__}",
            "Pass dgdeploy.export.Preprocessing(height=..., width=..., mean=..., std=...).",
        )
    if data is not None and "pillow_decoding" not in preprocessing.model_fields_set:
        _require_one_reading(Path(data), names, preprocessing)
    images = torch.from_numpy(normalised(_example_pixels(preprocessing), preprocessing))
    network, activation = with_logits(inference_copy(model).float(), images)
    info = ClassifierInfo(
        classes=names, preprocessing=preprocessing, source_domains=list(source_domains), activation=activation
    )
    return _export(network, info, path, None, data, val, lowering, precision, input_format)


@reserving_outputs()
def export_run(
    run: PathLike,
    path: PathLike,
    *,
    data: PathLike | None = None,
    val: PathLike | None = None,
    lowering: Lowering = "auto",
    precision: Precision = "fp32",
    input_format: InputFormat = "uint8",
    allow_unfinished: bool = False,
) -> ParityReport:
    """Export a run's best weights. `allow_unfinished` takes those of a run that was stopped, or is still training."""
    require_publishable(path, precision)
    artifact = open_artifact(Path(run))
    if artifact.format != "run" or not (info := artifact.classifier):
        raise DgdeployError(f"{run} is not a run", "Export a folder that `dgdeploy train` wrote, or a .pt2 program.")
    if info.finished is None and (artifact.path / RUN_STATE).exists():  # an older manifest does not say
        info = info.model_copy(update={"finished": False})
    if info.finished is False and not allow_unfinished:
        raise DgdeployError(
            f"The training of {run} has not finished",
            "Finish it with `dgdeploy train --resume`, or pass --allow-unfinished (`allow_unfinished=True` in Python) "
            "to export its best weights so far.",
        )
    return _export(network_of(artifact), info, path, artifact.path, data, val, lowering, precision, input_format)


def _export(
    network: nn.Module,
    info: ClassifierInfo,
    path: PathLike,
    run: Path | None,
    data: PathLike | None,
    val: PathLike | None,
    lowering: Lowering,
    precision: Precision,
    input_format: InputFormat,
) -> ParityReport:
    require_choice("input format", input_format, InputFormat)
    folder = None if data is None else Path(data)
    held_out = None if val is None else validation_images(Path(val), run, info)
    int8_images = choose_images(folder, run, info) if precision == "int8" else None
    images = (
        int8_images.parity if int8_images else check_images.for_parity(folder, run, info.classes, info.preprocessing)
    )
    check_images.require_real_below_fp32(images, precision)
    reference, reference_name = reference_classifier(network, info)
    pixels = _example_pixels(info.preprocessing)
    if (count := reference.run(pixels)["logits"].shape[1]) != len(info.classes):
        raise DgdeployError(
            f"The model has {count} logits, but {len(info.classes)} classes are named", "Name each one."
        )
    module = ImageClassifier(network, info.preprocessing, input_format).eval()
    module.to("cpu", torch.float32, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    examples = feeds_for(module.input_spec, pixels, info.preprocessing)
    translation = translate(
        module,
        (torch.tensor(examples["images"]).contiguous(),),
        lowering=lowering,
        input_names=["images"],
        output_names=["logits", "features"],
    )
    if translation.min_batch > 1:
        raise DgdeployError(
            f"The model takes another path for a batch of under {translation.min_batch} images, so it cannot label one",
            "Take the branch on the batch size out of the model.",
        )
    return publish(
        translation,
        path,
        precision=precision,
        check=lambda session: compare_classifiers(
            reference, Classifier(session), images, PARITY_IMAGES[precision], reference_name=reference_name
        ),
        examples=examples,
        classifier=validated(reference, held_out) if held_out else info,
        int8_images=int8_images,
    )


def _class_names(classes: Sequence[str] | Mapping[Any, Any]) -> list[str]:
    """In the order of the logits. A mapping may go either way, as `class_to_idx` and `id2label` do."""
    ordered: Any = classes
    if isinstance(classes, Mapping):
        positions = range(len(classes))
        by_position = classes if set(classes) == set(positions) else {at: name for name, at in classes.items()}
        ordered = [by_position[at] for at in positions] if set(by_position) == set(positions) else None
    if ordered is None or isinstance(ordered, str | Set):
        raise DgdeployError("`classes` does not give the order of the logits", "Pass a list of names, in that order.")
    names = [canonical(str(name)) for name in ordered]
    if len(names) < 2 or len(set(names)) < len(names):
        raise DgdeployError("`classes` needs two or more names, all different", "List one for each logit, in order.")
    return names


def _require_one_reading(folder: Path, classes: Sequence[str], preprocessing: Preprocessing) -> None:
    """Parity cannot see how the user's loader read a file. Where that matters for many files, the user must say."""
    sources = [image.source for image in spread(check_images.for_parity(folder, None, classes, preprocessing), 64)]
    as_stored = preprocessing.model_copy(update={"pillow_decoding": True})
    differing = 0
    for (_, shown), (_, stored) in zip(load_many(sources, preprocessing), load_many(sources, as_stored), strict=True):
        if isinstance(shown, np.ndarray) and isinstance(stored, np.ndarray):
            differing += int(np.abs(shown.astype(np.int16) - stored).mean() > SAME_PICTURE_LEVELS)
    if differing > MOST_AMBIGUOUS_SHARE * len(sources):
        raise DgdeployError(
            f"{differing} of {len(sources)} images in {folder} have an orientation, a colour profile or transparency, "
            "so their pixels depend on how your training read them",
            'If it used ImageFolder or Image.open(path).convert("RGB"), add pillow_decoding=True to Preprocessing. '
            "To read them as a viewer shows them, add pillow_decoding=False.",
        )


def _example_pixels(preprocessing: Preprocessing) -> np.ndarray:
    return np.stack(generated_images(2, preprocessing.height, preprocessing.width))
