"""Kills, Ctrl-C and full disks."""

import random
import shutil
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest

from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.stored.checkpoint import read_checkpoint
from dgdeploy.training import NearChanceError, loop
from dgdeploy.training.storage.run_folder import RunFolder
from tests import faults
from tests.images import snapshot
from tests.training.runs import command, outcome, train_briefly, train_until

LONGER = {"steps": 30, "method": "ffm", "batch_size": 2}


@pytest.fixture(scope="module")
def old_run(tiny_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("old")
    train_briefly(tiny_data, run, seed=1, method="ffm", steps=2)
    return run


@pytest.fixture
def run(old_run, tmp_path):
    return shutil.copytree(old_run, tmp_path / "run")


def files(folder):
    return {str(path.relative_to(folder)): content for path, content in snapshot(folder).items()}


def test_a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one(tiny_data, tmp_path):
    run, chance = tmp_path / "run", random.Random(0)
    arguments, state = command(tiny_data, run, "--resume", **LONGER), run / "state.safetensors"

    def saved():
        return state.exists() and state.stat().st_mtime_ns

    for number, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        accident = faults.signal_at_file_operation(chance.randrange(8, 40), run, number)  # within a checkpoint
        ended = faults.run(*arguments, prepare=[accident])
        assert (ended.status, "Traceback" in ended.stderr) == (status, False)
        assert not saved() or open_artifact(run).weights
    for number in (signal.SIGKILL, signal.SIGINT):
        before = saved()
        with faults.Running(*arguments) as training:
            ended = training.stop(number, when=lambda before=before: saved() != before, within=0.2, seed=int(number))
        assert "Traceback" not in ended.stderr
        assert open_artifact(run).weights
    for folder in (run, tmp_path / "whole"):
        with suppress(NearChanceError):  # batches of two teach it little
            train_briefly(tiny_data, folder, resume=True, **LONGER)
    assert outcome(run) == outcome(tmp_path / "whole")
    assert not [*run.glob(".*.part.*")]


@pytest.mark.parametrize("room", [0.5, 1.5], ids=["for no model", "for no state"])
def test_a_full_disk_during_force_costs_nothing(tiny_data, run, room):
    before, size = snapshot(run), (run / "model.safetensors").stat().st_size
    status, _, stderr = faults.run(*command(tiny_data, run, "--force"), prepare=[faults.full_disk(int(room * size))])
    assert (status, stderr.count("error: ")) == (2, 1)
    assert snapshot(run) == before


def test_a_run_outlasts_a_full_disk(tiny_data, tmp_path):
    run = train_until(3, tiny_data, tmp_path / "run")
    before = (run / "state.safetensors").read_bytes()
    assert faults.run(*command(tiny_data, run, "--resume"), prepare=[faults.full_disk(len(before) // 4)]).status == 2
    assert (run / "state.safetensors").read_bytes() == before
    assert open_artifact(run).weights
    train_briefly(tiny_data, run, resume=True)
    train_briefly(tiny_data, tmp_path / "whole")
    assert outcome(run) == outcome(tmp_path / "whole")


def test_a_replacement_that_stops_at_any_point_leaves_one_run_whole(tiny_data, old_run, run, tmp_path):
    moments = []

    def noting(change):
        def noted(*arguments, **options):
            if not moments or files(run) != files(moments[-1]):
                moments.append(shutil.copytree(run, tmp_path / str(len(moments))))
            return change(*arguments, **options)

        return noted

    with ExitStack() as patches:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patches.enter_context(mock.patch.object(Path, name, noting(getattr(Path, name))))
        train_briefly(tiny_data, run, force=True, steps=2)
    known = {read_checkpoint(each)[1]: each for each in (old_run, run)}
    survivors = []
    for moment in moments:
        assert read_checkpoint(moment)[1] in known
        with RunFolder(moment).locked():
            survivors.append(known[read_checkpoint(moment)[1]])
        found, expected = files(moment), files(survivors[-1])
        if "state.safetensors" in found:  # all but finished
            found = {name: found[name] for name in found.keys() - {"state.safetensors"}}
            found.setdefault("result.json", expected["result.json"])
            found["manifest.json"] = found["manifest.json"].replace(b'"finished": false', b'"finished": true')
        assert {name: content for name, content in found.items() if not name.startswith(".candidate")} == expected
    assert survivors == [old_run] * survivors.count(old_run) + [run] * survivors.count(run)
    assert min(survivors.count(old_run), survivors.count(run)) > 5


def test_a_replacement_with_no_model_yet_can_be_resumed(tiny_data, old_run, run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOSS_CHECKS", 2)
    train_until(3, tiny_data, run, force=True, validate_every=6)
    assert outcome(run) == outcome(old_run)
    assert train_briefly(tiny_data, run, resume=True, seed=1, method="ffm", steps=2) == RunFolder(old_run).result()
    assert RunFolder(run / ".candidate").load_state()[1].step == 2
    train_briefly(tiny_data, run, resume=True, validate_every=6)
    train_briefly(tiny_data, tmp_path / "whole", validate_every=6)
    assert outcome(run) == outcome(tmp_path / "whole")


def test_a_second_command_is_refused_before_it_reads_an_image(tiny_data, tmp_path, cli):
    with faults.Running(*command(tiny_data, tmp_path, steps=100_000)) as first:
        faults.wait_until((tmp_path / "state.safetensors").exists)
        for option in ("--resume", "--force"):
            status, _, stderr = cli(*command(tiny_data, tmp_path, option, steps=100_000))
            assert (status, stderr.count("\n")) == (2, 1)
            assert "Another process is training" in stderr
        assert first.is_alive()


def test_another_commands_draft_in_the_run_is_left_alone(run):
    ours, exports = run / ".model.0123abcd.part.safetensors", run / ".model.0123abcd.part.onnx"
    ours.touch()
    exports.touch()
    with RunFolder(run).locked():
        assert (ours.exists(), exports.exists()) == (False, True)
