"""One way to run any model on any backend."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from dgdeploy.choices import BackendName, Precision
from dgdeploy.cores import usable_cores
from dgdeploy.errors import CheckFailedError, DgdeployError, first_line, session_closed
from dgdeploy.manifest import Manifest, Preprocessing, TensorSpec
from dgdeploy.runtime.artifact import Artifact, open_artifact
from dgdeploy.runtime.backends import load_backend
from dgdeploy.runtime.backends.base import Backend, Pending, Tensors
from dgdeploy.runtime.core_streams import CoreStreams
from dgdeploy.runtime.feeds import batch_size, checked_feeds, joined, rows_of
from dgdeploy.runtime.probe import check_probe
from dgdeploy.runtime.rows import row_mixing

log = logging.getLogger(__name__)

PIXELS_PER_CORE = 2 * 224 * 224
MOST_IMAGES_PER_CORE = 32


def cpu_pass_size(preprocessing: Preprocessing) -> int:
    """More images at once fall out of a processor's cache, and take longer each."""
    per_core = min(PIXELS_PER_CORE / (preprocessing.height * preprocessing.width), MOST_IMAGES_PER_CORE)
    return max(int(per_core * usable_cores()), 1)


class Session:
    """A loaded model: NumPy arrays in, NumPy arrays out. Threads may share one."""

    def __init__(self, backend: Backend, manifest: Manifest | None = None, path: Path | None = None) -> None:
        self.backend, self.manifest, self.path = backend, manifest, path
        self.pass_size: int | None = None  # a larger batch is split, for speed
        self._streams: CoreStreams | None = None
        self._closed = False

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backend: BackendName = "auto",
        device: str = "auto",
        *,
        half: bool = False,
        accept_changed: bool = False,
    ) -> "Session":
        """Load a run folder, or an .onnx, .engine or .pt2 file. `half` runs a run folder in FP16.

        An export that has changed since it was written is refused. With `accept_changed`, it is opened if it still
        gives the outputs that it stores.
        """
        return cls.of(open_artifact(Path(path), accept_changed=accept_changed), backend, device, half=half)

    @classmethod
    def of(cls, artifact: Artifact, backend: BackendName, device: str, *, half: bool = False) -> "Session":
        session = cls(load_backend(artifact, backend, device, half=half), artifact.manifest, artifact.path)
        artifact.require_unchanged()
        if session.backend.device == "cpu" and (info := artifact.classifier):
            session.pass_size = cpu_pass_size(info.preprocessing)
            if session.backend.load_for_streams and session.pass_size >= usable_cores() > 1:
                session._streams = CoreStreams(session.backend.load_for_streams, usable_cores())
        if "auto" in (backend, device):
            log.info("Running %s with %s on %s", artifact.path, session.backend.name, session.backend.device)
        if artifact.altered:
            _require_same_outputs(artifact, session)
        if session.backend.probe_remedy:
            session._check_probe(session.backend.probe_remedy)
        return session

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        return self.backend.inputs

    @property
    def precision(self) -> Precision | None:
        """None for a model that has no manifest to say."""
        if self.backend.half:
            return "fp16"
        return self.manifest.precision if self.manifest else None

    @property
    def checked_as(self) -> Precision | None:
        """The precision whose tolerances apply. TF32 rounds the inputs of a product as FP16 does."""
        return "fp16" if self.backend.tf32 and self.precision != "int8" else self.precision

    def nearest_batch(self, size: int) -> int:
        """The batch size that the model takes and that is closest to `size`."""
        export = self.manifest.export if self.manifest else None
        return export.nearest_batch(size) if export else size

    def run(self, feeds: Mapping[str, np.ndarray]) -> Tensors:
        """Every output by name, as arrays that the caller owns."""
        return self.submit(feeds)()

    def submit(self, feeds: Mapping[str, np.ndarray]) -> Pending:
        """Start a batch, and return a function that waits for its outputs.

        Submitting the next batch before waiting keeps a GPU, or each core, busy between the two.
        """
        if self._closed:
            raise session_closed()
        arrays = checked_feeds(feeds, self.inputs)
        limit = self.backend.max_batch or self.pass_size
        # In a model from another tool, two dynamic first axes need not be one batch.
        size = batch_size(arrays, self.inputs) if self.manifest or limit else None
        if size and (nearest := self.nearest_batch(size)) != size:
            bound = f"at most {nearest}" if nearest < size else f"at least {nearest}"
            raise DgdeployError(
                f"The batch has {size} rows, and {self.path or 'the model'} matches PyTorch only for {bound}",
                f"Pass {bound} rows at a time, or take the branch on the batch size out of the model.",
            )
        with self._explaining_failures():
            if size is None or limit is None or size < limit:
                pending = self.backend.submit(arrays)
            else:
                pending = self._submit_in_parts(arrays, size, limit)

        def wait() -> Tensors:
            with self._explaining_failures():
                return pending()

        return wait

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._streams:
                self._streams.close()
            self.backend.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit_in_parts(self, feeds: Tensors, size: int, limit: int) -> Pending:
        submit: Callable[[Tensors], Pending] = self.backend.submit
        if self._streams and self._streams.worth_using(passes=size // limit):
            submit, limit = self._streams.submit, limit // self._streams.cores
        if size == limit:
            return submit(feeds)
        if self.backend.max_batch and self._row_mixing:
            raise DgdeployError(
                f"A batch of {size} must be split to fit, and {self._row_mixing}",
                f"Pass at most {limit} rows, or rebuild the engine with a larger --max-batch.",
            )
        starts = range(0, size, limit)
        parts = [submit(rows_of(feeds, self.inputs, slice(at, at + limit))) for at in starts]
        return lambda: joined([part() for part in parts], [min(limit, size - at) for at in starts])

    @cached_property
    def _row_mixing(self) -> str | None:
        return row_mixing(self)

    def _check_probe(self, remedy: str, *, strict: bool = False) -> None:
        """At every load: it costs a few small batches, and leaves nothing to remember on a read-only disk."""
        try:
            check_probe(self, strict=strict)
        except DgdeployError as error:
            self.close()
            if isinstance(error, CheckFailedError):
                raise CheckFailedError(error.cause, remedy) from error
            raise

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except DgdeployError:
            raise
        except Exception as error:  # the libraries' own errors share no narrower base
            if self._closed:  # by another thread
                raise session_closed() from error
            raise DgdeployError(
                f"{self.backend.name} failed to run {self.path or 'the model'} ({first_line(error)})",
                "If memory ran out, use a smaller batch. Otherwise check the inputs, and see `dgdeploy doctor`.",
            ) from error


def _require_same_outputs(artifact: Artifact, session: Session) -> None:
    """The probe was recorded in ONNX Runtime on a CPU, so only there can it tell a small change from rounding."""
    remedy = "The file has changed since it was exported: copy or export it again."
    try:
        if (session.backend.name, session.backend.device) == ("onnxruntime", "cpu"):
            session._check_probe(remedy, strict=True)
        else:
            Session.of(artifact, "onnxruntime", "cpu").close()
    except DgdeployError:
        session.close()
        raise
