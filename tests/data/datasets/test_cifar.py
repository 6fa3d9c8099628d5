"""On small look-alikes, whose checksums stand in for the published ones."""

import hashlib
import pickle
from unittest import mock

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, CIFAR100

from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.names import find_again, stored_name
from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.images.split import split_data

NAMES = ["ship", "cat"]
NUMBERS = [0, 1, 1, 0]
BATCHES = np.random.default_rng(0).integers(256, size=(6, 4, 32, 32, 3), dtype=np.uint8)
CORRUPTED = BATCHES[:5].reshape(20, 32, 32, 3) // 2


def write_cifar(root, monkeypatch, reader=CIFAR10):
    folder, corrupted = root / reader.base_folder, root / f"CIFAR-{reader.__name__[5:]}-C"
    folder.mkdir()
    corrupted.mkdir()

    def store(name, content):
        (folder / name).write_bytes(pickle.dumps(content))
        return hashlib.md5((folder / name).read_bytes()).hexdigest()

    key, batches = "labels" if reader is CIFAR10 else "fine_labels", iter(BATCHES.transpose(0, 1, 4, 2, 3))
    for part in ("train_list", "test_list"):
        files = [[n, store(n, {"data": next(batches).reshape(4, -1), key: NUMBERS})] for n, _ in getattr(reader, part)]
        monkeypatch.setattr(reader, part, files)
    monkeypatch.setitem(reader.meta, "md5", store(reader.meta["filename"], {reader.meta["key"]: NAMES}))
    np.save(corrupted / "labels.npy", np.array(NUMBERS * 5, np.uint8))
    for corruption in ("fog", "shot_noise"):
        np.save(corrupted / f"{corruption}.npy", CORRUPTED)
    return folder, corrupted


@pytest.mark.parametrize("reader", [CIFAR10, CIFAR100])
def test_each_corruption_and_severity_is_a_domain(tmp_path, monkeypatch, reader):
    clean, corrupted = write_cifar(tmp_path, monkeypatch, reader)
    found = read_dataset(tmp_path)
    assert found.domains == ["clean", *(f"{name}_{n}" for name in ("fog", "shot_noise") for n in range(1, 6))]
    worst = [sample for sample in found.samples if sample.domain == "fog_5"]
    assert [sample.label for sample in worst] == ["ship", "cat", "cat", "ship"]
    np.testing.assert_array_equal([sample.source for sample in worst], CORRUPTED[16:])
    assert isinstance(worst[0].stack.images.base, np.memmap)
    assert read_dataset(corrupted) == found
    assert read_dataset(clean).domains == ["clean"]


def test_only_the_clean_training_images_train(tmp_path, monkeypatch):
    write_cifar(tmp_path, monkeypatch)
    split = split_data(tmp_path, load_recipe(), targets=["fog_5"])
    used = sorted(split.training + split.validation, key=lambda sample: sample.name)
    assert (split.sources, len(split.targets)) == (["clean"], 10)
    np.testing.assert_array_equal(list(find_again(map(stored_name, used))), BATCHES[:5].reshape(20, 32, 32, 3))
    assert "(10 domains, held out)" in split.table()
    with pytest.raises(DgdeployError, match="'fog_1' has only test images"):
        split_data(tmp_path, load_recipe(), sources=["fog_1"])


@pytest.mark.parametrize("name", ["data_batch_3", "test_batch", "batches.meta"])
def test_a_file_with_another_checksum_is_never_unpickled(tmp_path, monkeypatch, name):
    clean, _ = write_cifar(tmp_path, monkeypatch)
    (clean / name).write_bytes(pickle.dumps("something else"))
    with mock.patch("pickle.load", wraps=pickle.load) as load, pytest.raises(DgdeployError, match="not as it was pub"):
        read_dataset(tmp_path)
    assert str(clean / name) not in [call.args[0].name for call in load.call_args_list]


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("fog.npy", CORRUPTED[:7], r"has shape \(7, 32, 32, 3\)"),
        ("fog.npy", CORRUPTED.astype(object), "not as it was published"),
        ("labels.npy", np.arange(20), "does not number 2 classes"),
    ],
)
def test_other_arrays_are_refused(tmp_path, monkeypatch, name, array, message):
    np.save(write_cifar(tmp_path, monkeypatch)[1] / name, array)
    with pytest.raises(DgdeployError, match=message):
        read_dataset(tmp_path)


def test_the_corrupted_set_needs_its_own_clean_set(tmp_path):
    (tmp_path / "CIFAR-10-C").mkdir()
    with pytest.raises(DgdeployError, match="cifar-10-batches-py, which does, is missing"):
        read_dataset(tmp_path)
    (tmp_path / "cifar-100-python").mkdir()
    with pytest.raises(DgdeployError, match=r"several data sets \(CIFAR-10-C, cifar-100-python\)"):
        read_dataset(tmp_path)
