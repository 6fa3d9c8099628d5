"""Accidents that befall a sweep, and folders that are not as it left them."""

import json
import pickle
import random
import shutil
import signal
from pathlib import Path

import pytest

from dgdeploy.training.storage.run_folder import RunFolder
from dgdeploy.workflows.sweep.cell import run_lock
from dgdeploy.workflows.sweep.workers import pool
from dgdeploy.workflows.sweep.workers import worker as worker_process
from tests import faults
from tests.images import snapshot, write_tree

RECIPE = 'backbone = "test_resnet"\nnorm = "none"\npretrained = false\nimage_size = 32\nbatch_size = 4\nsteps = 4\n'
SWEEP = ["sweep", "data", "--recipe", "a.toml", "--target", "ink", "--device", "cpu", "--out", "out"]
RUN = Path("out/a/without-ink/seed-0")
ATTEMPTS = 100
JUNK = [None, -1, 10**30, 1e308, "", "../x", "\0", [], {}, [[]], True]


def work_here(assign=setattr):
    """Cells run in the command's own process, which has torch already, and meet its accidents."""
    assign(pool.Worker, "call", lambda _, __, call: worker_process.outcome_of(pickle.loads(pickle.dumps(call))))


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    write_tree(tmp_path / "data", count=4)
    (tmp_path / "a.toml").write_text(RECIPE + "validate_every = 2\n")
    monkeypatch.chdir(tmp_path)
    work_here(monkeypatch.setattr)
    return tmp_path


def test_accidents_at_random_moments_keep_the_finished_cell_and_end_in_the_same_table(cli, workspace):
    cli(*SWEEP)
    shutil.copytree("out", "start")
    request = [*SWEEP, "--seeds", 2]
    table = cli(*request).stdout
    finished, weights = snapshot(RUN), (RUN / "../seed-1/model.safetensors").read_bytes()
    draw = random.Random(0).randrange
    for accident, status in [
        (faults.signal_at_file_operation(draw(1, 35), "out"), -signal.SIGKILL),  # before the new cell starts
        (faults.signal_at_file_operation(draw(1, 35), "out", signal.SIGINT), 130),
        (faults.signal_at_file_operation(draw(35, 85), "out"), -signal.SIGKILL),
        (faults.signal_at_file_operation(draw(85, 130), "out"), -signal.SIGKILL),
        (faults.full_disk(draw(1, 200)), 2),
        (faults.full_disk(draw(10_000, 100_000)), 1),
    ]:
        shutil.rmtree("out")
        shutil.copytree("start", "out")
        stopped = faults.run(*request, prepare=[work_here, accident])
        assert (stopped.status, "Traceback" in stopped.stderr, snapshot(RUN)) == (status, False, finished)
        assert ("free space" in stopped.stderr) == (status in (1, 2)), stopped.stderr
        assert [line.count(",") for line in Path("out/leave-one-out.csv").read_text().splitlines()] == [12, 12]
        assert cli(*request)[:2] == (0, table)
        assert (RUN / "../seed-1/model.safetensors").read_bytes() == weights


def test_a_forced_sweep_that_was_killed_before_its_new_plan_carries_on(cli, workspace):
    cli(*SWEEP)
    forced = [*SWEEP, "--steps", 2]
    assert faults.run(*forced, "--force", prepare=[die_before_the_plan]).status == -signal.SIGKILL
    assert cli(*forced).status == 0
    Path("out/a/plan.json").unlink()
    assert "has lost its plan.json" in cli(*forced).stderr


def die_before_the_plan():
    from dgdeploy.workflows.sweep.folder import RecipeFolder

    RecipeFolder.add = lambda *_, **__: signal.raise_signal(signal.SIGKILL)


def test_changed_weights_are_never_mixed_in(cli, workspace):
    cli(*SWEEP, "--seeds", 2, "--out", "earlier")
    first, second = sorted(Path("earlier").rglob("model.safetensors"))
    request = [*SWEEP, "--set", "weights=start.safetensors", "--set", "pretrained=true"]
    shutil.copy(first, "start.safetensors")
    assert cli(*request).status == 0
    Path("out/a/weights.digest").unlink()  # as release 0.2 left it
    assert cli(*request).status == 0
    Path("start.safetensors").unlink()
    assert cli(*request).status == 0  # a finished sweep still prints

    shutil.copy(second, "start.safetensors")
    before = snapshot(workspace)
    status, _, stderr = cli(*request, "--seeds", 2)
    assert (status, "weights in start.safetensors have changed" in stderr, snapshot(workspace)) == (2, True, before)
    assert [cli(*request, *options).status for options in (["--force"], [])] == [0, 0]


def test_a_second_command_cannot_replace_a_cell_that_is_being_trained(cli, workspace):
    cli(*SWEEP)
    before = snapshot(workspace)
    for lock in (run_lock(RUN), RunFolder(RUN).locked()):  # as a sweep holds it, and as `train` does
        with lock:
            status, _, stderr = cli(*SWEEP, "--force")
        assert (status, "Another process is training" in stderr, snapshot(workspace)) == (2, True, before)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def test_a_damaged_folder_is_refused_by_name_or_still_prints(cli, workspace, monkeypatch):
    cli(*SWEEP, "--recipe", shutil.copy("a.toml", "b.toml"))
    monkeypatch.setattr(pool.Worker, "call", lambda *_: "not run")
    monkeypatch.setattr("dgdeploy.workflows.sweep.run.require_trainable", lambda *_, **__: None)
    files = [Path("out/a/plan.json"), Path("out/b/plan.json"), RUN / "score.json", Path("out/a/recipe.toml")]
    sound, draw, refused = {file: file.read_bytes() for file in files}, random.Random(0), 0
    for attempt in range(ATTEMPTS):
        for each in files:
            each.write_bytes(sound[each])
        file = files[attempt % len(files)]
        content, at = sound[file], draw.randrange(len(sound[file]))
        if file.suffix == ".json" and attempt % 5:
            fields = json.loads(content)
            holder, key = draw.choice(list(places_in(fields)))
            holder[key] = draw.choice(JUNK)
            file.write_text(json.dumps(fields))
        else:
            file.write_bytes(content[:at] + draw.choice([b"", draw.randbytes(1) + content[at + 1 :]]))
        status, stdout, stderr = cli(*SWEEP)
        refused += status == 2
        assert "Unexpected" not in stderr, file.read_bytes()
        assert str(file.parent) in stderr if status == 2 else stdout.startswith("recipe"), stderr
    assert refused > ATTEMPTS / 2
