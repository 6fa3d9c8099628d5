import io
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data.datasets import npz, read_dataset
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation import check_images
from dgdeploy.training import load_recipe
from dgdeploy.training.images.split import split_data
from tests.images import CLASSES, draw, write_tree

GREY = np.random.default_rng(0).integers(256, size=(12, 5, 6), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
LABELS = np.arange(12) % 2


@pytest.fixture
def arrays(tmp_path):
    np.savez(tmp_path / "grey.npz", images=GREY, labels=LABELS)
    np.savez_compressed(tmp_path / "colour.npz", images=COLOUR, labels=LABELS[:, None].astype(float))
    return tmp_path


def test_each_file_is_a_domain(arrays):
    found = read_dataset(arrays)
    assert found.domains == ["colour", "grey"]
    assert [sample.label for sample in found.samples] == ["0", "1"] * 12
    assert found.samples[15].name == f"{arrays / 'grey.npz'}#3"
    np.testing.assert_array_equal(found.samples[15].source, GREY[3])
    assert read_dataset(arrays / "grey.npz").samples == found.samples[12:]


@pytest.mark.parametrize("labels", [LABELS == 1, np.array([b"0 ", b"1"] * 6), LABELS * 1.0])
def test_labels_of_any_type_name_the_same_classes(arrays, labels):
    np.savez(arrays / "other.npz", images=GREY, labels=labels)
    assert [sample.label for sample in read_dataset(arrays).samples[-2:]] == ["0", "1"]


def test_splits_are_domains_only_if_one_is_named(tmp_path):
    for name in ("train", "test"):
        np.savez(tmp_path / name, images=GREY, labels=LABELS)
    with pytest.raises(DgdeployError, match="look like splits"):
        split_data(tmp_path, load_recipe())
    assert split_data(tmp_path, load_recipe(), sources=["train"]).targets == ["test"]


def test_a_stray_archive_does_not_hide_a_tree_of_images(arrays):
    write_tree(arrays, count=1)
    assert read_dataset(arrays, domains=["ink"]).domains == ["day", "dusk", "ink"]


def test_a_target_is_not_unpacked_for_training(arrays):
    with mock.patch.object(npz, "_array", wraps=npz._array) as unpack:
        split_data(arrays, load_recipe(), sources=["grey"]).run_images()
    assert [call.args[0].name for call in unpack.call_args_list if "images" in call.args] == ["grey.npz"]


def test_other_pixels_of_the_same_size_change_the_digest(arrays):
    before = split_data(arrays, load_recipe(), sources=["grey"]).digest()
    np.savez(arrays / "grey.npz", images=255 - GREY, labels=LABELS)
    assert split_data(arrays, load_recipe(), sources=["grey"]).digest() != before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": GREY, "y": LABELS}, "holds x, y, not images and labels"),
        ({"images": GREY / 255, "labels": LABELS}, "are float64"),
        ({"images": COLOUR.transpose(0, 3, 1, 2), "labels": LABELS}, r"shape \(12, 3, 8, 8\)"),
        ({"images": GREY, "labels": np.eye(2)[LABELS]}, r"labels of shape \(12, 2\)"),
        ({"images": GREY, "labels": LABELS / 2}, "neither whole numbers nor strings"),
        ({"images": GREY, "labels": ["dog", "Dog"] * 6}, "differ only in case"),
        ({"images": GREY, "labels": ["dog", ""] * 6}, "have no name"),
        ({"images": GREY, "labels": [b"\xe9", b"\xe8"] * 6}, "not UTF-8"),
        ({"images": GREY, "labels": LABELS.astype(object)}, "allow_pickle=False"),
        ({"images": GREY.astype(object), "labels": LABELS}, "are object"),
    ],
)
def test_other_contents_are_refused(tmp_path, content, message):
    np.savez(tmp_path / "a.npz", **content)
    with pytest.raises(DgdeployError, match=message):
        read_dataset(tmp_path)


@given(save=st.sampled_from([np.savez, np.savez_compressed]), place=st.floats(0, 0.999), byte=st.integers(0, 255))
def test_a_damaged_file_is_refused_or_gives_the_same_images(tmp_path_factory, save, place, byte):
    stored = io.BytesIO()
    save(stored, images=GREY[:2], labels=LABELS[:2])
    content = bytearray(stored.getvalue())
    content[int(place * len(content))] = byte
    file = tmp_path_factory.getbasetemp() / "damaged.npz"
    file.write_bytes(content)
    try:
        found = [(sample.label, sample.source.tolist()) for sample in read_dataset(file).samples]
    except DgdeployError as error:
        assert str(file) in error.cause
    else:
        assert found == [("0", GREY[0].tolist()), ("1", GREY[1].tolist())]


def test_a_run_on_arrays_is_scored_and_finds_its_images_again(cli, tiny_recipe, tmp_path):
    random, labels, run = np.random.default_rng(0), CLASSES * 5, tmp_path / "run"
    for domain in ("day", "ink"):
        np.savez(tmp_path / domain, images=[np.asarray(draw(x, domain, random)) for x in labels], labels=labels)
    assert cli("train", tmp_path, "--source", "day", "--recipe", tiny_recipe, "--steps", 2, "--out", run).status == 0
    assert json.loads(cli("eval", run, tmp_path, "--json").stdout)["domains"]["ink"]["count"] == 15
    training, validation = check_images.of_run(run)
    assert (len(training), len(validation), validation[0].generated) == (12, 3, False)
    row = int(validation[0].name.rpartition("#")[2])
    np.testing.assert_array_equal(validation[0].source, np.load(tmp_path / "day.npz")["images"][row])
    (tmp_path / "day.npz").write_bytes(b"")
    assert check_images.of_run(run) == ([], [])
