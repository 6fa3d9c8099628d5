import numpy as np
import pytest
from PIL import Image

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Classifier


@pytest.fixture(scope="module")
def classifier(tiny_onnx):
    with Classifier.load(tiny_onnx, device="cpu") as loaded:
        yield loaded


def test_every_way_of_passing_an_image_gives_one_answer(classifier, tiny_data):
    path = tiny_data / "dusk/discs/dusk3.png"
    array = np.asarray(Image.open(path))
    ways = [path, str(path), path.read_bytes(), Image.open(path), array]
    together, alone = list(classifier.predict(ways)), [next(classifier.predict(way)) for way in (*ways, array[None])]
    assert {prediction.label for prediction in together + alone} == {"discs"}
    assert np.ptp([prediction.confidence for prediction in together + alone]) < 1e-5


def test_a_run_and_its_export_agree_at_any_batch_size(classifier, tiny_run, tiny_data):
    expected = list(Classifier.load(tiny_run, device="cpu").predict(tiny_data))
    for size in (1, 7, 500):
        actual = list(classifier.predict(tiny_data, batch_size=size))
        assert [(p.path, p.label) for p in actual] == [(p.path, p.label) for p in expected]
        differences = [abs(ours.confidence - theirs.confidence) for ours, theirs in zip(actual, expected, strict=True)]
        assert np.quantile(differences, 0.9) < 1e-5  # a sign tie may move an image or two; parity's tests prove those


def test_an_endless_stream_is_read_only_a_little_ahead(classifier):
    frames = iter([np.zeros((8, 8, 3), np.uint8)] * 100_000)
    assert next(classifier.predict(frames, batch_size=2)).label
    assert len(list(frames)) > 99_000


def test_a_model_with_no_classes_is_refused(linear_onnx):
    with pytest.raises(DgdeployError, match="not a dgdeploy classifier"):
        Classifier.load(linear_onnx, device="cpu")


def test_scores_hold_what_predictions_are_made_of(classifier, tiny_data):
    sources = [tiny_data / "day/bars/day0.png", tiny_data / "day/bars", np.zeros((8, 8, 3), np.uint8)]
    first, folder, array = classifier.score_files(sources, batch_size=2)
    assert (first.error, array.error, array.path, folder.probabilities.size) == (None, None, None, 0)
    assert folder.error
    assert first.probabilities.sum() == pytest.approx(1)
    assert first.probabilities.max() == pytest.approx(next(classifier.predict(sources[0])).confidence)
    assert first.features.ndim == 1
    assert first.features.shape == array.features.shape


@pytest.mark.filterwarnings("error")
def test_an_output_that_is_not_finite_spoils_only_its_own_row(classifier, monkeypatch):
    logits = np.array([[0, np.inf, 0], [0, 1, 0], [np.nan, 0, 0]], np.float32)
    monkeypatch.setattr(classifier.session.backend, "run", lambda _: {"logits": logits, "features": logits})
    rows = list(classifier.predict(np.zeros((3, 8, 8, 3), np.uint8)))
    assert [(row.label, "not finite" in str(row.error)) for row in rows] == [
        (None, True),
        ("discs", False),
        (None, True),
    ]


def test_one_image_is_scored_as_one_image(classifier, tiny_data):
    path = tiny_data / "dusk/discs/dusk3.png"
    for image in (path, str(path), path.read_bytes(), Image.open(path), np.asarray(Image.open(path))):
        assert [classifier.classes[row.logits.argmax()] for row in classifier.score_files(image)] == ["discs"]
        assert [row.label for row in classifier.predict_files(image)] == ["discs"]
    assert [row.label for row in classifier.predict(np.array([str(path)] * 2))] == ["discs"] * 2
