"""Starting from the weights of an earlier run."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save, save_file

from dgdeploy.data.run_images import read_run_images
from dgdeploy.evaluation.accuracy import evaluate
from dgdeploy.nn import create_model
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.stored.checkpoint import read_checkpoint, write_checkpoint
from dgdeploy.training import load_recipe, train
from dgdeploy.training.inheritance import inherited_by
from tests.training.runs import SHORT, outcome, train_briefly, train_until

STILL = {"steps": 1, "lr": 1e-12}


def head(run):
    return load_file(run / "model.safetensors")["fc.weight"]


def test_the_head_is_kept_by_name_without_a_warning(tiny_run, tiny_data, tmp_path, caplog):
    data = shutil.copytree(tiny_data, tmp_path / "data", ignore=shutil.ignore_patterns("dusk", "ink"))
    (data / "day/discs").rename(data / "day/zeros")  # so that stripes moves up, and the last class is new
    train_briefly(data, tmp_path / "run", weights=str(tiny_run / "model.safetensors"), **STILL)
    torch.testing.assert_close(head(tmp_path / "run")[:2], head(tiny_run)[[0, 2]])
    assert not any(torch.allclose(head(tmp_path / "run")[2], row) for row in head(tiny_run))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_head_whose_classes_are_unknown_is_not_kept_by_position(tiny_run, tiny_data, tmp_path):
    save_file(load_file(tiny_run / "model.safetensors"), tmp_path / "bare.safetensors")
    shutil.copy(tiny_run / "manifest.json", tmp_path)  # of other weights, by its checksum
    train_briefly(tiny_data, tmp_path / "run", weights=str(tmp_path / "bare.safetensors"), **STILL)
    assert not torch.allclose(head(tmp_path / "run"), head(tiny_run))


def inherited(weights):
    return inherited_by(load_recipe(weights=str(weights)))


def test_a_checkpoint_is_recognised_away_from_its_run(tiny_run, tmp_path):
    lone = inherited(shutil.copy(tiny_run / "model.safetensors", tmp_path / "lone.safetensors"))
    assert lone == inherited(tiny_run / "model.safetensors") and lone.domains == ["day", "dusk"]


def test_an_older_checkpoint_is_matched_to_its_manifest_under_any_name(tiny_run, tmp_path):
    (run := tmp_path / "run").mkdir()
    write_checkpoint(run, save(load_file(tiny_run / "model.safetensors")), read_checkpoint(tiny_run)[0])
    renamed = (run / "model.safetensors").rename(run / "best.safetensors")
    (tmp_path / "link.safetensors").symlink_to(renamed)
    assert inherited(renamed) == inherited(tmp_path / "link.safetensors") == inherited(tiny_run / "model.safetensors")


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "lenet5"])
def test_create_model_keeps_a_head_that_fits(backbone, tmp_path):
    stored = create_model(backbone, num_classes=3).state_dict()
    torch.save(stored, tmp_path / "weights.pth")
    loaded = create_model(backbone, num_classes=3, weights=tmp_path / "weights.pth")
    torch.testing.assert_close(loaded.state_dict(), stored)


@pytest.fixture(params=["with digests", "without"])
def earlier(request, tiny_run, tmp_path_factory):
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("earlier"), dirs_exist_ok=True)
    if request.param == "without":
        manifest = json.loads((run / "manifest.json").read_text())
        manifest["classifier"] |= {"training_digests": None, "validation_digests": None}
        (run / "manifest.json").write_text(json.dumps(manifest))
    return run


def test_what_the_earlier_run_learned_neither_validates_nor_counts_as_unseen(earlier, tiny_data, tmp_path):
    recipe = load_recipe(**SHORT | STILL | {"seed": 1, "weights": str(earlier / "model.safetensors")})
    train(tiny_data, tmp_path, recipe, sources=["day"], device="cpu")
    validation = {image.path for image in read_run_images(tmp_path).validation}
    assert len(validation) == 9 and validation <= {image.path for image in read_run_images(earlier).validation}
    with Classifier.load(tmp_path, device="cpu") as classifier:
        dusk = evaluate(classifier, tiny_data).domains["dusk"]
    assert (dusk.seen, dusk.count) == (True, 9)


def test_it_resumes_after_the_earlier_run_has_gone(tiny_run, tiny_data, tmp_path):
    earlier = shutil.copytree(tiny_run, tmp_path / "earlier")
    settings = {"weights": str(earlier / "model.safetensors"), "seed": 1}
    train_briefly(tiny_data, tmp_path / "whole", **settings)
    run = train_until(3, tiny_data, tmp_path / "run", **settings)
    shutil.rmtree(earlier)
    train_briefly(tiny_data, run, resume=True, **settings)
    assert outcome(run) == outcome(tmp_path / "whole")
