"""When TensorRT-RTX compiles. The simulated runtime counts each batch size that a context's cache does not hold."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.runtime import Classifier, Session
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.backends.tensorrt.rtx import sizes_to_compile
from dgdeploy.runtime.build import build_engine
from dgdeploy.runtime.device import gpu_at
from dgdeploy.runtime.server.limits import Limits
from dgdeploy.runtime.server.served_model import ServedModel
from dgdeploy.runtime.stored.engine_record import BatchProfile
from tests.runtime import graphs
from tests.runtime.server.serving import colour_model, pixels
from tests.runtime.simulated_tensorrt import simulated_tensorrt


@pytest.fixture
def world(linear_onnx):
    with simulated_tensorrt(linear_onnx, max_batch=8) as world:
        yield world
        assert not world.cuda.leaks


def compiled_in_warming_up(engine, world):
    world.compiled.clear()
    with Session.load(engine) as session:
        session.backend.warm_up()
    return sorted(world.compiled)


def test_after_warming_up_no_batch_compiles_or_allocates_on_either_stream(linear_engine, world):
    with Session.load(linear_engine) as session:
        session.backend.warm_up()
        assert sorted(world.compiled) == [1, 2, 4, 8]  # once each, though two contexts ran them
        world.compiled.clear()
        world.cuda.calls.clear()
        batches = [graphs.rows(size, seed=size) for size in range(1, 20)]
        for x, pending in [(x, session.submit({"x": x})) for x in batches]:
            graphs.assert_linear(pending(), x)
        assert not world.compiled
        assert not {"cuMemAlloc", "cuStreamCreate"} & set(world.cuda.calls)


def test_a_server_compiles_before_it_answers(tmp_path):
    model = colour_model(tmp_path / "m.onnx")
    build_engine(model, tmp_path / "m.engine", opt_batch=3, max_batch=6, device="cpu")
    with simulated_tensorrt(model, max_batch=6) as world, Classifier.load(tmp_path / "m.engine") as classifier:
        ServedModel(classifier, Limits())
        assert sorted(world.compiled) == [1, 2, 3, 4, 6]
        assert classifier.run(pixels(*["red"] * 4, "blue"))["logits"].argmax(1).tolist() == [0, 0, 0, 0, 2]
        assert len(world.compiled) == 5


def test_a_second_start_compiles_nothing_even_if_the_first_was_never_closed(linear_engine, world):
    with Session.load(linear_engine) as first:
        first.backend.warm_up()
        assert compiled_in_warming_up(linear_engine, world) == []


def test_sizes_that_ran_without_warming_up_are_stored_too(linear_engine, world):
    for _ in range(2):
        with Session.load(linear_engine) as session:
            session.run({"x": graphs.rows(5)})
    assert world.compiled == [2, 5]


@pytest.mark.parametrize("fault", ["damaged", "refused", "unwritable", "no home"])
def test_a_cache_that_cannot_be_used_costs_only_the_compiling(linear_engine, world, fault, monkeypatch):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    compiled_in_warming_up(linear_engine, world)
    (cache,) = Path(os.environ["XDG_CACHE_HOME"]).glob("dgdeploy/*.kernels")
    if fault == "damaged":
        cache.write_bytes(cache.read_bytes()[:-1])
    elif fault == "refused":
        world.failing.add("deserialize")
    elif fault == "unwritable":
        os.environ["XDG_CACHE_HOME"] = str(cache)  # no folder can be made in a file, not even by root
    else:
        del os.environ["XDG_CACHE_HOME"]
        monkeypatch.setattr(Path, "home", no_home)
    assert compiled_in_warming_up(linear_engine, world) == [1, 2, 4, 8]


@pytest.mark.gpu
def test_on_a_gpu_padded_batches_are_right_with_new_and_with_stored_kernels(linear_engine, tmp_path, monkeypatch):
    if not open_library("tensorrt-rtx").supports(gpu_at("cuda:0").compute_capability):
        pytest.skip("TensorRT-RTX does not support this GPU")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for _ in range(2):
        with Session.load(linear_engine) as session:
            session.backend.warm_up()
            for size in (3, 8, 13):
                graphs.assert_linear(session.run({"x": graphs.rows(size)}), graphs.rows(size))
        assert list(tmp_path.glob("dgdeploy/*.kernels"))


@given(st.lists(st.integers(1, 5000), min_size=4, max_size=4).map(sorted), st.booleans())
def test_padding_never_doubles_a_batch_or_leaves_the_profile(numbers, under_opt):
    least, size, opt, most = numbers if under_opt else (numbers[0], numbers[2], numbers[1], numbers[3])
    sizes = sizes_to_compile(BatchProfile(min=least, opt=opt, max=most))
    assert (sizes[0], sizes[-1]) == (least, most)
    assert min(compiled for compiled in sizes if compiled >= size) < 2 * size
