"""Buffers, streams and CUDA graphs, with a kernel that only copies. On a GPU this needs cuda-python and no TensorRT."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("cuda.bindings.driver")

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.backends.cuda.driver import Context, call
from dgdeploy.runtime.backends.cuda.lane import Lane
from dgdeploy.runtime.backends.cuda.pipeline import Pipeline
from tests.runtime.graphs import rows
from tests.runtime.simulated_cuda import simulated_cuda


class Copy:
    capturable = True
    enqueued = 0
    fails_on = None

    def reshape(self, inputs):
        self.size = 4 * int(np.prod(inputs["x"]))
        return {"y": (inputs["x"], "float32")}

    def bind(self, addresses):
        self.addresses = addresses

    def enqueue(self, stream):
        self.enqueued += 1
        if self.enqueued == self.fails_on:
            raise DgdeployError("The kernel failed", "")
        call("cuMemcpyDtoDAsync", self.addresses["y"], self.addresses["x"], self.size, stream)


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def context(request):
    if request.param == "simulated":
        request.getfixturevalue("cuda")
    return Context(0)


@pytest.fixture
def cuda():
    with simulated_cuda() as cuda:
        yield cuda
    assert not cuda.leaks
    assert not cuda.depth


@pytest.fixture
def kernel():
    return Copy()


@pytest.fixture
def lane(context, kernel):
    with context.current():
        lane = Lane(kernel)
        yield lane
        lane.close()


def assert_copies(lane, x):
    lane.start({"x": x})
    np.testing.assert_array_equal(lane.finish()["y"], x)


def test_a_repeated_shape_is_replayed_and_a_new_one_is_not(lane, kernel):
    replayed = []
    for seed, size in enumerate([4, 4, 4, 4, 2, 50_000, 50_000, 4]):
        assert_copies(lane, rows(size, seed))
        replayed.append(lane.replays_graph)
    assert replayed == [False, True, True, True, False, False, True, False]
    assert kernel.enqueued == 6


def test_a_failed_capture_falls_back_to_plain_launches(lane, kernel):
    kernel.fails_on = 2
    for seed in range(4):
        assert_copies(lane, rows(4, seed))
    assert not lane.replays_graph


def test_a_lane_recovers_from_a_failed_batch(lane, kernel):
    kernel.fails_on = 1
    with pytest.raises(DgdeployError, match="kernel failed"):
        lane.start({"x": rows(4)})
    assert_copies(lane, rows(4, seed=1))
    assert not lane.replays_graph  # a shape that has not yet run must not be captured


def test_batches_in_flight_keep_their_own_data_even_past_closing(context):
    pipeline = Pipeline(context, Copy)
    sizes = np.random.default_rng(0).choice([1, 20_000, 20_000, 20_000, 30_000], 30)
    pending = [pipeline.submit({"x": rows(size, seed)}) for seed, size in enumerate(sizes)]
    pipeline.close()
    for seed, size in reversed(list(enumerate(sizes))):
        np.testing.assert_array_equal(pending[seed]()["y"], rows(size, seed))


def test_the_second_lane_opens_only_to_overlap_batches(cuda):
    pipeline = Pipeline(Context(0), Copy)
    for size in (8, 8, 3):
        pipeline.submit({"x": rows(size)})()
    assert len(cuda.streams) == 1
    assert cuda.calls.count("cuMemAlloc") == 2  # the short batch used the same memory
    for _ in range(5):
        pipeline.submit({"x": rows(8)})
    assert len(cuda.streams) == cuda.most_streams_at_work == 2
    pipeline.close()


@pytest.mark.parametrize(
    "function", ["cuMemHostAlloc", "cuMemAlloc", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuStreamSynchronize"]
)
def test_a_failed_call_is_an_error_and_leaks_nothing(cuda, function):
    pipeline = Pipeline(Context(0), Copy)
    cuda.failures[function] = "CUDA_ERROR_OUT_OF_MEMORY"
    with pytest.raises(DgdeployError, match=f"{function} failed with CUDA_ERROR_OUT_OF_MEMORY. Lower --batch-size"):
        pipeline.submit({"x": rows(4)})()
    np.testing.assert_array_equal(pipeline.submit({"x": rows(4, 1)})()["y"], rows(4, 1))
    pipeline.close()


def test_a_gpu_without_memory_for_a_second_lane_goes_on_with_one(cuda):
    pipeline = Pipeline(Context(0), Copy)
    pending = [pipeline.submit({"x": rows(4, 0)})]
    cuda.failures["cuMemAlloc"] = "CUDA_ERROR_OUT_OF_MEMORY"
    pending += [pipeline.submit({"x": rows(4, seed)}) for seed in range(1, 4)]
    for seed, wait in enumerate(pending):
        np.testing.assert_array_equal(wait()["y"], rows(4, seed))
    assert (len(cuda.streams), cuda.calls.count("cuStreamCreate")) == (1, 2)
    pipeline.close()


def test_one_thread_starts_a_batch_while_another_waits_for_the_gpu(cuda):
    pipeline, waiting, started = Pipeline(Context(0), Copy), threading.Event(), threading.Event()
    first, synchronise, main = pipeline.submit({"x": rows(4)}), cuda.cuStreamSynchronize, threading.get_ident()

    def slowly(stream):
        if threading.get_ident() != main:
            waiting.set()
            assert started.wait(60)
        synchronise(stream)

    cuda.cuStreamSynchronize = slowly
    with ThreadPoolExecutor(1) as worker:
        collected = worker.submit(first)
        assert waiting.wait(60)
        second = pipeline.submit({"x": rows(4, 1)})
        started.set()
    np.testing.assert_array_equal([collected.result()["y"], second()["y"]], [rows(4), rows(4, 1)])
    pipeline.close()


def test_other_threads_than_the_one_that_opened_it_can_use_and_close_it(context):
    pipeline = Pipeline(context, Copy)

    def copies(seed):
        x = rows(4 + seed // 50, seed)
        return np.array_equal(pipeline.submit({"x": x})()["y"], x)

    with ThreadPoolExecutor(4) as workers:
        assert all(workers.map(copies, range(200)))
        workers.submit(pipeline.close).result()
    with pytest.raises(DgdeployError, match="closed"):
        copies(0)


def test_a_failure_on_the_gpu_reaches_the_batch_that_had_it(cuda):
    pipeline = Pipeline(Context(0), Copy)
    first, second = (pipeline.submit({"x": rows(4, seed)}) for seed in range(2))
    cuda.failures["cuStreamSynchronize"] = "CUDA_ERROR_LAUNCH_FAILED"
    np.testing.assert_array_equal(second()["y"], rows(4, 1))
    with pytest.raises(DgdeployError, match="CUDA_ERROR_LAUNCH_FAILED"):
        first()
    pipeline.close()
