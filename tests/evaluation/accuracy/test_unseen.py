import json
import shutil

import pytest
from PIL import Image

from dgdeploy.data import copies
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.accuracy import evaluate, verdict
from dgdeploy.runtime import Classifier
from dgdeploy.training import load_recipe, train
from tests.training.runs import SHORT


@pytest.fixture
def data(tiny_data, tmp_path):
    return shutil.copytree(tiny_data, tmp_path / "data")


@pytest.fixture
def classifier(tiny_onnx):
    with Classifier.load(tiny_onnx, device="cpu") as loaded:
        yield loaded


def counts(result):
    return {name: (domain.count, domain.seen) for name, domain in result.domains.items()}


def test_a_source_is_scored_without_its_training_images(classifier, tiny_data):
    result = evaluate(classifier, tiny_data)
    assert counts(result) == {"day": (9, True), "dusk": (9, True), "ink": (48, False)}
    assert result.trained_on == {"day": 39, "dusk": 39}
    assert "78 image(s) that were used in training" in " ".join(verdict.findings(result))
    asked = evaluate(classifier, tiny_data, include_training_images=True)
    assert (counts(asked)["day"], asked.accuracy) == ((48, True), result.accuracy)
    assert "include its training images" in " ".join(verdict.findings(asked))


def test_a_renamed_source_is_seen(classifier, data):
    (data / "day").rename(data / "new")
    shutil.copy(data / "ink/bars/ink0.png", data / "new/bars")
    result = evaluate(classifier, data)
    assert (counts(result)["new"], result.count) == ((10, True), 48)


@pytest.mark.parametrize("options", [{}, {"include_training_images": True}])
def test_copies_in_a_target_do_not_count(classifier, tiny_data, data, options):
    for source in ("day", "dusk"):
        shutil.copytree(data / source, data / "ink", dirs_exist_ok=True)
    result = evaluate(classifier, data, domains=["ink"], **options)
    assert (counts(result), result.trained_on) == ({"ink": (48, False)}, {"ink": 96})
    assert result.confusion == evaluate(classifier, tiny_data).confusion


def test_the_validation_domain_is_seen_and_a_wholly_trained_one_has_no_figure(cli, data, tmp_path):
    train(data, tmp_path / "run", load_recipe(**SHORT), targets=["ink"], val_domain="dusk", device="cpu")
    result = json.loads(cli("eval", tmp_path / "run", data, "--json").stdout)
    found = {name: (one["count"], one["seen"], one["accuracy"] is None) for name, one in result["domains"].items()}
    assert found == {"day": (0, True, True), "dusk": (48, True, False), "ink": (48, False, False)}
    status, _, stderr = cli("eval", tmp_path / "run", data / "day")
    assert (status, "--include-training-images" in stderr) == (2, True)
    assert cli("eval", tmp_path / "run", data / "day", "--include-training-images").status == 0


def test_a_model_without_digests_does_not_claim_that_a_domain_is_unseen(classifier, data):
    classifier.info = classifier.info.model_copy(update={"training_digests": None, "validation_digests": None})
    (data / "day").rename(data / "new")
    result = evaluate(classifier, data)
    assert not result.images_checked and "unseen" not in verdict.headline(result)
    assert "may include some that it was trained" in " ".join(verdict.findings(result))


def test_a_class_that_the_model_lacks_is_refused(cli, tiny_onnx, data):
    (data / "ink/discs").rename(data / "ink/Discs")
    status, stdout, stderr = cli("eval", tiny_onnx, data / "ink")
    assert (status, stdout, "Did you mean 'discs'?" in stderr) == (2, "", True)
    status, stdout, _ = cli("eval", tiny_onnx, data / "ink", "--skip-unknown-classes")
    assert (status, "16 image(s) of classes that the model lacks (Discs)" in stdout) == (0, True)


