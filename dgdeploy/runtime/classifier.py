"""From images to labels, on any backend."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from dgdeploy.choices import BackendName, Decode
from dgdeploy.cores import usable_cores
from dgdeploy.data.decoding import ImageSource
from dgdeploy.data.discovery import expand
from dgdeploy.data.pixels import Loaded, normalised
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing, TensorSpec
from dgdeploy.runtime.backends.base import Pending, Tensors
from dgdeploy.runtime.decoders import loader_for
from dgdeploy.runtime.results import Prediction, Scores, confidences, require_confidence, require_top_k
from dgdeploy.runtime.session import Session, cpu_pass_size
from dgdeploy.runtime.shift import ShiftCheck

GPU_BATCH = 64
NOT_FINITE = "The model's output is not finite. Use an fp32 export."


class Classifier:
    def __init__(self, session: Session, *, decode: Decode = "cpu", bit_depth: int | None = None) -> None:
        if session.manifest is None or session.manifest.classifier is None:
            session.close()
            raise DgdeployError(
                f"{session.path} is not a dgdeploy classifier, so its classes and preprocessing are unknown",
                "Export it with dgdeploy.export.export_classifier, or run it with dgdeploy.runtime.Session.",
            )
        self.session = session
        self.info = session.manifest.classifier
        self.classes = self.info.classes
        try:
            if bit_depth is not None:
                self.info = self.info.model_copy(
                    update={"preprocessing": self.info.preprocessing.at_bit_depth(bit_depth)}
                )
            self._load_many = loader_for(decode, session.backend.device)
        except DgdeployError:
            session.close()
            raise

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backend: BackendName = "auto",
        device: str = "auto",
        *,
        half: bool = False,
        decode: Decode = "cpu",
        bit_depth: int | None = None,
        accept_changed: bool = False,
    ) -> "Classifier":
        """As `Session.load`. With `decode="gpu"`, nvJPEG decodes plain JPEGs, to pixels that differ a little.

        `bit_depth` is the camera's, for 16-bit files that do not state it and are not of the model's own depth.
        """
        session = Session.load(path, backend, device, half=half, accept_changed=accept_changed)
        return cls(session, decode=decode, bit_depth=bit_depth)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        top_k: int = 1,
        batch_size: int | None = None,
        min_confidence: float = 0,
        shift: ShiftCheck | None = None,
    ) -> Iterator[Prediction]:
        """A prediction per image, in order, as they are ready. A path may be a file, a folder or a glob.

        An image that cannot be read gets a prediction with `error` set, and the rest go on. One whose confidence is
        under `min_confidence` is `doubtful`, and has no label. `shift`, from `shift_check`, counts each image.
        """
        return self.predict_files(
            _sources(images), top_k=top_k, batch_size=batch_size, min_confidence=min_confidence, shift=shift
        )

    def predict_files(
        self,
        sources: ImageSource | Iterable[ImageSource],
        *,
        top_k: int = 1,
        batch_size: int | None = None,
        min_confidence: float = 0,
        shift: ShiftCheck | None = None,
    ) -> Iterator[Prediction]:
        """As `predict`, for sources that are each exactly one image."""
        require_top_k(top_k, self.classes)
        require_confidence(min_confidence)

        def predicted(scores: Scores) -> Prediction:
            if shift and scores.error is None:
                shift.add(scores.logits, scores.features)
            return scores.prediction(self.classes, top_k, min_confidence)

        return (predicted(scores) for scores in self.score_files(sources, batch_size=batch_size))

    def shift_check(self) -> ShiftCheck | None:
        """A new check, to pass to `predict` once or many times. None if the model carries no feature statistics."""
        return ShiftCheck(self.info.feature_statistics) if self.info.feature_statistics else None

    def score_files(
        self, sources: ImageSource | Iterable[ImageSource], *, batch_size: int | None = None
    ) -> Iterator[Scores]:
        """Each source's probabilities and features, or its error, in order. Each source is exactly one image."""
        size = self.default_batch_size if batch_size is None else batch_size
        if size < 1:
            raise DgdeployError(f"The batch size is {size}", "Make it 1 or more.")
        loaded = self._load_many(_several(sources), self.info.preprocessing, 2 * max(size, usable_cores()))
        earlier: Iterator[Scores] = iter(())
        while batch := list(islice(loaded, size)):
            readable = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
            # Submitted before the earlier batch is collected, so that the device is never left waiting.
            pending = self.session.submit(self.feeds(np.stack(readable))) if readable else None
            yield from earlier
            earlier = self._collect(batch, pending)
        yield from earlier

    def run(self, pixels: np.ndarray) -> Tensors:
        """`logits` and `features` for a uint8 NHWC batch that is already at the model's size."""
        return self.session.run(self.feeds(pixels))

    def scores(self, outputs: Tensors) -> list[Scores]:
        """A row for each image of a batch that has run."""
        logits = outputs["logits"]
        if logits.shape[1] != len(self.classes):
            raise DgdeployError(
                f"{self.session.path} returns {logits.shape[1]} logits for {len(self.classes)} classes",
                "Export it again.",
            )
        probabilities = confidences(logits, self.info.temperature or 1, self.info.activation)
        features = outputs["features"]
        return [
            Scores(None, logits[row], probabilities[row], features[row]) if finite else Scores(None, error=NOT_FINITE)
            for row, finite in enumerate(np.isfinite(logits).all(1).flat)
        ]

    def feeds(self, pixels: np.ndarray) -> Tensors:
        return feeds_for(self.session.inputs[0], pixels, self.info.preprocessing)

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def default_batch_size(self) -> int:
        if self.session.backend.device != "cpu":
            return self.session.nearest_batch(self.session.backend.max_batch or GPU_BATCH)
        return self.session.nearest_batch(cpu_pass_size(self.info.preprocessing))

    def _collect(self, batch: list[tuple[ImageSource, Loaded]], pending: Pending | None) -> Iterator[Scores]:
        rows = iter(self.scores(pending()) if pending else ())
        for source, pixels in batch:
            scores = next(rows) if isinstance(pixels, np.ndarray) else Scores(None, error=str(pixels))
            yield replace(scores, path=os.fspath(source)) if isinstance(source, str | os.PathLike) else scores


def feeds_for(spec: TensorSpec, pixels: np.ndarray, preprocessing: Preprocessing) -> Tensors:
    return {spec.name: pixels if spec.dtype == "uint8" else normalised(pixels, preprocessing)}


def _several(images: Any) -> Iterable[ImageSource]:
    """One image can be iterated too: a path by its letters, and an array by its rows."""
    is_array_of_pixels = getattr(images, "ndim", 1) not in (1, 4)  # a column of paths has one axis, and a batch four
    is_one = isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or is_array_of_pixels
    return [images] if is_one else images


def _sources(images: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    items = _several(images)
    groups = (expand(item) if isinstance(item, str | os.PathLike) else [item] for item in items)
    # A list is checked before the work starts. A stream cannot be.
    return chain.from_iterable(list(groups) if isinstance(items, Sequence) else groups)
