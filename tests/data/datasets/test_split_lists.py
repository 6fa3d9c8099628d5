import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.split_lists import read_entries
from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.images.split import split_data
from tests.images import CLASSES, write_tree

PACS_PARTS = {"train_kfold": range(3), "crossval_kfold": [3], "test_kfold": range(4)}
DOMAIN_NET_PARTS = {"train": range(3), "test": [3]}


def write_lists(folder, parts=PACS_PARTS, domains=("day", "ink")):
    folder.mkdir(exist_ok=True)
    for domain in domains:
        for part, indices in parts.items():
            lines = [f"{domain}/{c}/{domain}{i}.png {n}\n" for n, c in enumerate(CLASSES, 1) for i in indices]
            (folder / f"{domain}_{part}.txt").write_text("".join(lines))
    return folder


@pytest.fixture
def images(tmp_path):
    return write_tree(tmp_path / "images", ("day", "ink"), count=4)


def stems(samples):
    return Counter(sample.path.stem for sample in samples)


@pytest.mark.parametrize("place", ["images", "images/lists", "lists"])
def test_the_lists_choose_the_three_parts(images, place):
    split = split_data(write_lists(images.parent / place), load_recipe(), targets=["ink"])
    assert (stems(split.training), stems(split.validation)) == ({"day0": 3, "day1": 3, "day2": 3}, {"day3": 3})
    assert (len(split.held_out), split.classes) == (12, CLASSES)


def test_without_a_validation_list_the_training_list_is_split(images, caplog):
    (images / "day/bars/day0.png").unlink()
    split = split_data(write_lists(images, DOMAIN_NET_PARTS), load_recipe(), targets=["ink"])
    assert stems(split.training + split.validation) == {"day0": 2, "day1": 3, "day2": 3}
    assert (len(split.validation), stems(split.held_out)) == (3, {"ink3": 3})
    assert "1 listed image(s) that do not exist" in caplog.text


def test_an_image_in_two_lists_validates_and_is_scored_once(images):
    found = read_dataset(write_lists(images, {"train": range(4), "val": [3]}))
    assert (len(found.trainable), len(found.validation), len(found.samples)) == (18, 6, 24)


def test_a_layout_or_a_stray_list_leaves_the_folders_in_charge(images):
    (images / "notes_test.txt").write_text("not a list")
    assert read_dataset(images, domains=["ink"]).training is None
    assert len(read_dataset(write_lists(images, DOMAIN_NET_PARTS), "domain/class").samples) == 24


def test_a_domain_without_lists_is_not_passed_over(images):
    dataset = read_dataset(write_lists(images, domains=["day"]))
    assert dataset.domains == ["day"]
    with pytest.raises(DgdeployError, match="ink gives no labelled images"):
        dataset.require_every_domain()


def test_a_listed_class_that_is_gone_is_refused(images):
    data = write_lists(images)
    for folder in images.glob("*/bars"):
        shutil.rmtree(folder)
    with pytest.raises(DgdeployError, match="images of the class 'bars'"):
        read_dataset(data)


def test_the_images_must_be_in_one_place(images, tmp_path, monkeypatch):
    monkeypatch.chdir(write_lists(tmp_path / "lists"))
    here = Path()
    assert read_dataset(here).samples[0].path == images / "day/bars/day0.png"
    shutil.copytree(images, tmp_path / "resized")
    with pytest.raises(DgdeployError, match=r"could be those in any of .*images, .*resized"):
        read_dataset(here)
    with pytest.raises(DgdeployError, match="its parent or a folder beside it"):
        read_dataset(write_lists(images / "day/bars/far"))


def test_images_in_one_folder_are_named_by_number(images):
    (images / "day_train.txt").write_text("day/bars/day0.png 0\nday/bars/day1.png 1")
    assert [sample.label for sample in read_dataset(images).samples] == ["0", "1"]


def labels_of(folder, **lists):
    for domain, text in lists.items():
        for path in text.split()[::2]:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).touch()
        (folder / f"{domain}_train.txt").write_text(text)
    return " ".join(sample.label for sample in read_dataset(folder).samples)


CAT_AND_DOG = "a/cat/1.png 1\na/dog/1.png 2"


