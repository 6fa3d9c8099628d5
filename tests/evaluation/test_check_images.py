import shutil

import numpy as np
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation import check_images
from dgdeploy.manifest import ClassifierInfo, Preprocessing
from tests.images import CLASSES

INFO = ClassifierInfo.model_construct(classes=CLASSES, source_domains=["day"], target_domains=["ink"])


@pytest.fixture
def arrays(tmp_path):
    for domain in ("day", "ink"):
        np.savez(tmp_path / domain, images=np.zeros((2, 4, 4), np.uint8), labels=["bars", "other"])
    return tmp_path


def test_parity_takes_every_domain_and_scores_known_classes(arrays):
    images = check_images.for_parity(arrays, None, CLASSES, None)
    assert [(image.domain, image.label) for image in images] == [
        ("day", "bars"),
        (None, None),
        ("ink", "bars"),
        (None, None),
    ]


def test_calibration_never_gets_a_target(arrays, tiny_data):
    assert [image.name for image in check_images.outside_targets(arrays, INFO)] == [
        f"{arrays / 'day.npz'}#{row}" for row in (0, 1)
    ]
    assert {image.domain for image in check_images.outside_targets(tiny_data, INFO)} == {"day", "dusk"}
    (arrays / "t.csv").write_text(f"path,label\n{tiny_data}/ink/bars/ink0.png,bars")
    for target in (arrays / "ink.npz", arrays / "t.csv", tiny_data / "ink"):
        with pytest.raises(DgdeployError, match="calibration must not see"):
            check_images.outside_targets(target, INFO)


def test_loose_images_are_taken_whatever_lies_beside_them(arrays):
    (arrays / "1.png").touch()
    assert [image.source for image in check_images.for_parity(arrays, None, CLASSES, None)] == [arrays / "1.png"]


def test_a_tables_paths_count_only_where_it_names_no_source(tmp_path):
    (image := tmp_path / "ink/bars/may/1.png").parent.mkdir(parents=True)
    image.touch()
    (tmp_path / "t.csv").write_text(f"path,label\n{image},bars")
    with pytest.raises(DgdeployError, match="calibration must not see"):
        check_images.outside_targets(tmp_path / "t.csv", INFO)
    np.savez(tmp_path / "ink/day", images=np.zeros((2, 4, 4), np.uint8), labels=["bars", "discs"])
    assert len(check_images.outside_targets(tmp_path / "ink/day.npz", INFO)) == 2


def test_labels_match_classes_as_numbers(tmp_path):
    np.savez(tmp_path / "day", images=np.zeros((2, 4, 4), np.uint8), labels=["1.0", "2.0"])
    assert [image.label for image in check_images.for_parity(tmp_path, None, ["1", "2"], None)] == ["1", "2"]


def test_an_empty_domain_folder_stops_whatever_would_have_read_it(tiny_data, tmp_path):
    shutil.copytree(tiny_data / "day", tmp_path / "day")
    (tmp_path / "ink").mkdir()
    assert len(check_images.outside_targets(tmp_path, INFO)) == 48
    with pytest.raises(DgdeployError, match="ink is empty"):
        check_images.for_parity(tmp_path, None, CLASSES, None)


SIZE = Preprocessing(height=4, width=4, mean=(0, 0, 0), std=(1, 1, 1))


def made_up(folder, readable, missing, *place):
    sources = [folder / "gone.png"] * missing + [np.zeros((4, 4, 3), np.uint8)] * readable
    return [check_images.CheckImage(source, f"{folder}/{at}.png", *place) for at, source in enumerate(sources)]


def test_a_class_is_not_lost_because_the_sample_met_its_one_bad_file(tmp_path):
    images = made_up(tmp_path / "a", 9, 1, "day", "bars") + made_up(tmp_path / "b", 10, 0, "day", "discs")
    sample = check_images.read_sample(images, 2, SIZE)
    assert (len(sample.images), list(sample.unreadable)) == (1, [images[0].name])


def test_without_labels_a_folder_is_lost_once_it_is_more_than_a_few_files(tmp_path):
    good = made_up(tmp_path / "a", 20, 0)
    assert len(check_images.read_sample(good + made_up(tmp_path / "b", 0, 3), 99, SIZE).unreadable) == 3
    with pytest.raises(DgdeployError, match=r"4 of the 4 images of .*/b' cannot be read"):
        check_images.read_sample(good + made_up(tmp_path / "b", 0, 4), 99, SIZE)
