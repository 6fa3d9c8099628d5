import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dgdeploy.data.copies import copies_among
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.images.image_store import training_order
from dgdeploy.training.images.split import split_data
from dgdeploy.training.images.validation_split import set_aside


def domains(samples):
    return {sample.domain for sample in samples}


def test_the_random_split_is_seeded_and_has_no_overlap(tiny_data):
    first, again, other = (split_data(tiny_data, load_recipe(seed=seed), targets=["ink"]) for seed in (0, 0, 1))
    assert first == again != other
    assert (len(first.training), len(first.validation)) == (78, 18)
    assert not set(first.training) & set(first.validation)
    assert domains(first.training) == domains(first.validation) == {"day", "dusk"}


def test_naming_sources_holds_out_the_rest(tiny_data):
    split = split_data(tiny_data, load_recipe(), sources=["day"], val_domain="dusk")
    assert (split.sources, domains(split.validation), split.targets) == (["day"], {"dusk"}, ["ink"])


def test_a_validation_folder_inside_the_data_is_not_trained_on(tiny_data):
    split = split_data(tiny_data, load_recipe(), targets=["ink"], val=tiny_data / "dusk")
    assert (split.sources, domains(split.validation)) == (["day"], {"dusk"})


def test_copies_in_the_validation_folder_are_not_trained_on(tiny_data, tmp_path):
    copies = shutil.copytree(tiny_data / "dusk", tmp_path / "copies")
    assert split_data(tiny_data, load_recipe(), targets=["ink"], val=copies).sources == ["day"]


def test_a_target_never_validates(tiny_data, tmp_path):
    (tmp_path / "link").symlink_to(tiny_data / "ink")
    with pytest.raises(DgdeployError, match="is a target domain"):
        split_data(tiny_data, load_recipe(), targets=["ink"], val=tmp_path / "link")
    with pytest.raises(DgdeployError, match="is a target domain"):
        split_data(tiny_data, load_recipe(), targets=["ink"], val=tiny_data / "ink")
    with pytest.raises(DgdeployError, match="two roles"):
        split_data(tiny_data, load_recipe(), targets=["ink"], val_domain="ink")


def test_each_image_is_used_once_per_epoch_unless_classes_are_balanced():
    labels = np.array([0] * 90 + [1] * 10)
    plain, balanced = (
        np.concatenate(list(training_order(labels, load_recipe(steps=50, batch_size=40, balance_classes=on), 0)))
        for on in (False, True)
    )
    assert (np.bincount(plain) == 20).all()
    assert labels[balanced].mean() == pytest.approx(0.5, abs=0.04)


def test_the_split_of_plain_folders_stays_what_stored_runs_used(tmp_path):
    for index in range(40):
        file = tmp_path / "ab"[index % 2] / "xyz"[index % 3] / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(index))
    split = split_data(tmp_path, load_recipe(seed=3, val_fraction=0.2), layout="domain/class")
    assert split.digest() == "fecae5e78c009ca4870ac7f828a81afe3c24e76d6e3e7e23ebf74b63e53856ea"


def test_a_copy_in_a_target_changes_nothing(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    before = split_data(data, load_recipe(), targets=["ink"])
    shutil.copy(data / "day/bars/day3.png", data / "ink/discs/renamed.png")
    assert split_data(data, load_recipe(), targets=["ink"]).digest() == before.digest()


def contents(samples):
    return {sample.source.tobytes() if sample.stack else sample.path.read_bytes() for sample in samples}


@pytest.mark.parametrize("twin", ["{domain}/{label}", "{domain} again/{label}"])
def test_copies_stay_on_one_side(tiny_data, tmp_path, twin):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for file in list(data.glob("d*/*/*")):
        folder = data / twin.format(domain=file.parts[-3], label=file.parts[-2])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"copy of {file.name}")
    split = split_data(data, load_recipe(), targets=["ink"])
    assert (len(split.training), len(split.validation)) == (156, 36)
    assert not contents(split.training) & contents(split.validation)


def test_the_same_pixels_stay_on_one_side(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data / "day", tmp_path / "day")
    for file in list(data.glob("*/*")):
        Image.open(file).save(file.with_suffix(".bmp"))
    split = split_data(data, load_recipe())
    training, validation = ({s.path.with_suffix("") for s in part} for part in (split.training, split.validation))
    assert len(validation) == 9 and not training & validation


def test_a_folder_of_other_files_is_named_and_cannot_be_a_target(tiny_data, tmp_path, caplog):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "night").mkdir()
    (data / "night/NOT_MOUNTED.txt").touch()
    assert split_data(data, load_recipe(), targets=["ink"]).sources == ["day", "dusk"]
    assert "night" in caplog.text
    with pytest.raises(DgdeployError, match="night gives no labelled images"):
        split_data(data, load_recipe(), targets=["night"])
    (data / "night/bars.zip").touch()
    with pytest.raises(DgdeployError, match="night gives no labelled images"):
        split_data(tiny_data, load_recipe(), sources=["day"], val=data)


def test_copies_in_an_array_stay_on_one_side(tmp_path):
    images = np.arange(20 * 4, dtype=np.uint8).reshape(20, 2, 2)
    np.savez(tmp_path / "a", images=np.tile(images, (2, 1, 1)), labels=[0, 1] * 20)
    split = split_data(tmp_path, load_recipe())
    assert len(split.validation) == 8 and not contents(split.training) & contents(split.validation)


