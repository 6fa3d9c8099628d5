import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import pytest

from dgdeploy.data.run_images import read_run_images
from dgdeploy.evaluation.accuracy import evaluate
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.device import find_driver
from dgdeploy.training import load_recipe, train
from dgdeploy.workflows.sweep import sweep
from dgdeploy.workflows.sweep.cell import run_lock
from dgdeploy.workflows.sweep.workers import pool
from tests.images import snapshot, write_tree

RECIPE = 'backbone = "test_resnet"\nnorm = "none"\npretrained = false\nimage_size = 32\nbatch_size = 4\nsteps = 2\n'
INK = "sweep data --out out --recipe a.toml --target ink --device cpu"


def fill(folder):
    write_tree(folder / "data", count=4)
    for name in "ab":
        (folder / f"{name}.toml").write_text(RECIPE)


def call_here(self, name, function):
    """Stands in for a worker process, which would take seconds to import torch."""
    pickle.loads(pickle.dumps(function))()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    fill(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool.Worker, "call", call_here)
        sweep(folder / "data", folder / "out", [folder / "a.toml"], targets=["ink"], seeds=2, device="cpu")
    return folder


@pytest.fixture
def workspace(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def called(monkeypatch):
    names = []
    monkeypatch.setattr(pool.Worker, "call", lambda self, name, call: names.append(name) or call_here(self, name, call))
    return names


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("--steps 3", "steps=2, not 3", "--force"),
        ("--protocol leave-one-out --source day", "trained on day, dusk, not day", "--force"),
        ("--target inc", "no domain 'inc'", "'ink'"),
        ("--recipe quack", "no recipe 'quack'", "'quick'"),
        ("--recipe ./a.toml", "share the name 'a'", "Rename"),
        ("--set seed=3", "seed itself", "--seeds"),
        ("--seeds 0", "--seeds is 0", "at least 1"),
        ("--jobs 0", "--jobs is 0", "at least 1"),
        ("--device tpu", "no device", "cuda:N"),
        ("--out data --force", "is not a sweep", "empty folder"),
        ("--out new --backbone resnet1", "resnet1", "Did you mean"),
        ("--force --norm dac-sc --image-size 16", "16x16", "larger --image-size"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_nothing(cli, workspace, arguments, cause, remedy):
    before = snapshot(workspace)
    status, stdout, stderr = cli(*INK.split(), *arguments.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr
    assert remedy in stderr
    assert snapshot(workspace) == before


def test_a_cell_is_an_ordinary_run_with_the_score_that_eval_gives(cli, workspace, called):
    result = json.loads(cli(*INK.split(), "--seeds", 2, "--json").stdout)
    train("data", "alone", load_recipe("a.toml", seed=1), targets=["ink"], device="cpu")
    weights = [(workspace / run / "model.safetensors").read_bytes() for run in ("alone", "out/a/without-ink/seed-1")]
    assert weights[0] == weights[1]
    with Classifier.load("alone", device="cpu") as classifier:
        accuracy = evaluate(classifier, "data").domains["ink"].accuracy
    assert result["scores"]["a/without-ink/seed-1"]["domains"] == {
        "ink": {"accuracy": accuracy, "count": 12, "left_out": 0}
    }
    assert (result["rows"][0]["average"]["seeds"], called) == (2, [])


def test_a_finished_sweep_prints_the_tables_that_it_wrote(cli, workspace, called):
    for form, suffix in {"terminal": "txt", "markdown": "md", "csv": "csv", "latex": "tex"}.items():
        stdout = cli(*INK.split(), "--seeds", 2, "--format", form).stdout
        assert stdout == (workspace / f"out/leave-one-out.{suffix}").read_text(encoding="utf-8")
    assert not called


def test_it_grows_seed_by_seed_and_the_folders_table_holds_everything(cli, workspace, called):
    assert cli(*INK.split(), "--recipe", "b.toml", "--seeds", 3).status == 0
    order = ["b/without-ink/seed-0", "b/without-ink/seed-1", "a/without-ink/seed-2", "b/without-ink/seed-2"]
    assert called == order
    assert "\nb " not in cli(*INK.split()).stdout
    assert "\nb " in (workspace / "out/leave-one-out.txt").read_text(encoding="utf-8")


def test_a_new_target_is_scored_without_training_again(cli, workspace, called):
    cli(*INK.split(), "--source", "day")
    weights = workspace / "out/a/from-day/seed-0/model.safetensors"
    before = weights.stat().st_mtime_ns
    status, stdout, _ = cli(*INK.split(), "--source", "day", "--target", "dusk")
    assert (status, stdout.split()[1:3], weights.stat().st_mtime_ns) == (0, ["dusk", "ink"], before)
    assert "n/a" not in stdout


@pytest.mark.parametrize("domain", ["day", "ink"])
def test_changed_images_are_never_mixed_in(cli, workspace, called, domain):
    (workspace / f"data/{domain}/bars/{domain}0.png").unlink()
    other = INK.replace("a.toml", "b.toml").split()
    for status, _, stderr in (cli(*INK.split()), cli(*other)):
        assert (status, f"images of {domain}" in stderr) == (2, True)
    assert "leave out a" in cli(*other, "--force").stderr
    assert "\na " not in (workspace / "out/leave-one-out.txt").read_text(encoding="utf-8")


def test_force_with_other_settings_drops_the_whole_row_but_not_the_users_files(cli, workspace, called):
    runs = workspace / "out/a/without-ink"
    (runs / "seed-1/notes.txt").write_text("mine")
    with run_lock(runs / "seed-1"):
        assert "Another process is training" in cli(*INK.split(), "--steps", 3, "--force").stderr
    assert cli(*INK.split(), "--steps", 3, "--force").status == 0
    assert not (runs / "seed-1/score.json").exists()
    assert "*a was run with steps=3" in cli(*INK.split(), "--steps", 3, "--seeds", 2).stdout
    assert [json.loads(file.read_text())["steps"] for file in runs.glob("*/result.json")] == [3, 3]
    assert (runs / "seed-1/notes.txt").read_text() == "mine"


def test_a_copied_or_renamed_recipe_folder_is_not_a_row(cli, workspace, called):
    (workspace / "out/a").rename(workspace / "out/a-old")
    assert cli(*INK.split(), "--steps", 3).status == 0
    table = (workspace / "out/leave-one-out.txt").read_text(encoding="utf-8")
    assert [line.split()[0] for line in table.partition("\n\n")[0].splitlines()] == ["recipe", "a*"]


def test_a_table_with_gaps_is_swept_and_they_are_noted(cli, workspace, called):
    rows = [f"{file},{file.parent.name},{file.parts[-3]}," for file in sorted(workspace.glob("data/*/*/*"))]
    rows += ["gone.png,bars,day,", "lost.png,bars,ink,", "data/new.png,rings,ink,"]
    text = "\n".join(["path,label,domain,group", *rows])
    (workspace / "labels.csv").write_text(text)
    arguments = [*INK.replace("data", "labels.csv").split(), "--out", "new"]
    status, _, stderr = cli(*arguments)
    assert (status, "'rings', which the model has no class for" in stderr, called) == (2, True, [])
    status, stdout, _ = cli(*arguments, "--trust-labels")
    assert (status, "up to 2 of ink" in stdout, "trust_labels=True" in stdout) == (0, True, True)
    (workspace / "labels.csv").write_text(text.replace(",day,", ",day,part-1"))
    assert "images of day have changed" in cli(*arguments).stderr


def test_copies_of_a_source_do_not_count_in_a_target(cli, workspace, called):
    shutil.copytree(workspace / "data/day", workspace / "data/ink", dirs_exist_ok=True)
    shutil.copytree(workspace / "data/day", workspace / "data/twin")
    status, stdout, _ = cli(*INK.split(), "--out", "new", "--json")
    ink = json.loads(stdout)["scores"]["a/without-ink/seed-0"]["domains"]["ink"]
    assert (status, ink["count"], ink["left_out"]) == (0, 12, 12)
    status, _, stderr = cli(*INK.replace("ink", "twin").split(), "--out", "new")
    assert (status, "already seen twin" in stderr) == (1, True)


def test_cells_that_an_older_release_planned_get_its_split_until_they_are_forced(cli, workspace, called):
    file = workspace / "out/a/plan.json"
    plan = json.loads(file.read_text())
    del plan["splits"][0]["unchecked_seeds"]
    file.write_text(json.dumps(plan | {"format_version": 2}))
    shutil.rmtree(workspace / "out/a/without-ink/seed-1")

    def checked(*options):
        assert cli(*INK.split(), "--seeds", 3, *options).status == 0
        return [read_run_images(workspace / f"out/a/without-ink/seed-{seed}").checked for seed in (1, 2)]

    assert (checked(), checked("--force")) == ([False, True], [True, True])


def test_weights_that_have_seen_the_target_are_refused(cli, workspace):
    weights = "weights=out/a/without-ink/seed-0/model.safetensors"
    status, _, stderr = cli(*INK.replace("ink", "day").split(), "--out", "new", "--set", weights)
    assert (status, "already seen day" in stderr, (workspace / "new").exists()) == (2, True, False)


def test_a_cell_near_chance_stays_in_the_table(cli, workspace, called):
    status, stdout, stderr = cli(*INK.split(), "--out", "new", "--steps", 20, "--set", "lr=1e-9")
    assert (status, "n/a" in stdout, "little better than guessing" in stderr) == (0, False, True)


def test_choosing_on_validation_shows_no_target_score_in_json_either(cli, workspace):
    result = json.loads(cli(*INK.split(), "--metric", "validation", "--json").stdout)
    assert list(result["scores"]["a/without-ink/seed-0"]) == ["val_accuracy"]


def test_a_cell_that_another_command_holds_is_left_until_last(cli, workspace, monkeypatch):
    lock, order = run_lock(workspace / "out/a/without-ink/seed-2"), []
    monkeypatch.setattr(pool.Worker, "call", lambda _, name, __: order.append(name[-1]) or "not run")
    with lock:
        cli(*INK.split(), "--seeds", 4)
    assert order == ["3", "2"]


def workers_of(process):
    children = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True).stdout
    return children.split()


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(not shutil.which("pgrep"), reason="finds the workers with pgrep")
def test_a_killed_sweep_leaves_no_worker_and_resumes_past_a_failing_cell(cli, tmp_path, monkeypatch):
    fill(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text(RECIPE + "lr = 1e30\n")
    arguments = [
        *INK.split(),
        "--recipe",
        "b.toml",
        "--steps",
        "40",
        "--set",
        "validate_every=5",
        "--set",
        "patience=0",
    ]
    with subprocess.Popen([sys.executable, "-m", "dgdeploy", *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: workers_of(process) or process.poll())
        workers = workers_of(process)
        wait_until(lambda: (tmp_path / "out/b/without-ink/seed-0/state.safetensors").exists() or process.poll())
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, workers)))

    status, stdout, stderr = cli(*arguments)
    assert status == 1
    assert "a/without-ink/seed-0 failed: The loss stopped being finite" in stderr
    assert "b/without-ink/seed-0: Step 5:" not in stderr
    assert "b/without-ink/seed-0: Step 40:" in stderr
    assert ["n/a" in line for line in stdout.splitlines()[1:3]] == [True, False]


@pytest.mark.gpu
def test_every_gpu_gets_a_worker(cli, workspace):
    count = len(find_driver().gpus)
    status, _, stderr = cli(*INK.split(), "--out", "gpus", "--seeds", count, "--device", "cuda")
    assert status == 0
    assert ", ".join(f"cuda:{index}" for index in range(count)) in stderr
    assert stderr.count(" on cuda:0 in ") == count
