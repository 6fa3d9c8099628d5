import json
import shutil

import pytest


@pytest.fixture
def data(tiny_data, tmp_path):
    """The source domains, and a new one that lacks a class and has 4 of its 20 images mislabelled."""
    for domain in ("day", "dusk"):
        shutil.copytree(tiny_data / domain, tmp_path / domain)
    shutil.copytree(tiny_data / "day/stripes", tmp_path / "new/stripes")
    shutil.copytree(
        tiny_data / "day/bars", tmp_path / "new/discs", ignore=shutil.ignore_patterns("day[4-9]*", "day1?.*")
    )
    return tmp_path


@pytest.mark.parametrize("model", ["tiny_run", "tiny_onnx"])
def test_the_headline_covers_unseen_domains_and_classes_match_by_name(cli, data, model, request):
    status, stdout, _ = cli("eval", request.getfixturevalue(model), data, "--json", "--device", "cpu")
    result = json.loads(stdout)
    assert (status, result["accuracy"]) == (0, 0.8)
    assert result["domains"]["new"].items() >= {"accuracy": 0.8, "count": 20, "seen": False}.items()
    assert result["domains"]["day"].items() >= {"accuracy": 1, "count": 48, "seen": True}.items()


def test_one_domain_by_name_or_by_folder(cli, tiny_onnx, data):
    by_name, by_folder = cli("eval", tiny_onnx, data, "--domain", "day"), cli("eval", tiny_onnx, data / "day")
    assert by_name.stdout == by_folder.stdout
    assert "domains that were trained on: 100.0%" in by_name.stdout


def test_folders_inside_a_source_domain_are_not_called_unseen(cli, tiny_onnx, tiny_data, tmp_path):
    shutil.copytree(tiny_data / "day", tmp_path / "day/monday")
    assert json.loads(cli("eval", tiny_onnx, tmp_path / "day", "--json").stdout)["domains"]["monday"]["seen"]


def test_unknown_classes_and_bad_files_are_reported(cli, tiny_onnx, data):
    shutil.copytree(data / "day/bars", data / "new/rings")
    (data / "new/stripes/cut.png").touch()
    status, stdout, _ = cli("eval", tiny_onnx, data, "--json")
    result = json.loads(stdout)
    assert (status, result["accuracy"], result["unknown_classes"]) == (1, 0.8, {"rings": 16})
    assert list(result["unreadable"]) == [str(data / "new/stripes/cut.png")]
