import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from dgdeploy.workflows.sweep.workers.placement import Place
from dgdeploy.workflows.sweep.workers.pool import Worker


@pytest.fixture
def worker():
    worker = Worker(Place("cpu", "3"))
    yield worker
    worker.stop()


def python(code):
    return partial(exec, f"import os, sys, time; {code}")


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
