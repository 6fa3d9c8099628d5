import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dgdeploy.data.patterns import generated_images
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.core_streams import HELD_PER_CORE

EXPORT = Path(__file__).parents[1] / "fixtures/format-2/int8.onnx"
CORES, PER_CORE = 2, 2
IMAGES = np.stack(generated_images(70, 32, 32))


@pytest.fixture(autouse=True)
def _small_passes(monkeypatch):
    monkeypatch.setattr("dgdeploy.runtime.session.usable_cores", lambda: CORES)
    monkeypatch.setattr("dgdeploy.runtime.session.MOST_IMAGES_PER_CORE", PER_CORE)


def one_by_one(path):
    with Session.load(path, device="cpu") as session:
        return np.concatenate([session.run({"images": image[None]})["logits"] for image in IMAGES])


@pytest.fixture(scope="module")
def expected():
    return one_by_one(EXPORT)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_long_job_moves_to_a_stream_per_core_and_gives_the_same(tiny_onnx, tmp_path, backend):
    path, expected = tmp_path / "model.onnx", one_by_one(tiny_onnx)
    path.write_bytes(tiny_onnx.read_bytes())

    def streams():
        return [thread for thread in threading.enumerate() if thread.name.startswith("model") and thread not in others]

    others = threading.enumerate()
    with Session.load(path, backend, "cpu") as session:
        path.unlink()
        np.testing.assert_allclose(session.run({"images": IMAGES[:9]})["logits"], expected[:9], atol=1e-4)
        assert not streams()
        reused = IMAGES.copy()
        pending = session.submit({"images": reused})
        reused[:] = 0
        assert streams()
        np.testing.assert_allclose(pending()["logits"], expected, atol=1e-4)
    assert not streams()


def test_threads_that_share_a_session_each_get_their_own_rows(expected):
    with Session.load(EXPORT, device="cpu") as session, ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda start: session.run({"images": IMAGES[start:]})["logits"], range(12))
        for start, logits in enumerate(results):
            np.testing.assert_allclose(logits, expected[start:], atol=1e-4)


def test_a_batch_that_was_submitted_can_be_collected_after_closing(expected):
    with Session.load(EXPORT, device="cpu") as session:
        pending = session.submit({"images": IMAGES})
    np.testing.assert_allclose(pending()["logits"], expected, atol=1e-4)


def test_a_large_batch_is_not_queued_whole(monkeypatch):
    """It would be copied whole, and Ctrl-C would have to wait for all of it."""
    done, run = [], OrtCpuBackend.run
    monkeypatch.setattr(OrtCpuBackend, "run", lambda backend, feeds: done.append(run(backend, feeds)) or done[-1])
    with Session.load(EXPORT, device="cpu") as session:
        session.submit({"images": np.tile(IMAGES, (4, 1, 1, 1))})
        assert len(done) >= 4 * len(IMAGES) / PER_CORE - HELD_PER_CORE * CORES


def test_the_job_goes_on_if_the_second_load_fails(expected, monkeypatch):
    attempts = []

    def fail(*_, **__):
        attempts.append(1)
        raise MemoryError

    with Session.load(EXPORT, device="cpu") as session:
        monkeypatch.setattr("onnxruntime.InferenceSession", fail)
        for _ in range(2):
            np.testing.assert_allclose(session.run({"images": IMAGES})["logits"], expected, atol=1e-4)
    assert len(attempts) == 1


def test_a_session_that_is_closed_under_a_batch_says_so(monkeypatch):
    session = Session.load(EXPORT, device="cpu")
    monkeypatch.setattr("dgdeploy.runtime.session.rows_of", lambda feeds, *_: session.close() or feeds)
    with pytest.raises(DgdeployError, match="The session is closed"):
        session.run({"images": IMAGES})