@pytest.mark.parametrize(
    ("other", "labels"),
    [
        ("b/dog/1.png 0\nb/cat/1.png 1", "dog cat"),
        ("b/dog/1.png 0", "dog"),
        ("b/1.png 2\nb/2.png 1", "dog cat"),
        ("b/1.png 2", "dog"),
        ("b/cat/film1/1.png 1\nb/dog/film2/1.png 2", "cat dog"),
        ("b/cat/left/1.png 1\nb/cat/2.png 1\nb/dog/left/1.png 2", "cat cat dog"),
        ("b/may/cat/1.png 1\nb/june/cat/1.png 1\nb/june/dog/1.png 2", "cat cat dog"),
    ],
)
def test_a_class_has_one_name_however_another_domain_keeps_it(tmp_path, other, labels):
    assert labels_of(tmp_path, a=CAT_AND_DOG, b=other) == f"cat dog {labels}"


def test_numbers_that_the_lists_do_not_agree_on_are_refused(tmp_path):
    with pytest.raises(DgdeployError, match="its number 0 for none"):
        labels_of(tmp_path, a=CAT_AND_DOG, b="b/1.png 0\nb/2.png 1")
    with pytest.raises(DgdeployError, match="its number 1 for cat, dog"):
        labels_of(tmp_path, b="b/1.png 1\nb/2.png 2", c="c/dog/1.png 1\nc/cat/1.png 2")


def test_a_part_with_two_lists_is_refused(images):
    write_lists(images, {"val": [2], "crossval_kfold": [3]})
    with pytest.raises(DgdeployError, match=r"are val lists of day.*To read the folders instead"):
        read_dataset(images)


def test_a_targets_training_list_never_validates(images, tmp_path):
    write_lists(images, DOMAIN_NET_PARTS)
    with pytest.raises(DgdeployError, match="is a target domain"):
        split_data(images, load_recipe(), targets=["ink"], val=shutil.copytree(images / "ink", tmp_path / "copy"))


@pytest.mark.parametrize(
    "text",
    [
        "Real World/a 1.jpg 1\nb/2.png 2",
        "\ufeffImage list 2017\r\n\r\npath label\r\nReal World/a 1.jpg\t1\r\n\r\nb/2.png  02 \r\n",
        'path;label;\r"Real World/a 1.jpg";"1";\r;;\rb/2.png,2',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_way_of_saving_gives_the_same_entries(tmp_path, text, encoding):
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert read_entries(tmp_path / "list.txt") == [("Real World/a 1.jpg", "1"), ("b/2.png", "2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("day/bars/day0.png\nday/bars/day1.png 1", "Line 1 of"),
        ("day/bars/day0.png 1\nthe end", "Line 2 of"),
        ("day\\bars\\day0.png 1\nday/bars/day0.png 2", "the labels '1' and '2'"),
        ("day/bars/day0.png 1\nday/discs/day0.png 2\nday/bars/day1.png 2", "'bars' has the number 1 and .* has 2"),
        ("day/bars/day0.png 1\nday/discs/day0.png 1", "'bars' has the number 1 and the folder 'discs' has 1"),
    ],
)
def test_a_faulty_list_is_refused(images, text, message):
    (images / "day_train.txt").write_text(text)
    with pytest.raises(DgdeployError, match=message):
        read_dataset(images)


@given(st.lists(st.sampled_from(["a.png", "b/", " ", "1", "²", ";", '"', "\n", "\r", "\0", "9" * 5000])))
def test_any_text_is_refused_or_gives_numbered_paths(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    file.write_text("a.png 1\n" + "".join(pieces), encoding="utf-8")
    try:
        entries = read_entries(file)
    except DgdeployError as error:
        assert str(file) in error.cause
    else:
        assert all(path.endswith(".png") and number.isdecimal() for path, number in entries)


def test_the_official_pacs_split(pacs):
    if not (lists := pacs.with_name("pacs_splits")).is_dir():
        pytest.skip("needs pacs_splits/ beside pacs/")
    split = split_data(lists, load_recipe(), sources=["photo"])
    assert (len(split.training), len(split.validation), len(split.held_out)) == (1499, 171, 8321)
    assert split.classes == ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