def test_copies_of_a_source_do_not_validate_in_a_named_domain(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    shutil.copytree(data / "day", data / "twin")
    with pytest.raises(DgdeployError, match="Every validation image is a copy"):
        split_data(data, load_recipe(), sources=["day"], val_domain="twin")
    shutil.copytree(data / "dusk", data / "twin", dirs_exist_ok=True)
    split = split_data(data, load_recipe(), sources=["day"], val_domain="twin")
    assert contents(split.validation) == {file.read_bytes() for file in data.glob("dusk/*/*")}


def test_copies_in_different_groups_do_not_validate(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data / "day", tmp_path / "day")
    for file in list(data.glob("*/day?.png")):
        shutil.copy(file, file.with_stem(f"again{file.stem}"))
    rows = [f"{file},{file.parent.name},{file.stem}" for file in sorted(data.glob("*/*"))]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    split = split_data(tmp_path / "labels.csv", load_recipe(val_fraction=0.5))
    assert not contents(split.training) & contents(split.validation)


@given(st.lists(st.tuples(*map(st.sampled_from, ("ab", "xyz", "0123456789"))), min_size=1), st.integers(0, 9))
def test_no_digest_is_on_both_sides_and_none_that_was_learned_validates(rows, seed):
    samples = [replace(sample, group="", digest=sample.group) for sample in grouped(rows)]
    training, validation = set_aside(samples, 0.4, seed, learned={"0", "1"})
    assert Counter(training + validation) == Counter(samples)
    assert not {sample.digest for sample in validation} & {"0", "1", *(sample.digest for sample in training)}


@pytest.mark.parametrize("loose", [[], ["1.png"], ["bars.ZIP", "README"], ["all.tar.gz"]])
def test_a_domain_folder_without_classes_is_not_passed_over(tiny_data, tmp_path, loose):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "night").mkdir()
    for name in loose:
        shutil.copy(data / "day/bars/day0.png", data / "night" / name)
    with pytest.raises(DgdeployError, match="night gives no labelled images"):
        split_data(data, load_recipe(), targets=["ink"])
    assert split_data(data, load_recipe(), sources=["day"]).sources == ["day"]


@pytest.mark.parametrize("folder", ["day/bars", "ink"])
def test_a_name_that_is_not_utf8_is_refused(tiny_data, tmp_path, folder):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / folder).rename((data / folder).with_name("caf\udce9"))
    with pytest.raises(DgdeployError, match=r"caf.udce9' is not UTF-8"):
        split_data(data, load_recipe(), sources=["day"])


def grouped(rows):
    return [
        Sample(Path(f"{index}.png"), domain, label, group=group) for index, (domain, label, group) in enumerate(rows)
    ]


@given(st.lists(st.tuples(*map(st.sampled_from, ("ab", "xyz", ["", *"123456"]))), min_size=1), st.integers(0, 9))
def test_groups_stay_whole_and_every_class_and_domain_still_trains(rows, seed):
    samples = grouped(rows)
    training, validation = set_aside(samples, 0.2, seed)
    assert Counter(training + validation) == Counter(samples)
    assert {sample.group for sample in training} & {sample.group for sample in validation} <= {""}
    assert {sample.label for sample in training} == {sample.label for sample in samples}
    assert domains(training) == domains(samples)


@pytest.mark.parametrize(("groups", "share"), [(20, 0.2), (2, 0.5)])
def test_groups_come_near_the_share_of_each_class(groups, share):
    samples = grouped([("a", label, f"{label}{index % groups}") for label in "xy" for index in range(100)])
    first, other = (set_aside(samples, 0.2, seed)[1] for seed in (0, 1))
    assert Counter(sample.label for sample in first) == {"x": 100 * share, "y": 100 * share}
    assert first != other or groups == 2


def test_the_groups_of_a_table_reach_the_split(tiny_data, tmp_path):
    rows = [f"{file},{file.parent.name},{file.stem}\n" for file in sorted(tiny_data.glob("day/*/*"))]
    (tmp_path / "labels.csv").write_text("path,label,group\n" + "".join(rows))
    split = split_data(tmp_path / "labels.csv", load_recipe(val_fraction=0.25))
    assert sorted(Counter(sample.group for sample in split.validation).values()) == [3] * 4
    (tmp_path / "val.csv").write_text("path,label,group\n" + rows[0])
    with pytest.raises(DgdeployError, match="day0 is both in the sources and in the validation images"):
        split_data(tmp_path / "labels.csv", load_recipe(), val=tmp_path / "val.csv")


def test_a_group_in_a_source_and_a_target_needs_a_setting(tiny_data, tmp_path):
    rows = [f"{f},{f.parent.name},{f.parts[-3]},{'p7' * f.stem.endswith('7')}" for f in tiny_data.glob("*/*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    with pytest.raises(DgdeployError, match="p7 is both in the sources and in a held-out domain"):
        split_data(tmp_path / "labels.csv", load_recipe(), targets=["ink"])
    assert split_data(tmp_path / "labels.csv", load_recipe(allow_shared_groups=True), targets=["ink"]).held_out


def test_a_target_file_that_may_not_be_read_stops_nothing(tiny_data, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", mock.Mock(side_effect=PermissionError))
    samples = [Sample(next(tiny_data.glob("ink/*/*")), "ink", "bars")]
    assert not list(copies_among(samples, samples))
