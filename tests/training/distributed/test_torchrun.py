"""Two real processes on loopback. scenes.py has what they do."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from dgdeploy.training.methods import METHODS
from dgdeploy.training.storage.run_folder import RunFolder
from tests import faults
from tests.training.runs import command, outcome, train_briefly, train_until

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}

each_method = pytest.mark.parametrize("method", METHODS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[3]}
        with subprocess.Popen([*launcher, f"--master-port={free_port()}", "-m", *arguments], **options) as process:
            try:
                output = process.communicate(timeout=3 * faults.PATIENCE)
            finally:
                process.terminate()  # which it passes on to its workers
    return faults.Ended(process.returncode, *output)


@pytest.fixture(scope="module")
def launch(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    train_until(3, tiny_data, folder / "machine-0/begun alone")
    (shutil.copytree(tiny_data, folder / "other data") / "day/bars/day0.png").unlink()
    ended = torchrun("tests.training.distributed.scenes", tiny_data, folder)
    assert (folder / "seen-1.json").exists(), ended.stderr
    first, second = (json.loads((folder / f"seen-{rank}.json").read_text()) for rank in range(2))
    seen = {name: (first[name], second[name]) for name in first}
    return SimpleNamespace(runs=folder / "machine-0", seen=seen, ended=ended)


def test_a_step_follows_the_mean_gradient(launch):
    assert [each["weight"] for each in launch.seen["one step"]] == [-2 * (1.5 + 1.75)] * 2  # two Nesterov steps


@each_method
def test_the_gradient_is_that_of_the_whole_batch(launch, method):
    assert max(launch.seen[f"gradient {method}"]) < 1e-4


def test_each_process_augments_in_its_own_way_and_statistics_are_averaged(launch):
    first, second = launch.seen["one step"]
    assert first["loss"] != second["loss"]
    (own, pooled), (other, also_pooled) = first["variance"], second["variance"]
    assert own != pooled == also_pooled == pytest.approx((own + other) / 2)


@each_method
def test_weights_momentum_and_statistics_stay_in_step(launch, method):
    first, second = launch.seen[f"whole {method}"]
    assert (first["state"], first["result"]) == (second["state"], second["result"])
    assert first["result"]["steps"] == 6


def test_the_processes_divide_each_batch(launch):
    first, second = (each["batches"] for each in launch.seen["whole erm"])
    assert {len(batch) for batch in first + second} == {2}
    assert len({image for batch in first + second for image in batch}) == 6 * 4


@each_method
def test_a_resumed_run_ends_as_an_unbroken_one(launch, method):
    assert all("GPU ran out of memory" in each["error"] for each in launch.seen[f"broken {method}"])
    for resumed, whole in zip(launch.seen[f"resumed {method}"], launch.seen[f"whole {method}"], strict=True):
        assert resumed["state"] == whole["state"]
        assert resumed["batches"] == whole["batches"][2:]
    assert outcome(launch.runs / f"resumed {method}") == outcome(launch.runs / f"whole {method}")


def test_a_finished_run_is_finished_for_all(launch):
    expected = {"result": launch.seen["whole erm"][0]["result"], "state": False, "batches": []}
    assert launch.seen["finished"] == (expected, expected)


def test_a_run_goes_on_with_another_number_of_processes(launch, tiny_data):
    for resumed, whole in zip(launch.seen["begun alone"], launch.seen["whole erm"], strict=True):
        assert resumed["batches"] == whole["batches"][2:]
    assert len({each["state"] for each in launch.seen["begun alone"]}) == 1
    run = launch.runs / "to end alone"
    before = RunFolder(run).validations()
    assert train_briefly(tiny_data, run, resume=True).steps == 6
    assert RunFolder(run).validations()[:-2] == before


@pytest.mark.parametrize(
    ("scene", "words", "status"),
    [
        ("locked", "Another process is training", 2),
        ("not finite", "stopped being finite", 1),
        ("odd batch", "Pass --batch-size 4", 2),
        ("missing data", "nowhere does not exist", 2),
        ("other data", "differ in their number of readable images (48 and 47)", 2),
        ("other seed", "differ in seed (0 and 1)", 2),
    ],
)
def test_a_failure_in_one_process_is_raised_in_each(launch, scene, words, status):
    for each in launch.seen[scene]:
        assert words in each["error"]
        assert each["status"] == status
    assert not (launch.runs / "refused").exists()


def test_the_callers_own_process_group_is_left_working(launch):
    assert [each["still works"] for each in launch.seen["own group"]] == [True, True]
    assert outcome(launch.runs / "own group") == outcome(launch.runs / "whole erm")


def test_one_process_writes_and_speaks(launch):
    status, stdout, stderr = launch.ended
    assert not launch.runs.with_name("machine-1").exists()
    assert (launch.runs / "command/training-report.html").exists()
    assert json.loads(stdout)["steps"] == 6
    assert [stderr.count(words) for words in ("in 2 processes", "Step 6:", "Unknown setting", "Warning")] == [
        1,
        1,
        1,
        0,
    ]
    assert status == 1


@pytest.fixture
def machine(monkeypatch):
    """Starts a command as on one of two machines, with no torchrun to stop it."""
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    place |= {"LOCAL_RANK": "0", "TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_RESTART_COUNT": "0"}

    def start(rank, *arguments):
        with monkeypatch.context() as patch:
            for name, value in (LOOPBACK | place | {"RANK": rank, "GROUP_RANK": rank}).items():
                patch.setenv(name, value)
            return faults.Running(*arguments)

    return start


def test_a_recipe_that_one_machine_lacks_ends_the_other(machine, tiny_data, tmp_path):
    arguments = command(tiny_data, tmp_path)
    with machine("0", *arguments) as leader, machine("1", *arguments, "--recipe=gone.toml"):
        status, _, stderr = leader.wait()
    assert (status, stderr.count("error: Process 1 failed: There is no recipe 'gone.toml'")) == (2, 1)


def test_a_killed_process_ends_the_other_on_another_machine(machine, tiny_data, tmp_path):
    arguments = command(tiny_data, tmp_path, steps=100_000)
    with machine("0", *arguments) as leader, machine("1", *arguments) as other:
        other.stop(when=(tmp_path / "state.safetensors").exists, within=0.2)
        status, _, stderr = leader.wait()
    assert (status, stderr.count("error: The training processes lost contact")) == (2, 1)
    assert RunFolder(tmp_path).load_state()[1].step >= 2


@pytest.mark.gpu
def test_it_learns_on_two_gpus(tiny_data, tiny_recipe, tmp_path):
    from dgdeploy.runtime.device import find_driver

    if len(find_driver().gpus) < 2:
        pytest.skip("needs two GPUs")
    ended = torchrun("dgdeploy", "train", tiny_data, "--target=ink", f"--recipe={tiny_recipe}", f"--out={tmp_path}")
    assert ended.status == 0, ended.stderr
    assert RunFolder(tmp_path).result().val_accuracy > 0.9
