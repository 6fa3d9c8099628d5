import shutil

import pytest

from dgdeploy.data.labels import class_names
from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.images.split import split_data


def write_data(root, labels, form):
    """Two files for each label, as a tree or as a table. `labels` has a string of them for each domain."""
    rows = ["path,label,domain"]
    for domain, names in zip("ab", labels, strict=False):
        for number, name in enumerate(names.split() * 2):
            file = root / domain / (name if form == "tree" else "images") / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(str(file))
            rows.append(f"{file},{name},{domain}")
    if form == "tree":
        return root
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


@pytest.mark.parametrize("form", ["tree", "table"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (("0 1 2", "1 2 3"), "from 0 in a and from 1 in b"),
        (("1 3 other", "0.0 1.0 2.0 other"), "from 0 in b and from 1 in a"),
        (("class0 class1 class2", "class1 class2 class3"), "from 0 in a and from 1 in b"),
        (("-1 1", "0 1"), "from -1 in a and from 0 in b"),
        (("1 2", "-1 1"), "from -1 in b and from 1 in a"),
        (("0 1 None",), "'None' for a label"),
        (("0 1 -", "0 1"), "'-' for a label"),
        (("cat dog ?",), "'[?]' for a label"),
        (("0 1 \\N",), "N' for a label"),
        (("cat dog", "0 1"), "No class of the domain 'a'"),
        (("cat dog NaN",), "'NaN' for a label"),
        (("cat dog", "cat dog NA"), "'NA' for a label"),
    ],
)
def test_labels_that_would_mislead_need_an_option(tmp_path, form, labels, cause):
    data = write_data(tmp_path, labels, form)
    with pytest.raises(DgdeployError, match=f"{cause}.*--trust-labels"):
        split_data(data, load_recipe(), layout="domain/class")
    assert split_data(data, load_recipe(trust_labels=True), layout="domain/class").classes


def test_a_table_may_spell_a_missing_label_with_a_slash(tmp_path):
    with pytest.raises(DgdeployError, match="'n/a' for a label"):
        split_data(write_data(tmp_path, ["cat dog n/a"], "table"), load_recipe())


@pytest.mark.parametrize("form", ["tree", "table"])
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("0 0.0 1", "0.00 1.0"), "0 1"),
        (("00 01 10", "0 1 10"), "0 1 10"),
        (("0.0 1.0",), "0.0 1.0"),
        (("01 1 1.0 1.1 1.10",), "01 1 1.1 1.10"),
        (("0 1 2", "1 2"), "0 1 2"),
        (("0 1 2", "0 1"), "0 1 2"),
        (("none Na", "none"), "Na none"),
        (("None dent",), "dent None"),
        (("0 1 + -",), "0 1 + -"),
        (("-1 0 1", "0 1"), "0 1 -1"),
        (("a0 a1 b1", "a1 b1 b2"), "a0 a1 b1 b2"),
    ],
)
def test_each_number_is_one_class_and_ordinary_labels_pass(tmp_path, form, labels, classes):
    split = split_data(write_data(tmp_path, labels, form), load_recipe(), layout="domain/class")
    assert set(split.classes) == set(classes.split())


def test_a_validation_folder_may_spell_numbers_otherwise(tmp_path):
    data = write_data(tmp_path / "data", ["0 1", "0.0 1.0"], "tree")
    split = split_data(data, load_recipe(), sources=["a"], val=(data / "b").rename(tmp_path / "val"))
    assert {sample.label for sample in split.validation} == {"0", "1"}


def test_a_label_finds_the_class_of_its_number():
    assert class_names(["1.0", "2", "3", "x"], ["01", "1", "2.0"]) == {"1.0": "1", "2": "2.0"}


@pytest.mark.parametrize("sources", [["day", "dusk"], ["day", "dusk", "ink"]])
def test_a_domain_with_a_level_too_many_is_the_one_named(tiny_data, tmp_path, sources):
    shutil.copytree(tiny_data, tmp_path, ignore=shutil.ignore_patterns("dusk"), dirs_exist_ok=True)
    shutil.copytree(tiny_data / "dusk", tmp_path / "dusk/images")
    with pytest.raises(DgdeployError, match="'dusk' has its class folders inside 'images'"):
        split_data(tmp_path, load_recipe(), sources=sources)
