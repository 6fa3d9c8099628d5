"""Predicting on a Ray cluster. Each worker loads the model once, and reads and decodes its own files."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from dgdeploy.choices import BackendName, Decode
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.runtime.artifact import Artifact, open_artifact
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.cluster.connection import SHARE_PATHS, Setting, connected, note_if_taken, reserving, this_worker
from dgdeploy.runtime.cluster.plan import plan_workers, require_any_gpu
from dgdeploy.runtime.cluster.pool import Pool
from dgdeploy.runtime.results import Prediction, require_top_k
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.shift import ShiftCheck

log = logging.getLogger(__name__)

CPU_CHUNK, GPU_CHUNK = 64, 512  # images per call


@dataclass(frozen=True)
class Loading:
    """How a model is to be run."""

    backend: BackendName
    device: str
    half: bool
    decode: Decode
    bit_depth: int | None = None
    accept_changed: bool = False


@dataclass(frozen=True)
class Answer:
    worker: str
    predictions: list[Prediction]
    outputs: list[np.ndarray]  # for the shift check: logits and features, with a row for each image that has them
    sizes: dict[str, int | None]  # of the chunk's first file and of those that failed, as the worker finds them


class Worker:
    def __init__(self, setting: Setting, model: Path, fingerprint: str, loading: Loading) -> None:
        self._setting, self._model, self._fingerprint, self._loading = setting, model, fingerprint, loading

    def load(self) -> tuple[ClassifierInfo, str]:
        """Not in `__init__`, where Ray would take an error for a death."""
        self._setting.enter()
        if not self._model.exists():
            raise DgdeployError(f"{this_worker()} cannot see the model {self._model}", SHARE_PATHS)
        artifact = open_artifact(self._model, accept_changed=self._loading.accept_changed)
        if artifact.fingerprint != self._fingerprint:
            raise DgdeployError(
                f"{this_worker()} finds another model at {self._model}",
                f"{SHARE_PATHS} Leave it as it is until the job ends.",
            )
        how = self._loading
        session = Session.of(artifact, how.backend, how.device, half=how.half)
        self._classifier = Classifier(session, decode=how.decode, bit_depth=how.bit_depth)
        backend = self._classifier.session.backend
        return self._classifier.info, f"{backend.name} on {backend.device}"

    def work(self, paths: list[str], top_k: int, min_confidence: float, batch_size: int | None, shift: bool) -> Answer:
        scores = list(self._classifier.score_files(map(Path, paths), batch_size=batch_size))
        predictions = [each.prediction(self._classifier.classes, top_k, min_confidence) for each in scores]
        outputs = [(each.logits, each.features) for each in scores if shift and each.error is None]
        doubted = [paths[0], *(path for path, each in zip(paths, scores, strict=True) if each.error)]
        arrays = [np.stack(rows) for rows in zip(*outputs, strict=True)]
        return Answer(this_worker(), predictions, arrays, {path: _readable_size(path) for path in doubted})


class ClusterClassifier:
    """As much of a `Classifier` as a prediction job needs."""

    def __init__(self, pool: Pool, info: ClassifierInfo, chunk: int) -> None:
        self._pool, self.info, self._chunk = pool, info, chunk

    def shift_check(self) -> ShiftCheck | None:
        return ShiftCheck(self.info.feature_statistics) if self.info.feature_statistics else None

    def predict_files(
        self,
        sources: Iterable[Path],
        *,
        top_k: int = 1,
        batch_size: int | None = None,
        min_confidence: float = 0,
        shift: ShiftCheck | None = None,
    ) -> Iterator[Prediction]:
        require_top_k(top_k, self.info.classes)
        size, paths = self._chunk + -self._chunk % (batch_size or 1), map(str, sources)  # whole batches
        chunks = iter(lambda: list(islice(paths, size)), [])
        answers = self._pool.map(chunks, top_k, min_confidence, batch_size, shift is not None)
        return (prediction for answer in answers for prediction in _taken(answer, shift))


def _taken(answer: Answer, shift: ShiftCheck | None) -> Iterator[Prediction]:
    for path, size in answer.sizes.items():
        if size != _readable_size(path):
            state = "cannot read" if size is None else "finds another file at"
            raise DgdeployError(f"{answer.worker} {state} {path}", SHARE_PATHS)
    outputs = zip(*answer.outputs, strict=True)
    for prediction in answer.predictions:
        if shift and prediction.error is None:
            shift.add(*next(outputs))  # one by one, so that a journal saves the check in step with the rows
        yield prediction


def _readable_size(path: str) -> int | None:
    try:
        return Path(path).stat().st_size if os.access(path, os.R_OK) else None
    except OSError:
        return None


@contextmanager
def on_cluster(address: str, artifact: Artifact, loading: Loading, jobs: int | None) -> Iterator[ClusterClassifier]:
    require_any_gpu(loading.device)
    with connected(address) as machines:
        import ray

        share, count = plan_workers(machines, _device_to_reserve(artifact, loading), jobs)
        note_if_taken(share)
        if loading.device == "auto" and not share.gpu:
            loading = replace(loading, device="cpu")  # a GPU that is not reserved may still be visible
        actors = ray.remote(Worker).options(**reserving(share))
        pool = Pool(partial(actors.remote, Setting(share), artifact.path, artifact.fingerprint, loading), count)
        info, runner = pool.wait_for_one()
        log.info("Running %s with %s, in %d Ray worker(s) with %s each", artifact.path, runner, count, share)
        yield ClusterClassifier(pool, info, GPU_CHUNK if share.gpu else CPU_CHUNK)


def _device_to_reserve(artifact: Artifact, loading: Loading) -> str:
    if artifact.engine or loading.decode == "gpu":
        return "cuda"
    return "cpu" if loading.backend in BACKENDS and "cuda" not in BACKENDS[loading.backend].devices else loading.device
