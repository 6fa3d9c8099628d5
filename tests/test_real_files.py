"""Files as people keep them give the results of plain ones, in every command that reads images."""

import csv
import io
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dgdeploy.data.copies import with_digests
from dgdeploy.data.pixels import load_pixels
from dgdeploy.data.samples import Sample
from dgdeploy.evaluation import check_images
from dgdeploy.runtime import Classifier
from dgdeploy.training import load_recipe, train
from dgdeploy.training.images import image_store
from tests.image_files import PICTURE, forms, saved

MODEL = Path(__file__).parent / "fixtures/format-2/int8.onnx"
DOMAINS = ["caméra 1", "相机"]
BAD = {"empty.jpg": b"", "cut.heic": forms()["really a heic.jpg"].content[:2000], "page.png": b"<html>"}
BAD["spoilt.avif"] = forms()["grey.avif"].content.partition(b"mdat")[0] + b"mdat" + bytes(9000)
CLUTTER = [".DS_Store", "._cmyk.jpg", "Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "notes.txt"]
CPU = ["--device", "cpu"]


def write_data(root, classes):
    """The second domain lacks the first class, and has its accents decomposed. Returns each good image's place."""
    places = [(DOMAINS[1], label) for label in classes[1:]] + [(DOMAINS[0], label) for label in classes]
    folders = {place: root / unicodedata.normalize("NFD", "/".join(place)) for place in places}
    good = {}
    for index, (name, form) in enumerate(forms().items()):
        place = places[index % len(places)]
        good[write(folders[place] / ("", "année/2")[index % 2] / name, form.content)] = place
    for name, content in BAD.items():
        write(folders[places[-1]] / name, content)
    for name in CLUTTER:
        write(folders[places[0]] / name, saved(PICTURE))
    write(root / "__MACOSX/x/y/a.png", saved(PICTURE))
    for folder in (root, root / DOMAINS[1], folders[places[0]]):
        (folder / "loop").symlink_to(root)
    return good


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def require_plain(path, pixels, preprocessing):
    form = forms()[Path(path).name]
    assert np.abs(pixels.astype(int) - load_pixels(form.plain, preprocessing)).mean() <= form.levels, path


def names_bad_files(text):
    return all(name in text for name in BAD)


@pytest.fixture(scope="module")
def classifier():
    with Classifier.load(MODEL, device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def data(tmp_path_factory, classifier):
    root = tmp_path_factory.mktemp("real")
    return root, write_data(root, classifier.classes)


@pytest.fixture(scope="module")
def expected(data, classifier):
    """The prediction for each good image, once it is decoded, shown to be the plain picture, and passed as an array."""
    pixels = {path: load_pixels(path, classifier.info.preprocessing) for path in data[1]}
    for path, array in pixels.items():
        require_plain(path, array, classifier.info.preprocessing)
    return dict(zip(pixels, classifier.predict(list(pixels.values()), batch_size=1), strict=True))


@pytest.mark.parametrize("pattern", ["", "**/*.*"])
def test_predict(cli, data, expected, pattern):
    status, stdout, _ = cli("predict", MODEL, data[0] / pattern, "--batch-size", 1, *CPU)
    rows = list(csv.DictReader(io.StringIO(stdout)))
    assert (status, len(rows)) == (1, len(expected) + len(BAD))
    assert {Path(row["path"]).name for row in rows if row["error"] and not row["label"]} == set(BAD)
    assert {Path(row["path"]): (row["label"], float(row["confidence"])) for row in rows if not row["error"]} == {
        path: (one.label, round(one.confidence, 6)) for path, one in expected.items()
    }


def test_the_python_api(classifier, expected):
    openable = [path for path in expected if b"ftyphe" not in path.read_bytes()[:12] and path.suffix != ".HEIF"]
    for paths, way in ((expected, Path.read_bytes), (openable, lambda path: Image.open(io.BytesIO(path.read_bytes())))):
        assert list(classifier.predict(map(way, paths), batch_size=1)) == [expected[path] for path in paths]
    refused = classifier.predict([PICTURE / 255, PICTURE.transpose(2, 0, 1), bytes(next(iter(expected)))])
    assert [(one.label, bool(one.error)) for one in refused] == [(None, True)] * 3


@pytest.mark.parametrize("as_table", [False, True])
def test_eval(cli, data, expected, tmp_path, as_table):
    root, places = data
    if as_table:
        rows = [(unicodedata.normalize("NFC", str(path)).replace("/", "\\"), *place) for path, place in places.items()]
        lines = ["Survey;;", "", "Path;Domain;Label", *map(";".join, rows), ";;"]
        (root := tmp_path / "labels.csv").write_text("\r\n".join(lines), encoding="utf-16", newline="")
    result = json.loads(cli("eval", MODEL, root, "--json", "--batch-size", 1, *CPU).stdout)
    assert as_table or (names_bad_files(str(result["unreadable"])) and len(result["unreadable"]) == len(BAD))
    assert list(result["domains"]) == DOMAINS
    samples = with_digests([Sample(path, *place) for path, place in places.items()])
    once = {(one.domain, one.label, one.digest): one for one in samples}.values()  # many forms hold the same pixels
    for domain, figures in result["domains"].items():
        right = [expected[one.path].label == one.label for one in once if one.domain == domain]
        assert (figures["count"], figures["accuracy"]) == (len(right), pytest.approx(np.mean(right)))


def test_calibration_and_parity(data, classifier, caplog):
    (root, places), info = data, classifier.info
    for images in (
        check_images.outside_targets(root, info),
        check_images.for_parity(root, None, info.classes, info.preprocessing),
    ):
        caplog.clear()
        sample = check_images.read_sample(images, len(images), info.preprocessing)
        assert {image.source: (image.domain, image.label) for image in sample.images} == places
        assert names_bad_files(caplog.text)
        for image, array in zip(sample.images, sample.pixels, strict=True):
            require_plain(image.source, array, info.preprocessing)


def test_train(tiny_recipe, tmp_path, monkeypatch, caplog):
    places, stores, begin = write_data(tmp_path / "data", ["1", "2", "10"]), [], image_store.ImageStore.__init__
    # A model has one least depth, and these files have several.
    monkeypatch.setattr("dgdeploy.data.depth_survey.SURVEYED_FILES", 0)
    monkeypatch.setattr(image_store.ImageStore, "__init__", lambda *given: (stores.append(given), begin(*given))[1])
    with caplog.at_level("INFO", "dgdeploy"):
        train(
            tmp_path / "data", tmp_path / "run", load_recipe(tiny_recipe, steps=1), layout="domain/class", device="cpu"
        )
    assert names_bad_files(caplog.text.partition("from step 0")[0])
    info = json.loads((tmp_path / "run/manifest.json").read_bytes())["classifier"]
    assert (info["classes"], info["source_domains"]) == (["1", "2", "10"], DOMAINS)
    used = {}
    for store, _, preprocessing, *_ in stores:
        [(_, pixels)] = store.batches([np.arange(len(store.samples))], pinned=False)
        for sample, number, array in zip(store.samples, store.labels(info["classes"]), pixels.numpy(), strict=True):
            require_plain(sample.path, array, preprocessing)
            used[sample.path] = sample.domain, info["classes"][number]
    assert used == places
