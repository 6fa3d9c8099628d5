import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.http_load import form
from dgdeploy.runtime.server import batcher
from dgdeploy.runtime.server.limits import Limits, Refusal
from dgdeploy.runtime.server.uploads import Upload
from tests.runtime.server.serving import CLASSES, TEMPERATURE, colour_model, png, probabilities, serving

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-2"
RED, GREEN = (250, 90, 10), (0, 200, 100)


@pytest.mark.parametrize("asking", [{"params": {"top_k": 2}}, {"data": {"top_k": "2"}}])
def test_each_file_gets_its_calibrated_labels_and_a_bad_one_fails_alone(server, asking):
    red, text, cut, green = server.classify(png(RED), b"text", png(RED)[:50], png(GREEN), **asking).json()[
        "predictions"
    ]
    top = [{"label": CLASSES[at], "confidence": pytest.approx(probabilities(RED)[at], abs=1e-6)} for at in (0, 1)]
    assert red == {"name": "0.png", **top[0], "top": top, "error": None}
    assert [one["label"] for one in green["top"]] == CLASSES[1:]
    for failed, words in ((text, "Not an image"), (cut, "Cannot be read")):
        assert (failed["label"], failed["confidence"], failed["top"]) == (None, None, [])
        assert failed["error"].startswith(words)


def test_a_sigmoid_gives_each_class_its_own_confidence(tmp_path):
    with serving(colour_model(tmp_path / "m.onnx", activation="sigmoid")) as server:
        answer = server.classify(png(RED), params={"top_k": 3}).json()
    expected = [1 / (1 + math.exp(-value / 255 / TEMPERATURE)) for value in RED]
    assert [one["confidence"] for one in answer["predictions"][0]["top"]] == pytest.approx(expected, abs=1e-6)
    assert answer["model"] == "m.onnx"


@pytest.mark.parametrize(("asked", "count"), [({}, 1), ({"top_k": 50}, 3)])
def test_top_k_is_one_by_default_and_at_most_every_class(server, asked, count):
    assert len(server.classify(png(RED), params=asked).json()["predictions"][0]["top"]) == count


@pytest.mark.parametrize("top_k", ["0", "-1", "two", "²", "", "9" * 5000])
def test_a_bad_top_k_is_refused(server, top_k):
    response = server.classify(png(RED), params={"top_k": top_k})
    assert (response.status_code, response.json()["error"][:8]) == (400, "top_k is")


@pytest.mark.parametrize(
    ("asking", "words"),
    [
        ({"params": {"topk": 2}}, "Did you mean 'top_k'"),
        ({"params": {"top_k": 2, "min_confidence": 0.9}}, "does not know 'min_confidence'"),
        ({"data": {"min_confidence": "0.9"}}, "'min_confidence' is neither a file nor top_k"),
        ({"params": {"top_k": [1, 2]}}, "given twice"),
        ({"params": {"top_k": 1}, "data": {"top_k": "2"}}, "given twice"),
    ],
)
def test_a_parameter_that_would_have_no_effect_is_refused(server, asking, words):
    response = server.classify(png(RED), **asking)
    assert response.status_code == 400 and words in response.json()["error"]


def test_a_path_is_never_opened(server):
    path = str(FIXTURES / "images" / "bars.png")
    as_field = server.http.post("/v1/classify", files={"image": (None, path)})
    assert as_field.status_code == 400 and "opens no path or URL" in as_field.json()["error"]
    (row,) = server.http.post("/v1/classify", files={"image": (path, path.encode())}).json()["predictions"]
    assert (row["name"], row["label"]) == (path, None)


@pytest.mark.parametrize(
    ("body", "content_type", "status", "words"),
    [
        (png(RED), "image/png", 415, "curl -F"),
        (b"", "multipart/form-data", 415, "curl -F"),
        (b"--b--\r\n", "multipart/form-data; boundary=b", 400, "no image"),
        (b"--b\r\n\0\0\0", "multipart/form-data; boundary=b", 400, "damaged"),
        (b"", "multipart/form-data; boundary=" + "b" * 9999, 400, "damaged"),
    ],
)
def test_a_body_that_is_no_form_of_images_is_refused(server, body, content_type, status, words):
    response = server.http.post("/v1/classify", content=body, headers={"Content-Type": content_type})
    assert response.status_code == status and words in response.json()["error"]


def parsed(body, header, step):
    upload = Upload(header.partition(": ")[2], Limits())
    for at in range(0, len(body), step):
        upload.write(body[at : at + step])
    upload.require_whole()
    return list(zip(upload.names, upload.images, strict=True))


@given(
    st.lists(st.tuples(st.text("aZ ;é猫", min_size=1), st.binary() | st.just(b"\r\n------")), min_size=1, max_size=4),
    st.integers(1, 300),
    st.integers(3, 100),
)
def test_files_arrive_whole_however_the_body_is_cut_or_not_at_all(files, step, missing):
    body, header = form(files)
    assert parsed(body, header, step) == files
    with pytest.raises(Refusal, match="ends too soon"):
        parsed(body[:-missing], header, step)


def test_any_failure_of_a_decoder_belongs_to_one_image(server, monkeypatch):
    load = batcher.load_pixels
    monkeypatch.setattr(batcher, "load_pixels", lambda file, size: load(file, size) if file else [][0])
    rows = server.classify(b"", png(GREEN)).json()["predictions"]
    assert [(row["label"], bool(row["error"])) for row in rows] == [(None, True), (CLASSES[1], False)]


def test_a_failure_of_the_model_is_a_500_and_the_server_goes_on(server, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(server.classifier.session.backend, "run", lambda feeds: 1 / 0)
        response = server.classify(png(RED), png(GREEN))
    assert (response.status_code, response.json()["error"][:16]) == (500, "The model failed")
    assert server.classify(png(RED)).json()["predictions"][0]["label"] == CLASSES[0]


@pytest.mark.parametrize(
    ("model", "backend"), [("int8.onnx", "onnxruntime"), ("int8.onnx", "openvino"), ("run", "torch")]
)
def test_every_backend_answers_as_predict_does(model, backend):
    pytest.importorskip(backend)
    paths = sorted((FIXTURES / "images").iterdir())
    with serving(FIXTURES / model, backend=backend) as server:
        rows = [server.classify(path.read_bytes()).json()["predictions"][0] for path in paths]
        predictions = server.classifier.predict(paths, batch_size=1)
        expected = [(one.label, pytest.approx(one.confidence, abs=1e-6)) for one in predictions]
    assert [(row["label"], row["confidence"]) for row in rows] == expected
    assert len({row["label"] for row in rows}) == 3
