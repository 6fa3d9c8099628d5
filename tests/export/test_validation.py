import shutil
from pathlib import Path

import pytest
from PIL import Image
from torch import nn

from dgdeploy.data.run_images import read_run_images
from dgdeploy.errors import DgdeployError
from dgdeploy.export import Preprocessing, export_classifier
from dgdeploy.export.validation import validated, validation_images
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.artifact import open_artifact
from tests.images import CLASSES

OLD_RUN = Path(__file__).parents[1] / "fixtures/format-1/run"


def test_an_old_run_gets_both_from_its_own_validation_images(cli, tiny_data, tmp_path, monkeypatch):
    opened, real_open = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **options: opened.append(file.name) or real_open(file, **options))
    assert cli("export", OLD_RUN, "--val", tiny_data, "--out", tmp_path / "m.onnx").status == 0
    info = open_artifact(tmp_path / "m.onnx").classifier
    assert (info.temperature > 0, info.feature_statistics.count, info.source_domains) == (True, 18, ["day", "dusk"])
    listed = read_run_images(OLD_RUN).validation
    assert {Path(name).parts[-3:] for name in opened} == {Path(image.path).parts[-3:] for image in listed}


def test_a_users_own_model_gets_both_from_a_folder_of_classes(tiny_data, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    preprocessing = Preprocessing(height=16, width=16, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    options = {"classes": CLASSES, "preprocessing": preprocessing, "source_domains": ["lab"]}
    export_classifier(model, tmp_path / "m.onnx", val=tiny_data / "day", **options)
    info = open_artifact(tmp_path / "m.onnx").classifier
    assert (info.temperature > 0, info.feature_statistics.count, info.source_domains) == (True, 48, ["lab"])


@pytest.mark.parametrize(("folder", "cause"), [("ink", "target domain"), ("day/bars", "is labelled")])
def test_images_that_would_mislead_are_refused(tiny_run, tiny_data, folder, cause):
    with pytest.raises(DgdeployError, match=cause):
        validation_images(tiny_data / folder, tiny_run, open_artifact(tiny_run).classifier)


def test_training_images_are_known_under_any_name(tiny_run, tiny_data, tmp_path):
    data, info = shutil.copytree(tiny_data / "day", tmp_path / "new"), open_artifact(tiny_run).classifier
    images = validation_images(data, None, info)
    listed = [image.path for image in read_run_images(tiny_run).validation if image.domain == "day"]
    assert [Path(image.name).parts[-2:] for image in images] == [Path(path).parts[-2:] for path in listed]
    for image in images:
        Path(image.name).unlink()
    with pytest.raises(DgdeployError, match="trained on every image"):
        validation_images(data, None, info)


def test_images_of_one_source_leave_the_runs_shift_check_in_place(tiny_run, tiny_data):
    with Classifier.load(tiny_run, device="cpu") as classifier:
        fitted = validated(classifier, validation_images(tiny_data / "day", tiny_run, classifier.info))
    assert fitted.feature_statistics == classifier.info.feature_statistics is not None


def test_an_unreadable_domain_is_refused(tiny_run, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for file in data.glob("dusk/*/*"):
        file.write_bytes(b"cut")
    with Classifier.load(tiny_run, device="cpu") as classifier, pytest.raises(DgdeployError, match="domain 'dusk'"):
        validated(classifier, validation_images(data, tiny_run, classifier.info))


def test_a_domain_that_is_not_a_source_is_left_out(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "ink").rename(data / "new")
    images = validation_images(data, None, open_artifact(OLD_RUN).classifier)
    assert {image.domain for image in images} == {"day", "dusk"}


def test_a_training_frame_is_not_taken_for_a_validation_frame_of_the_same_name(tiny_data, tmp_path):
    listed = {Path(*Path(image.path).parts[-3:]) for image in read_run_images(OLD_RUN).validation}
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for path in listed:
        (data / path.parent / "clip").mkdir(exist_ok=True)
        shutil.copy(data / path, data / path.parent / "clip")
    images = validation_images(data, OLD_RUN, open_artifact(OLD_RUN).classifier)
    assert {Path(image.name).relative_to(data) for image in images} == listed
