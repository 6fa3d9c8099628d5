"""`--ray` on a real cluster. Each process that runs one of these starts a cluster, so they are few."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests import faults
from tests.images import write_tree
from tests.predict_faults import save_every_row
from tests.ray_cluster import ENVIRONMENT, local_cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers in /proc")

MODEL = Path(__file__).parents[1] / "fixtures/format-2/int8.onnx"
RECIPE = """
backbone = "test_resnet"
norm = "none"
pretrained = false
image_size = 32
batch_size = 4
steps = 40
validate_every = 5
patience = 0
"""
POOL = """
import itertools, os, sys, time
from dgdeploy.cores import usable_cores
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.cluster.connection import Setting, connected, reserving
from dgdeploy.runtime.cluster.plan import Share
from dgdeploy.runtime.cluster.pool import HELD_PER_WORKER, Pool

share = Share(1, gpu=False)
setting = Setting(share)

class Worker:
    def load(self):
        setting.enter()
        return usable_cores(), os.environ["OMP_NUM_THREADS"], os.environ["RAY_USAGE_STATS_ENABLED"]

    def work(self, inputs):
        if inputs == ["poison"]:
            os._exit(1)
        time.sleep(0.2 * (inputs[0] % 20 == 0))
        return inputs[0]

with connected(sys.argv[1]):
    import ray
    pool = Pool(ray.remote(Worker).options(**reserving(share)).remote, 3)  # the third never finds room
    assert pool.wait_for_one() == (1, "1", "0")
    read = []
    for number, answer in enumerate(pool.map(read.append(n) or [n] for n in range(100))):
        assert answer == number and len(read) <= number + 2 * HELD_PER_WORKER
    assert number == 99
    try:
        list(pool.map([[1], ["poison"], [2]]))
    except DgdeployError as error:
        sys.exit(error.cause)
"""


@pytest.fixture(scope="module")
def shared_cluster():
    with local_cluster(cores=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, tmp_path, monkeypatch):
    for name, value in (ENVIRONMENT | {"OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)  # not the workers' folder
    write_tree(tmp_path / "data", count=4)
    return shared_cluster


def kill_a_worker(cluster, command, title, when=lambda: True):
    found = []
    faults.wait_until(lambda: (when() and found.extend(cluster.workers(title))) or found or not command.is_alive())
    assert found, command.wait()
    os.kill(found[0], signal.SIGKILL)


def open_privately(folder):
    """As a disk that only the command's machine has."""
    os.dup2(os.open(folder, os.O_RDONLY), 900)


def test_predict_gives_the_local_rows_though_a_worker_is_killed_or_the_disk_fills(cli, cluster, tmp_path):
    Path("data/day/cut.png").write_bytes(b"\x89PNG")
    request = ["predict", MODEL, *["data"] * 30, "gone.png", "--top-k", 2, "--min-confidence", 0.9, "--batch-size", 1]
    local = cli(*request, "--device", "cpu")
    request += ["--ray", cluster.address]

    with faults.Running(*request) as command:
        kill_a_worker(cluster, command, "Worker.work")
        status, stdout, stderr = command.wait()
    assert (status, stdout, "A Ray worker died" in stderr) == (1, local.stdout, True), stderr
    assert stderr.splitlines()[-3:] == local.stderr.splitlines()[-3:]  # the counts, and the shift

    request += ["--out", "out.csv", "--resume"]
    assert "free space" in faults.run(*request, prepare=[faults.full_disk(80_000), save_every_row]).stderr
    status, _, stderr = faults.run(*request)
    assert (status, Path("out.csv").read_text(), "after 0 input" in stderr) == (1, local.stdout, False), stderr
    assert stderr.splitlines()[-3:] == local.stderr.splitlines()[-3:]

    private = ["predict", MODEL, "/proc/self/fd/900/data", "--ray", cluster.address, "--jobs", 1]
    unseen = faults.run(*private, prepare=[partial(open_privately, ".")])
    assert (unseen.status, unseen.stdout.count("\n")) == (2, 1)  # the header alone
    assert "cannot read /proc/self/fd/900/data/day/bars/day0.png. Keep it on storage" in unseen.stderr


def test_a_pool_keeps_order_reads_little_ahead_and_gives_up_on_a_chunk_that_kills(cluster):
    ended = subprocess.run(
        [sys.executable, "-c", POOL, cluster.address], capture_output=True, text=True, timeout=faults.PATIENCE
    )
    assert "3 Ray workers died on the inputs from poison to poison" in ended.stderr
    assert ended.stdout == ""


def test_a_sweep_gives_the_local_table_and_weights_though_a_worker_is_killed(cluster):
    Path("a.toml").write_text(RECIPE)
    request = ["sweep", "data", "--recipe", "a.toml", "--target", "ink", "--seeds", 2, "--device", "cpu", "--out"]
    run = Path("ray/a/without-ink/seed-0")
    with faults.Running(*request, "ray", "--ray", cluster.address) as command:
        kill_a_worker(cluster, command, "_run", when=(run / "state.safetensors").exists)
        before = (run / "metrics.jsonl").read_text().splitlines()[0]  # it holds a time, which no new start repeats
        status, stdout, stderr = command.wait()
    assert (status, stdout) == faults.run(*request, "local")[:2], stderr
    assert (status, (run / "metrics.jsonl").read_text().splitlines()[0]) == (0, before)
    weights = [[file.read_bytes() for file in sorted(Path(out).rglob("model.safetensors"))] for out in ("ray", "local")]
    assert (len(weights[0]), weights[0] == weights[1]) == (2, True)
