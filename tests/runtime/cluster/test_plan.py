import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.cluster.plan import Machine, Share, plan_workers

MIXED = [Machine(0, 0), Machine(16, 0), Machine(32, 4), Machine(6, 1)]


@pytest.fixture(autouse=True, scope="module")
def no_thread_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS", raising=False)
        yield


@pytest.mark.parametrize(
    ("machines", "device", "most", "cpu_workers", "expected"),
    [
        (MIXED, "auto", None, None, (Share(6, gpu=True), 5)),
        (MIXED, "cuda", 2, None, (Share(6, gpu=True), 2)),
        (MIXED, "auto", None, 3, (Share(6, gpu=True), 5)),
        (MIXED, "cpu", None, None, (Share(1, gpu=False), 54)),
        (MIXED, "cpu", 10, None, (Share(1, gpu=False), 10)),
        (MIXED, "cpu", None, 3, (Share(16, gpu=False), 3)),
        ([Machine(2, 4)], "auto", None, None, (Share(1, gpu=True), 2)),
        ([Machine(2, 0)], "auto", 5, 5, (Share(1, gpu=False), 2)),
    ],
)
def test_workers_take_the_gpus_or_else_the_cores(machines, device, most, cpu_workers, expected):
    assert plan_workers(machines, device, most, cpu_workers=cpu_workers) == expected


@given(
    st.lists(st.builds(Machine, st.integers(1, 64), st.integers(0, 8)), min_size=1, max_size=5),
    st.sampled_from(["auto", "cpu"]),
    st.none() | st.integers(1, 100),
)
def test_all_the_planned_workers_fit_at_once(machines, device, cpu_workers):
    share, count = plan_workers(machines, device, None, cpu_workers=cpu_workers)
    placed = 0
    for machine in machines:
        cores, gpus = machine.cores, machine.gpus
        while (cores := cores - share.cores) >= 0 and (gpus := gpus - share.gpu) >= 0:
            placed += 1
    assert 1 <= count <= placed


@pytest.mark.parametrize(
    ("machines", "device", "threads", "cause"),
    [
        ([Machine(8, 0)], "cuda", "", "cluster has none"),
        ([Machine(0, 1)], "auto", "", "offers 1 core"),
        ([Machine(8, 0)], "auto", "9", "offers 9 core.*lower OMP_NUM_THREADS"),
    ],
)
def test_a_cluster_without_room_for_one_worker_is_refused(monkeypatch, machines, device, threads, cause):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    with pytest.raises(DgdeployError, match=cause):
        plan_workers(machines, device, None)
