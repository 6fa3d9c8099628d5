"""What a checkpoint is trusted for."""

import json
import os
import random
import shutil
from functools import partial
from unittest import mock

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.training import loop, train
from dgdeploy.training.storage.run_folder import RunFolder
from tests.image_files import forms
from tests.images import snapshot
from tests.training.runs import after_step, outcome, train_briefly, train_until


@pytest.fixture(scope="module")
def unfinished(tiny_data, tmp_path_factory):
    return train_until(3, tiny_data, tmp_path_factory.mktemp("unfinished"))


@pytest.fixture
def run(unfinished, tmp_path):
    return shutil.copytree(unfinished, tmp_path / "run")


class MakesFolder:
    """Unpickling it leaves a trace."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def store_as_0_2_did(run, keep=lambda name: True):
    state, history = RunFolder(run).load_state()
    kept = {name: tensor for name, tensor in state.items() if keep(name) and not name.startswith("pixels/")}
    save_file(kept, run / "state.safetensors", {"history": history.model_dump_json()})


def repaint(data, colour):
    """Every BMP of these sides has the same size."""
    for index in range(8):  # so that some are trained on
        Image.new("RGB", (32, 32), colour).save(data / f"day/bars/{index}.bmp")


def test_a_state_without_checksums_resumes_to_the_same_weights(tiny_data, run, tmp_path):
    store_as_0_2_did(run)
    train_briefly(tiny_data, run, resume=True)
    train_briefly(tiny_data, tmp_path / "whole")
    assert outcome(run) == outcome(tmp_path / "whole")


def test_a_run_that_began_with_copies_on_both_sides_keeps_its_split(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for file in list(data.glob("day/*/*")):
        shutil.copy(file, file.with_stem(f"{file.stem}b"))
    (data / "day/bars").rename(data / "day/NaN")
    with mock.patch("tests.training.runs.train", partial(train, checked=False)):
        run = train_until(3, data, tmp_path / "run")
    stored = json.loads((run / "images.json").read_text())
    assert stored["digest"] == "535c244b7567e666440f8385390cd05a02510cf580d1da5842bf0da67318b180"  # 0.3.0's
    del stored["checked"], stored["inherited"]
    (run / "images.json").write_text(json.dumps(stored | {"format_version": 2}))
    assert train_briefly(data, run, resume=True).steps == 6


def test_a_run_that_could_not_read_heic_goes_on_without_it(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for index in range(8):
        (data / f"day/bars/{index}.jpg").write_bytes(forms()["really a heic.jpg"].content)
    with mock.patch("pillow_heif.HeifImageFile", side_effect=OSError):
        run = train_until(3, data, tmp_path / "run")
        train_briefly(data, tmp_path / "whole")
    store_as_0_2_did(run)
    train_until(5, data, run, resume=True)
    train_briefly(data, run, resume=True)
    assert outcome(run) == outcome(tmp_path / "whole")


def test_an_image_replaced_by_one_of_equal_size_is_noticed(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    repaint(data, "red")
    run = train_until(3, data, tmp_path / "run")
    repaint(data, "blue")
    before = snapshot(run)
    with pytest.raises(DgdeployError, match="started on other images"):
        train_briefly(data, run, resume=True)
    assert snapshot(run) == before
    repaint(data, "red")
    assert train_briefly(data.rename(tmp_path / "moved"), run, resume=True).steps == 6


def test_an_image_that_changes_during_training_is_named(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    repaint(data, "red")
    with after_step(1, lambda _: repaint(data, "blue")), pytest.raises(DgdeployError, match=r"\.bmp changed during"):
        train_briefly(data, tmp_path / "run", cache_gb=0, steps=20)


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_state_is_refused_by_name(tiny_data, run, seed):
    file, chance = run / "state.safetensors", random.Random(seed)
    content = bytearray(file.read_bytes())
    if seed % 3 == 0:
        del content[chance.randrange(len(content)) * bool(seed) :]
    else:
        header = 8 + int.from_bytes(content[:8], "little")
        content[chance.randrange(header if seed % 3 == 1 else len(content))] ^= 1 << chance.randrange(8)
    file.write_bytes(content)
    before = snapshot(run)
    with pytest.raises(DgdeployError, match=r"run/state\.safetensors"):
        train_briefly(tiny_data, run, resume=True)
    assert snapshot(run) == before


@pytest.mark.parametrize("lost", ["network/fc.bias", "momentum/fc.bias"])
def test_a_state_that_does_not_fit_is_refused_by_name(tiny_data, run, lost):
    store_as_0_2_did(run, keep=lambda name: name != lost)
    with pytest.raises(DgdeployError, match=r"state\.safetensors is damaged"):
        train_briefly(tiny_data, run, resume=True)


@pytest.mark.parametrize("name", ["model.safetensors", "manifest.json", "images.json", "recipe.toml"])
def test_other_damage_is_refused_before_training_goes_on(tiny_data, run, name):
    (run / name).write_bytes((run / name).read_bytes()[:14])
    with pytest.raises(DgdeployError, match=name.replace("manifest.json", "manifest of")):
        train_briefly(tiny_data, run, resume=True)


@pytest.mark.parametrize("name", ["state.safetensors", "weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("backbone", [{}, {"backbone": "lenet5", "norm": "none"}], ids=["timm's", "our own"])
def test_nothing_is_unpickled(tiny_data, run, tmp_path, name, backbone):
    torch.save({"fc.bias": MakesFolder(tmp_path / "trace")}, run / name)
    options = {"resume": True} if "state" in name else {"force": True, "weights": str(run / name), **backbone}
    with pytest.raises(DgdeployError, match=name):
        train_briefly(tiny_data, run, **options)
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize("step", [3, 4], ids=["between validations", "at one"])
def test_weights_that_stop_being_finite_never_replace_a_checkpoint(tiny_data, run, monkeypatch, step):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOSS_CHECKS", step)
    before = snapshot(run)
    spoil = after_step(step, lambda learner: learner.network.fc.bias.data.fill_(torch.nan))
    with spoil, pytest.raises(CheckFailedError, match=f"finite by step {step}"):
        train_briefly(tiny_data, run, resume=True)
    assert snapshot(run) == before
