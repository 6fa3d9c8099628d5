"""Files that a release wrote keep opening, and keep giving the same answers. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_pixels
from dgdeploy.data.run_images import RunImages, read_run_images
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Manifest, parse_stored
from dgdeploy.runtime import Classifier, Session
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.prediction.journal import Job
from dgdeploy.runtime.probe import check_probe
from dgdeploy.runtime.stored.engine_record import EngineRecord, read_record
from dgdeploy.training import load_recipe
from dgdeploy.training.storage.records import History, TrainingResult, Validation
from dgdeploy.training.storage.run_folder import RunFolder
from dgdeploy.workflows.sweep.cell import Score
from dgdeploy.workflows.sweep.folder import Plan

FOLDERS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
RECORD_FILES = {
    Manifest: "run/manifest.json",
    RunImages: "run/images.json",
    TrainingResult: "run/result.json",
    Validation: "run/metrics.jsonl",
    EngineRecord: "int8.engine.json",
    **{record: f"records/{record.__name__}.json" for record in (History, Plan, Score, Job)},
}

every_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)


def latest(record):
    return record.model_fields["format_version"].default


@every_format
@pytest.mark.parametrize(("model", "tolerance"), [("run", 1e-4), ("int8.onnx", 0.05)])
def test_a_stored_model_gives_the_same_answers(folder, model, tolerance):
    expected = json.loads((folder / "predictions.json").read_text())[model]
    with Classifier.load(folder / model, device="cpu") as classifier:
        check_probe(classifier.session)
        actual = {Path(p.path).name: (p.label, p.confidence) for p in classifier.predict(folder / "images")}
    assert actual == {name: (label, pytest.approx(share, abs=tolerance)) for name, (label, share) in expected.items()}


@every_format
def test_the_other_records_open(folder):
    assert load_recipe(folder / "run/recipe.toml").steps == RunFolder(folder / "run").result().steps == 60
    assert [line.step for line in RunFolder(folder / "run").validations()] == [20, 40, 60]
    listed = json.loads((folder / "run/images.json").read_text())["validation"]
    assert [image.path for image in read_run_images(folder / "run").validation] == [image["path"] for image in listed]
    assert read_record(folder / "int8.engine").manifest.precision == "int8"


@every_format
def test_a_record_that_is_written_again_is_wholly_of_todays_format(folder):
    record = read_record(folder / "int8.engine")
    assert (record.format_version, record.manifest.format_version) == (latest(EngineRecord), latest(Manifest))
    assert parse_stored(EngineRecord, record.model_dump_json(), "again") == record
    assert record.manifest == open_artifact(folder / "int8.onnx").manifest


def test_the_history_of_an_unfinished_run_of_format_1_carries_on(tmp_path):
    run = RunFolder(shutil.copytree(FOLDERS[0] / "run", tmp_path / "run"))
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    stored = {"format_version": 1, "step": 61, "seconds": 1.5, "losses": [0.25], "validations": lines}
    save_file({"weight": torch.ones(1)}, run.path / "state.safetensors", {"history": json.dumps(stored)})
    state, history = run.load_state()
    assert [line.model_dump(include=set(lines[0])) for line in history.validations] == lines
    assert history.best.step == run.result().best_step
    run.save_state(state, history)
    assert (run.load_state()[1], run.validations()) == (history, history.validations)

    latest = history.validations[0].model_copy(update={"augmented_val_accuracy": 0.5, "augmented_val_loss": 1.0})
    better = latest.model_copy(update={"val_accuracy": 0.0, "augmented_val_accuracy": 0.6})
    assert history.model_copy(update={"validations": [latest, better]}).best is better


def test_a_line_of_todays_metrics_needs_every_field(tmp_path):
    line = RunFolder(FOLDERS[0] / "run").validations()[0].model_dump_json(exclude={"figures"})
    (tmp_path / "metrics.jsonl").write_text(line)
    with pytest.raises(DgdeployError, match="lacks figures"):
        RunFolder(tmp_path).validations()


def test_stored_statistics_give_the_same_shift():
    expected = json.loads((FOLDERS[1] / "predictions.json").read_text())["shift"]
    with Classifier.load(FOLDERS[1] / "run", device="cpu") as classifier:
        check = classifier.shift_check()
        list(classifier.predict(generated_images(32, 32, 32), shift=check))
    assert vars(check.result()) == pytest.approx(expected, abs=1e-3)


def stored_fields(folder, record):
    text = (folder / RECORD_FILES[record]).read_text()
    return json.loads(text.splitlines()[0] if record is Validation else text)


@pytest.mark.parametrize("record", RECORD_FILES, ids=lambda record: record.__name__)
def test_each_record_opens_in_every_version_and_cannot_change_without_a_new_one(record):
    for folder in FOLDERS[1:]:
        assert parse_stored(record, json.dumps(stored_fields(folder, record)), folder).format_version == latest(record)
    fields = stored_fields(FOLDERS[-1], record)
    assert fields["format_version"] == latest(record), "Add a folder of fixtures for the new version."
    assert parse_stored(record, json.dumps(fields), "fixture").model_dump(mode="json") == fields
    with pytest.raises(DgdeployError, match=f"has format {latest(record) + 1}.*reads up to {latest(record)}"):
        parse_stored(record, json.dumps(fields | {"format_version": latest(record) + 1}), "newer")


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_an_older_custom_op_export_gives_its_stored_outputs(backend):
    with Session.load(FOLDERS[1] / "custom-op.onnx", backend, "cpu") as session:
        assert session.manifest.export.probe
        check_probe(session)


def test_a_stored_crop_keeps_its_pixels():
    fields = stored_fields(FOLDERS[1], Manifest)
    fields["classifier"]["preprocessing"] |= {"resize": "center-crop", "crop_fraction": 0.875}
    preprocessing = parse_stored(Manifest, json.dumps(fields), "fixture").classifier.preprocessing
    image = Image.fromarray(generated_images(1, 64, 96)[0])
    expected = image.resize((32, 32), Image.Resampling.BILINEAR, box=(20, 4, 76, 60))
    np.testing.assert_array_equal(load_pixels(image, preprocessing), expected)
