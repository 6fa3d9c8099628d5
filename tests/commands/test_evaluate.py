import csv
import json
import shutil

import numpy as np
import pytest

from dgdeploy.evaluation.accuracy import evaluate
from dgdeploy.runtime import Classifier
from tests.images import draw


@pytest.fixture
def data(tiny_data, tmp_path):
    """The source domains, and a new one that lacks a class and has 4 of its 20 images mislabelled."""
    for domain in ("day", "dusk"):
        shutil.copytree(tiny_data / domain, tmp_path / domain)
    random = np.random.default_rng(1)
    for folder, label, count in (("stripes", "stripes", 16), ("discs", "bars", 4)):
        (tmp_path / "new" / folder).mkdir(parents=True)
        for index in range(count):
            draw(label, "day", random).save(tmp_path / "new" / folder / f"{index}.png")
    return tmp_path


@pytest.mark.parametrize("model", ["tiny_run", "tiny_onnx"])
def test_the_headline_covers_unseen_domains_and_classes_match_by_name(cli, data, model, request):
    status, stdout, _ = cli("eval", request.getfixturevalue(model), data, "--json", "--device", "cpu")
    result = json.loads(stdout)
    assert (status, result["accuracy"]) == (0, 0.8)
    assert result["domains"]["new"].items() >= {"accuracy": 0.8, "count": 20, "seen": False}.items()
    assert result["domains"]["day"].items() >= {"accuracy": 1, "count": 9, "seen": True}.items()


def test_one_domain_by_name_or_by_folder(cli, tiny_onnx, data):
    by_name, by_folder = cli("eval", tiny_onnx, data, "--domain", "day"), cli("eval", tiny_onnx, data / "day")
    assert by_name.stdout == by_folder.stdout
    assert "domains that the model has seen: 100.0%" in by_name.stdout


def test_folders_inside_a_source_domain_are_not_called_unseen(cli, tiny_onnx, tiny_data, tmp_path):
    shutil.copytree(tiny_data / "day", tmp_path / "day/monday")
    assert json.loads(cli("eval", tiny_onnx, tmp_path / "day", "--json").stdout)["domains"]["monday"]["seen"]


def test_it_warns_that_a_model_records_no_source_domains(tiny_onnx, data, caplog):
    with Classifier.load(tiny_onnx, device="cpu") as classifier:
        classifier.info = classifier.info.model_copy(update={"source_domains": []})
        evaluate(classifier, data / "new")
    assert "does not record its source domains" in caplog.text


def test_unknown_classes_and_bad_files_are_reported(cli, tiny_onnx, data):
    shutil.copytree(data / "day/bars", data / "new/rings")
    (data / "new/stripes/cut.png").touch()
    status, stdout, _ = cli("eval", tiny_onnx, data, "--json", "--skip-unknown-classes")
    result = json.loads(stdout)
    assert (status, result["accuracy"], result["unknown_classes"]) == (1, 0.8, {"rings": 16})
    assert list(result["unreadable"]) == [str(data / "new/stripes/cut.png")]


def test_it_says_where_the_model_fails(cli, tiny_onnx, data):
    result = json.loads(cli("eval", tiny_onnx, data, "--json").stdout)
    assert (result["worst_domain"], result["balanced_accuracy"], result["corruptions"]) == ("new", 0.5, None)
    assert result["confusion"] == {"discs": {"bars": 4}, "stripes": {"stripes": 16}}
    assert (result["classes"]["discs"]["taken_for"], result["classes"]["discs"]["precision"]) == ("bars", None)
    assert "The worst class is discs, at 0.0%, most often taken for bars" in cli("eval", tiny_onnx, data).stdout


def test_confidences_are_those_of_predict(tiny_onnx, data):
    with Classifier.load(tiny_onnx, device="cpu") as classifier:
        classifier.info = classifier.info.model_copy(update={"temperature": 3.0})
        result, predictions = evaluate(classifier, data), list(classifier.predict(data / "new"))
    wrong = sorted((one for one in predictions if one.label == "bars"), key=lambda one: -one.confidence)
    assert [(one.image, one.confidence) for one in result.mistakes] == [
        (one.path, pytest.approx(one.confidence, abs=1e-5)) for one in wrong
    ]
    assert result.confidence == pytest.approx(sum(one.confidence for one in predictions) / 20, abs=1e-5)


def test_a_threshold_from_the_curve_labels_that_many_images(cli, tiny_onnx, data):
    curve = json.loads(cli("eval", tiny_onnx, data, "--json").stdout)["coverage"]
    point = curve[len(curve) // 2]
    stdout = cli("predict", tiny_onnx, data / "new", "--min-confidence", point["min_confidence"]).stdout
    assert 0 < sum(bool(row["label"]) for row in csv.DictReader(stdout.splitlines())) == point["count"] < 20


def test_the_terminal_says_that_corruptions_ran_on_a_sample(cli, tiny_onnx, data):
    stdout = cli("eval", tiny_onnx, data, "--corruptions", "--corruption-images", 2).stdout
    assert "on 2 of 20 images; --corruption-images takes more" in stdout and "jpeg compression" in stdout


@pytest.mark.parametrize("command", [("eval", "data"), ("parity", "other.onnx"), ("bench",)])
def test_an_existing_report_is_refused_before_the_model_is_opened(cli, tmp_path, command):
    (tmp_path / "old.html").write_text("old")
    arguments = command[0], tmp_path / "absent.onnx", *command[1:], "--report", tmp_path / "old.html"
    refused, forced = cli(*arguments), cli(*arguments, "--force")
    assert (refused.status, "already exists" in refused.stderr) == (2, True)
    assert ("does not exist" in forced.stderr, (tmp_path / "old.html").read_text()) == (True, "old")
