import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.export import export_run
from dgdeploy.runtime import Classifier
from dgdeploy.training import load_recipe, train
from dgdeploy.training.storage.run_folder import RunFolder
from tests.images import snapshot


@pytest.fixture
def short(tiny_recipe):
    return lambda **settings: load_recipe(tiny_recipe, **{"steps": 6, "validate_every": 3} | settings)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_it_learns_and_keeps_the_best_checkpoint(tiny_run):
    best = max(metrics(tiny_run), key=lambda line: (line["val_accuracy"], -line["val_loss"]))
    result = RunFolder(tiny_run).result()
    assert (result.best_step, result.val_accuracy) == (best["step"], best["val_accuracy"])
    assert result.val_accuracy > 0.9
    info = Classifier.load(tiny_run, device="cpu").info
    assert (info.classes, info.source_domains, info.target_domains) == (
        ["bars", "discs", "stripes"],
        ["day", "dusk"],
        ["ink"],
    )


def test_resuming_with_other_settings_or_data_is_refused(tiny_run, tiny_data, tiny_recipe):
    before = snapshot(tiny_run)
    with pytest.raises(DgdeployError, match=r"started with lr=0\.05"):
        train(tiny_data, tiny_run, load_recipe(tiny_recipe, lr=0.01), targets=["ink"], resume=True)
    with pytest.raises(DgdeployError, match="started on other images"):
        train(tiny_data, tiny_run, load_recipe(tiny_recipe), targets=["day"], resume=True)
    assert train(tiny_data, tiny_run, load_recipe(tiny_recipe), targets=["ink"], resume=True).steps == 60
    assert snapshot(tiny_run) == before


def test_the_weights_depend_on_the_seed_and_not_on_the_cache(tiny_data, short, tmp_path):
    runs = {"cached": {}, "half cached": {"cache_gb": 1e-4}, "reseeded": {"seed": 1}}
    for name, settings in runs.items():
        train(tiny_data, tmp_path / name, short(**settings), targets=["ink"], device="cpu")
    cached, half_cached, reseeded = ((tmp_path / name / "model.safetensors").read_bytes() for name in runs)
    assert cached == half_cached != reseeded


def test_targets_are_never_opened_and_bad_files_are_named_first(tiny_data, short, tmp_path, monkeypatch, caplog):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "day/bars/cut.png").write_bytes(b"\x89PNG")
    opened, real_open = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **options: opened.append(file.name) or real_open(file, **options))
    train(data, tmp_path / "run", short(image_size="32x48"), targets=["ink"])
    assert len(set(opened)) == 97
    assert not any("/ink/" in name for name in opened)
    assert "cut.png" in caplog.text


def test_it_stops_when_validation_stops_improving(tiny_data, short, tmp_path):
    result = train(tiny_data, tmp_path, short(steps=400, validate_every=2, patience=2), targets=["ink"])
    assert result.stopped_early
    assert result.steps == result.best_step + 4 == metrics(tmp_path)[-1]["step"]


def test_a_loss_that_is_not_finite_stops_it(tiny_data, short, tmp_path):
    with pytest.raises(CheckFailedError, match="lower rate"):
        train(tiny_data, tmp_path, short(lr=1e30), targets=["ink"])
    assert not (tmp_path / "model.safetensors").exists()


def test_an_old_run_outlives_a_replacement_that_fails(tiny_run, tiny_data, short, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = snapshot(run)
    with pytest.raises(CheckFailedError):
        train(tiny_data, run, short(lr=1e30), targets=["ink"], force=True)
    assert snapshot(run) == before


def test_a_run_inside_the_data_is_not_taken_for_a_domain(tiny_data, short, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    first, again = (train(data, data / "runs/a", short(), targets=["ink"], resume=True) for _ in range(2))
    assert first == again


def test_the_bit_depth_comes_from_the_data(short, tmp_path):
    for index in range(40):
        frame = np.full((8, 8), 4000 if index % 4 < 2 else 900, np.uint16)
        frame[0, 0] = 65535 if index == 7 else index
        (tmp_path / "data" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(tmp_path / "data" / str(index % 2) / f"{index}.png")
    train(tmp_path / "data", tmp_path / "run", short())
    assert Classifier.load(tmp_path / "run", device="cpu").info.preprocessing.bit_depth == 12


def test_a_second_writer_is_refused(tiny_data, short, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(DgdeployError, match="Another process"):
        train(tiny_data, tmp_path, short(), targets=["ink"])


@pytest.mark.gpu
@pytest.mark.parametrize("mixed_precision", [True, False])
def test_it_learns_on_a_gpu(tiny_data, tiny_recipe, tmp_path, mixed_precision):
    recipe = load_recipe(tiny_recipe, mixed_precision=mixed_precision)
    assert train(tiny_data, tmp_path, recipe, targets=["ink"], device="cuda").val_accuracy > 0.9


def test_augmented_validation_chooses_the_checkpoint(tiny_data, short, tmp_path):
    result = train(tiny_data, tmp_path, short(augmented_validation=True, validate_every=1), sources=["day"])
    best = max(metrics(tmp_path), key=lambda line: (line["augmented_val_accuracy"], -line["augmented_val_loss"]))
    assert result.best_step == best["step"]
    assert best["augmented_val_loss"] != best["val_loss"]


@pytest.mark.parametrize("options", [{}, {"val_domain": "dusk"}])
def test_the_manifest_gets_a_temperature_and_the_sources_statistics(tiny_data, short, tmp_path, options):
    train(tiny_data, tmp_path, short(), targets=["ink"], **options)
    info = Classifier.load(tmp_path, device="cpu").info
    assert info.temperature > 0
    assert info.feature_statistics is not None


def test_settings_that_do_not_suit_the_backbone_write_nothing(tiny_data, short, tmp_path):
    with pytest.raises(DgdeployError, match="ffm_feature_stages"):
        train(tiny_data, tmp_path / "run", short(method="ffm", ffm_feature_stages=9), targets=["ink"])
    assert not (tmp_path / "run").exists()


def test_an_ffm_model_exports_as_its_plain_backbone(tiny_data, short, tmp_path):
    operators = {}
    for method in ("erm", "ffm+randconv"):
        recipe = short(method=method, backbone="lenet5", norm="none", image_size=16, lr=0.01, batch_size=4)
        train(tiny_data, tmp_path / method, recipe, sources=["day"])
        export_run(tmp_path / method, tmp_path / f"{method}.onnx")
        operators[method] = [node.op_type for node in onnx.load(tmp_path / f"{method}.onnx").graph.node]
    assert operators["ffm+randconv"] == operators["erm"]


@pytest.mark.parametrize(
    ("files", "cause"), [("dusk/*/*", "the domain 'dusk'"), ("day/bars/*", "'bars' in the domain")]
)
def test_an_unreadable_domain_or_class_stops_it(tiny_data, short, tmp_path, files, cause):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for file in data.glob(files):
        file.write_text(file.name)
    with pytest.raises(DgdeployError, match=cause):
        train(data, tmp_path / "run", short(), targets=["ink"])
    assert not (tmp_path / "run").exists()
