import pytest

from dgdeploy.runtime.device import Driver, Gpu
from dgdeploy.workflows.sweep.workers import placement
from dgdeploy.workflows.sweep.workers.placement import Place, plan_places, usable_devices


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("device", "jobs", "cells", "expected"),
    [
        ("auto", None, 9, [("cuda:0", "4"), ("cuda:1", "4")]),
        ("cuda", 3, 9, [("cuda:0", "2"), ("cuda:1", "2"), ("cuda:0", "2")]),
        ("cuda:1", None, 9, [("cuda:1", "8")]),
        ("auto", None, 1, [("cuda:0", "8")]),
        ("cpu", None, 9, [("cpu", "8")]),
        ("cpu", 9, 9, [("cpu", "1")] * 9),
    ],
)
def test_workers_share_gpus_and_cores(eight_cores, monkeypatch, device, jobs, cells, expected):
    for module in ("dgdeploy.runtime.device", placement.__name__):
        monkeypatch.setattr(f"{module}.find_driver", lambda: Driver((Gpu("A100", "8.0", 1),) * 2))
    assert plan_places(usable_devices(device), jobs, cells) == [Place(*place) for place in expected]


def test_the_users_thread_count_is_kept(eight_cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert plan_places(["cpu"], 2, 9) == [Place("cpu", "3")] * 2