def test_numbers_match_however_they_are_spelled(classifier, data):
    before = evaluate(classifier, data / "ink").accuracy
    for name, number in zip(classifier.classes, ("0.0", "1.0", "02"), strict=True):
        (data / "ink" / name).rename(data / "ink" / number)
    classifier.info = classifier.info.model_copy(update={"classes": ["0", "1", "2"]})
    result = evaluate(classifier, data / "ink")
    assert (result.count, result.accuracy) == (48, before)
    (data / "ink/0.0").rename(data / "ink/3")
    with pytest.raises(DgdeployError, match="count from the same number"):
        evaluate(classifier, data / "ink")


@pytest.mark.parametrize(("files", "cause"), [("ink/*/*", "the domain 'ink'"), ("ink/bars/*", "'bars' in the domain")])
def test_an_unreadable_domain_or_class_stops_it(classifier, data, files, cause):
    for file in data.glob(files):
        file.write_bytes(b"cut")
    with pytest.raises(DgdeployError, match=cause):
        evaluate(classifier, data)


def test_an_empty_class_is_named_and_one_of_other_files_is_refused(classifier, data):
    shutil.rmtree(data / "ink/bars")
    (data / "ink/bars").mkdir()
    assert "no image of the class bars" in " ".join(verdict.findings(evaluate(classifier, data)))
    (data / "ink/bars/1.dcm").touch()
    with pytest.raises(DgdeployError, match="bars has no images"):
        evaluate(classifier, data)


@pytest.mark.parametrize("dead_link", [False, True])
def test_a_domain_that_is_not_mounted_stops_it(classifier, data, dead_link):
    (data / "night").symlink_to(data / "nowhere") if dead_link else (data / "night").mkdir()
    with pytest.raises(DgdeployError, match="night"):
        evaluate(classifier, data)


def test_the_worst_domain_is_among_the_headlines(classifier, data):
    (data / "day/bars").rename(data / "swap")
    (data / "day/discs").rename(data / "day/bars")
    (data / "day/stripes").rename(data / "day/discs")
    (data / "swap").rename(data / "day/stripes")
    result = evaluate(classifier, data)
    assert result.domains["day"].accuracy < result.accuracy
    assert result.worst_domain == "ink"


@pytest.mark.parametrize("domain", ["ink", "dusk"])
def test_a_domain_that_the_model_names_does_not_vanish(classifier, data, domain):
    shutil.rmtree(data / domain)
    (data / domain).mkdir()
    (data / domain / "NOT_MOUNTED.txt").touch()
    with pytest.raises(DgdeployError, match=f"{domain} gives no labelled images"):
        evaluate(classifier, data)
    assert evaluate(classifier, data, domains=["day"]).count == 9


@pytest.mark.parametrize("place", [".", "ink"])
def test_another_folder_without_images_is_named(classifier, data, caplog, place):
    (data / place / "notes").mkdir()
    (data / place / "notes/README").touch()
    assert evaluate(classifier, data / place).count == 48
    assert "notes" in caplog.text


def test_a_source_that_was_saved_again_is_seen(classifier, data):
    for file in (data / "day").rename(data / "new").glob("*/*"):
        Image.open(file).convert("RGBA").save(file, compress_level=1, dpi=(300, 300))
    result = evaluate(classifier, data)
    assert (counts(result)["new"], result.trained_on["new"], result.count) == ((9, True), 39, 48)


def test_the_same_files_are_recognised_where_they_decode_otherwise(classifier, data, monkeypatch):
    monkeypatch.setattr(copies, "decode", lambda source, _, shrink: shrink(Image.open(source).rotate(90)))
    (data / "day").rename(data / "new")
    assert counts(evaluate(classifier, data))["new"] == (9, True)


def test_copies_in_a_test_set_count_once(classifier, data):
    before = evaluate(classifier, data)
    shutil.copytree(data / "ink", data / "twin")
    for file in list(data.glob("ink/bars/*")):
        Image.open(file).save(file.with_suffix(".bmp"))
    result = evaluate(classifier, data)
    assert (result.count, result.interval, result.confusion) == (48, before.interval, before.confusion)
    assert counts(result)["ink"] == counts(result)["twin"] == (48, False)
    assert "64 copies of other images" in " ".join(verdict.findings(result))
