import re
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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


def test_a_copy_in_a_target_is_reported_and_changes_nothing(tiny_data, tmp_path, caplog):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    before = split_data(data, load_recipe(), targets=["ink"])
    assert "Leak" not in caplog.text
    shutil.copy(data / "day/bars/day3.png", data / "ink/discs/renamed.png")
    assert split_data(data, load_recipe(), targets=["ink"]).digest() == before.digest()
    assert re.search(r"Leak: 1 source image.*day3.png = .*renamed.png", caplog.text)


def test_a_copy_between_arrays_is_reported(tmp_path, caplog):
    images = np.arange(11 * 4, dtype=np.uint8).reshape(11, 2, 2)
    np.savez(tmp_path / "a", images=images[:6], labels=[0, 1] * 3)
    np.savez(tmp_path / "b", images=images[5:], labels=[0, 1] * 3)
    split_data(tmp_path, load_recipe(), targets=["b"])
    assert re.search(r"Leak: 1 source image.*a.npz#5 = .*b.npz#0", caplog.text)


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


def test_the_groups_of_a_table_reach_the_split(tiny_data, tmp_path, caplog):
    rows = [f"{file},{file.parent.name},{file.stem}\n" for file in sorted(tiny_data.glob("day/*/*"))]
    (tmp_path / "labels.csv").write_text("path,label,group\n" + "".join(rows))
    split = split_data(tmp_path / "labels.csv", load_recipe(val_fraction=0.25))
    assert sorted(Counter(sample.group for sample in split.validation).values()) == [3] * 4
    assert "Leak" not in caplog.text
    (tmp_path / "val.csv").write_text("path,label,group\n" + rows[0])
    split_data(tmp_path / "labels.csv", load_recipe(), val=tmp_path / "val.csv")
    assert "share groups with training: day0" in caplog.text


def test_a_group_in_a_source_and_a_target_is_reported(tiny_data, tmp_path, caplog):
    rows = [f"{f},{f.parent.name},{f.parts[-3]},{'p7' * f.stem.endswith('7')}" for f in tiny_data.glob("*/*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    split_data(tmp_path / "labels.csv", load_recipe(), targets=["ink"])
    assert "shares groups with the sources: p7" in caplog.text


def test_a_target_file_that_may_not_be_read_stops_nothing(tiny_data, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", mock.Mock(side_effect=PermissionError))
    samples = [Sample(next(tiny_data.glob("ink/*/*")), "ink", "bars")]
    assert not list(copies_among(samples, samples))
