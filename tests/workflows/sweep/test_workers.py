import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from dgdeploy.runtime.device import Driver, Gpu
from dgdeploy.workflows.sweep import placement
from dgdeploy.workflows.sweep.placement import Place, plan_places, usable_devices
from dgdeploy.workflows.sweep.pool import Worker


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def worker():
    worker = Worker(Place("cpu", "3"))
    yield worker
    worker.stop()


def python(code):
    return partial(exec, f"import os, sys, time; {code}")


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


def test_a_gpu_worker_sees_only_its_own_of_the_visible_gpus(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    worker = Worker(Place("cuda:1", "1"))
    assert worker.call("cell", python("print('warning:', os.environ['CUDA_VISIBLE_DEVICES'])")) is None
    worker.stop()
    assert (worker.device, caplog.messages) == ("cuda:0", ["cell: 7"])


def test_a_worker_outlasts_errors_and_is_replaced_when_it_dies(worker, caplog):
    report = python("print('warning:', os.getpid(), os.environ['OMP_NUM_THREADS'])")
    assert worker.call("cell", report) is None
    assert worker.call("cell", python("1 / 0")) == "Unexpected ZeroDivisionError: division by zero"
    assert worker.call("cell", report) is None
    assert "ended with status 9" in worker.call("cell", partial(os._exit, 9))
    assert worker.call("cell", report) is None
    first, second, third = caplog.messages
    assert first == second != third
    assert first.endswith(" 3")


def test_a_traceback_is_kept_for_debugging(worker, caplog):
    with caplog.at_level(logging.DEBUG, "dgdeploy"):
        worker.call("cell", python("1 / 0"))
    assert [record.levelno for record in caplog.records if "Traceback" in record.message] == [logging.DEBUG]


def test_a_call_does_not_have_the_workers_pipe_as_its_standard_input(worker):
    assert worker.call("cell", python("import stat; assert stat.S_ISCHR(os.fstat(0).st_mode)")) is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_killing_a_worker_ends_its_call_and_refuses_the_next(worker, caplog):
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(worker.call, "cell", python("print('warning: asleep', flush=True); time.sleep(60)"))
        while not caplog.messages and not call.done():
            time.sleep(0.01)
        worker.kill()
    assert signal.strsignal(signal.SIGKILL) in call.result()
    assert worker.call("cell", os.getpid) == "The sweep was stopped"
