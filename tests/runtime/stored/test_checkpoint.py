import shutil
from contextlib import suppress
from itertools import product
from pathlib import Path
from unittest import mock

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.stored.checkpoint import NEXT_MANIFEST, write_checkpoint
from dgdeploy.training.storage.run_folder import RunFolder

OLD_RUN = Path(__file__).parents[2] / "fixtures/format-1/run"
RENAMES = 3  # in one write


def save(run, number, renames=2 * RENAMES):
    """Write checkpoint `number`, which is also its temperature, and stop as if killed after so many renames."""
    manifest = open_artifact(OLD_RUN).manifest
    info = manifest.classifier.model_copy(update={"temperature": number})
    allowed, replace = list(range(renames)), Path.replace

    def counted(*paths):
        allowed.pop()
        return replace(*paths)

    with mock.patch.object(Path, "replace", counted), suppress(IndexError):
        write_checkpoint(run, b"%d" % number, manifest.model_copy(update={"classifier": info}))


def pair(run):
    artifact = open_artifact(run)
    return artifact.classifier.temperature, artifact.weights


@pytest.mark.parametrize("old", [False, True], ids=["format 2", "format 1"])
@pytest.mark.parametrize(("first", "second"), list(product(range(RENAMES + 1), repeat=2)))
def test_writes_that_stop_anywhere_leave_a_matching_pair(tmp_path, old, first, second):
    run = shutil.copytree(OLD_RUN, tmp_path / "run")
    if not old:
        save(run, 1)
    whole = [pair(run), (2, b"2"), (3, b"3")]
    save(run, 2, first)
    assert pair(run) == whole[first >= 2]
    save(run, 3, second)
    left = pair(run)
    assert left in whole[first >= 2 :]
    with RunFolder(run).locked():
        assert (pair(run), (run / NEXT_MANIFEST).exists()) == (left, False)


def test_a_first_checkpoint_opens_once_its_weights_are_there(tmp_path):
    save(tmp_path, 1, renames=2)
    assert pair(tmp_path) == (1, b"1")


def test_a_reader_outlasts_a_save_that_overtakes_it(tmp_path):
    save(tmp_path, 1)
    read, saves = Path.read_bytes, [2]

    def overtaken(path):
        content = read(path)
        if path == tmp_path / "model.safetensors" and saves:
            save(tmp_path, saves.pop())
        return content

    with mock.patch.object(Path, "read_bytes", overtaken):
        assert [pair(tmp_path), pair(tmp_path)] == [(1, b"1"), (2, b"2")]


@pytest.mark.parametrize("fault", ["one bit", "another run's", "missing"])
def test_wrong_weights_are_refused_by_name(tiny_run, tmp_path, fault):
    weights = shutil.copytree(tiny_run, tmp_path / "run") / "model.safetensors"
    content = bytearray(weights.read_bytes())
    content[-9] ^= 1
    weights.unlink()
    if fault != "missing":
        weights.write_bytes(content if fault == "one bit" else (OLD_RUN / weights.name).read_bytes())
    with pytest.raises(DgdeployError, match=r"run/model\.safetensors is (damaged|missing)"):
        open_artifact(weights.parent)
