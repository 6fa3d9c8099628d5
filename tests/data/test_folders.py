import unicodedata
from pathlib import Path

import pytest

from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.discovery import expand
from dgdeploy.data.folders import read_folders
from dgdeploy.data.samples import in_order
from dgdeploy.errors import DgdeployError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs(folders):
    return [(sample.domain, sample.label) for sample in folders.samples]


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        ({"domains": ["north"]}, [("north", "cat"), ("south", "dog")]),
        ({"classes": ["cat", "dog"]}, [("north", "cat"), ("south", "dog")]),
        ({"domains": ["dog"]}, [("cat", "north"), ("dog", "south")]),
        ({"layout": "class/domain"}, [("cat", "north"), ("dog", "south")]),
        ({"layout": "class"}, [("data", "north"), ("data", "south")]),
    ],
)
def test_a_hint_settles_the_layout(tmp_path, hint, expected):
    assert pairs(read_folders(touch(tmp_path / "data", "north/cat/1.jpg", "south/dog/1.jpg"), **hint)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["north/cat/1.jpg", "south/dog/1.jpg"], "classes are cat, dog; as class/domain they are north, south"),
        (["train/cat/1.jpg", "val/cat/1.jpg"], "splits, not domains"),
        (["cat/1.jpg", "Cat /1.jpg"], "differ only in case or spaces"),
        (["1.jpg"], "no class folders"),
    ],
)
def test_unclear_trees_are_refused(tmp_path, files, message):
    with pytest.raises(DgdeployError, match=message):
        read_folders(touch(tmp_path, *files))


@pytest.mark.parametrize("file", ["north/{}/cat/1.jpg", "{}/north/cat/1.jpg"])
def test_splits_never_become_the_classes(tmp_path, file):
    with pytest.raises(DgdeployError, match="look like splits"):
        read_folders(touch(tmp_path, file.format("train"), file.format("test")), domains=["north"])


def test_system_files_and_loops_are_passed_over(tmp_path):
    touch(tmp_path, "cat/1.JPG", "cat/deep/2.png", "cat/._1.jpg", "cat/Thumbs.db", "__MACOSX/cat/1.jpg", ".git/a/b.png")
    (tmp_path / "cat/up").symlink_to(tmp_path)
    (tmp_path / "cat/itself").symlink_to(tmp_path / "cat/itself")
    assert [sample.path.name for sample in read_folders(tmp_path, "class").samples] == ["1.JPG", "2.png"]


def test_both_unicode_forms_are_one_class(tmp_path):
    touch(tmp_path, "a/café/1.jpg", unicodedata.normalize("NFD", "b/café/1.jpg"))
    assert pairs(read_folders(tmp_path, "domain/class")) == [("a", "café"), ("b", "café")]


def test_numbers_sort_as_numbers():
    assert in_order(["10", "2", "1", "b", "A"]) == ["1", "2", "10", "A", "b"]


def test_a_glob_gives_each_image_once(tmp_path):
    touch(tmp_path, "a/1.png", "a/b/2.png", "c[1].png", "notes.txt")
    assert [path.name for path in expand(tmp_path / "**")] == ["1.png", "2.png", "c[1].png"]
    assert [path.name for path in expand(tmp_path / "*/*.png")] == ["1.png"]
    assert list(expand(tmp_path / "c[1].png")) == [tmp_path / "c[1].png"]


@pytest.mark.parametrize(
    ("domains", "classes", "others"),
    [
        (["art_painting", "cartoon", "photo", "sketch"], ["dog", "house"], []),
        (["Caltech101", "LabelMe", "SUN09", "VOC2007"], ["bird", "car"], []),
        (["Art", "Clipart", "Product", "Real World"], ["Alarm_Clock", "TV"], ["ImageInfo.csv", "imagelist.txt"]),
        (["location_38", "location_43", "location_100"], ["bobcat", "empty"], ["caltech_camera_traps.json"]),
        (["clipart", "painting", "real", "sketch"], ["t-shirt", "The_Eiffel_Tower", "train"], []),
    ],
)
def test_domainbed_folders(tmp_path, domains, classes, others):
    expected = [(domain, label) for domain in domains for label in classes]
    touch(tmp_path, *others, *(f"{domain}/{label}/1.jpg" for domain, label in expected))
    assert pairs(read_dataset(tmp_path, domains=domains[-1:])) == expected


def test_split_folders_inside_a_domain_never_become_the_classes(tmp_path):
    touch(tmp_path, *(f"CALTECH/{part}/0/1.jpg" for part in ("train", "crossval", "test", "full")))
    with pytest.raises(DgdeployError, match="look like splits"):
        read_dataset(tmp_path, domains=["CALTECH"])


def test_a_link_back_up_is_neither_a_domain_nor_a_class(tmp_path):
    touch(tmp_path, "north/cat/1.jpg", "south/dog/1.jpg")
    for link, target in {"again": ".", "north/up": "..", "south/here": ".", "south/dog/up": "../.."}.items():
        (tmp_path / link).symlink_to(target)
    found = read_folders(tmp_path, "domain/class")
    assert (pairs(found), found.empty) == ([("north", "cat"), ("south", "dog")], [])
    for pattern in ("**/*.jpg", "**", "**/*", "north/../**/1.jpg"):
        assert [path.parent.name for path in expand(tmp_path / pattern)] == ["cat", "dog"]


def test_linked_domains_classes_and_images_keep_the_names_of_their_links(tmp_path):
    touch(tmp_path, "store/a/cat/1.jpg", "store/b/2.jpg", "store/c", "data/south/bird/.keep")
    for link, target in {"north": "a", "south/dog": "b", "south/bird/3.jpg": "c"}.items():
        (tmp_path / "data" / link).symlink_to(tmp_path / "store" / target)
    assert pairs(read_folders(tmp_path / "data", "domain/class")) == [
        ("north", "cat"),
        ("south", "bird"),
        ("south", "dog"),
    ]


def test_the_folder_above_includes_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "cat/1.jpg", "dog/2.jpg") / "cat")
    assert [path.name for path in expand("..")] == ["1.jpg", "2.jpg"]
    assert [sample.label for sample in read_folders(Path("..")).samples] == ["cat", "dog"]
    assert [str(path) for path in expand("**/*.jpg")] == ["1.jpg"]


def test_one_class_spelled_in_two_ways_across_domains_is_refused(tmp_path):
    with pytest.raises(DgdeployError, match="'Dog' and 'dog' differ only in case"):
        read_dataset(touch(tmp_path, "north/Dog/1.jpg", "south/dog/1.jpg"), domains=["south"])
