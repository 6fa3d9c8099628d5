"""Loading engines. They are real, and the runtime that loads them is simulated unless a test is marked `gpu`."""

import gc
import json
import logging
import shlex

import pytest

from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.tensorrt.backend import TensorRtBackend
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.device import gpu_at
from dgdeploy.runtime.stored.engine_record import Target, read_record, sidecar_path
from tests.runtime import graphs
from tests.runtime.simulated_machine import AGX_ORIN, ORIN_NANO, RTX_4090, machine, no_gpu
from tests.runtime.simulated_tensorrt import Like, simulated_tensorrt, trt


@pytest.fixture
def world(linear_onnx):
    with simulated_tensorrt(linear_onnx, max_batch=8) as world:
        yield world
        gc.collect()
        assert not world.cuda.leaks


def edit_record(engine, **fields):
    sidecar = sidecar_path(engine)
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | fields))


def assert_refused_with_rebuild(engine, cause, kind=DgdeployError):
    with pytest.raises(kind, match=cause) as refusal:
        Session.load(engine)
    assert shlex.split(refusal.value.remedy.partition(": ")[2]) == [
        *("dgdeploy", "build", "linear.onnx", "--out", str(engine), "--backend", "tensorrt-rtx"),
        *("--opt-batch", "4", "--max-batch", "8", "--force"),
    ]


def test_a_truncated_engine_is_refused(linear_engine):
    linear_engine.write_bytes(linear_engine.read_bytes()[:1000])
    assert_refused_with_rebuild(linear_engine, "truncated: it has 1000 of")


def test_a_changed_byte_is_refused(linear_engine):
    plan = bytearray(linear_engine.read_bytes())
    plan[len(plan) // 2] ^= 1
    linear_engine.write_bytes(plan)
    assert_refused_with_rebuild(linear_engine, "damaged")


def test_an_engine_from_another_version_is_refused(linear_engine, world):
    edit_record(linear_engine, tensorrt_version="1.0.0.21")
    assert_refused_with_rebuild(linear_engine, f"1.0.0.21, and this machine has {trt.__version__}")


def test_an_engine_for_another_gpu_is_refused(linear_engine, world):
    edit_record(linear_engine, target=Target(gpu="T4", compute_capability="7.5", platform="linux-x86_64").model_dump())
    assert_refused_with_rebuild(linear_engine, "built for T4.*this is GeForce RTX 4090")


def test_an_engine_for_another_orin_is_refused_unless_its_record_is_too_old_to_say(linear_engine, linear_onnx):
    with machine(AGX_ORIN):
        target = Target.of(gpu_at("cuda:0"))
    with simulated_tensorrt(linear_onnx, ORIN_NANO):
        edit_record(linear_engine, target=target.model_dump())
        assert_refused_with_rebuild(linear_engine, "built for Orin .*16 multiprocessors.*this is Orin .*8 multi")
        older = target.model_dump(include={"gpu", "compute_capability", "platform"})
        edit_record(linear_engine, format_version=2, target=older)
        Session.load(linear_engine).close()


@pytest.mark.parametrize(
    ("gib", "board", "matches"),
    [
        (7.4, "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super", True),
        (7.0, None, True),
        (7.4, "NVIDIA Jetson Orin NX Engineering Reference Developer Kit", False),
        (15.3, None, False),
    ],
)
def test_orins_with_equal_gpus_differ_by_module_and_memory_but_not_by_carrier(gib, board, matches):
    orin = {"gpu": "Orin", "compute_capability": "8.7", "platform": "linux-aarch64", "multiprocessors": 8}
    nano = Target(**orin, memory_bytes=int(7.4 * 2**30), board="NVIDIA Jetson Orin Nano Developer Kit")
    other = Target(**orin, memory_bytes=int(gib * 2**30), board=board)
    assert nano.matches(other) == other.matches(nano) == matches


def test_each_of_tensorrts_warnings_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dgdeploy.runtime.backends.tensorrt.library"), "handlers", [caplog.handler])
    for severity in (trt.ILogger.WARNING, trt.ILogger.WARNING, trt.ILogger.INFO):
        open_library("tensorrt-rtx").logger.log(severity, f"a message of severity {severity.name}")
    assert [record.getMessage() for record in dict.fromkeys(caplog.records)] == [
        "tensorrt-rtx: a message of severity WARNING"
    ]


@pytest.mark.parametrize(("tf32", "error", "passes"), [(False, 3e-3, False), (True, 3e-3, True), (True, 0.1, False)])
def test_the_probe_allows_for_tf32_only_in_an_engine_that_uses_it(linear_engine, world, tmp_path, tf32, error, passes):
    edit_record(linear_engine, tf32=tf32)
    world.model = graphs.linear(tmp_path / "rounded.onnx", weights=graphs.WEIGHTS * (1 + error))
    if passes:
        Session.load(linear_engine).close()
    else:
        with pytest.raises(CheckFailedError) as failure:
            Session.load(linear_engine)
        assert ("--tf32" in failure.value.remedy) == tf32


def test_an_engine_that_tensorrt_rejects_is_refused_with_its_reason(linear_engine, world):
    world.failing.add("deserialize_cuda_engine")
    assert_refused_with_rebuild(linear_engine, "simulated failure of deserialize_cuda_engine")


def test_an_engine_whose_types_differ_from_its_record_is_refused(linear_engine, world):
    edit_record(linear_engine, inputs=[{"name": "x", "dtype": "int32", "shape": [None, 6]}])
    assert_refused_with_rebuild(linear_engine, "has the tensors")


@pytest.mark.parametrize(
    "fields",
    [
        {"batch": {"min": 1, "opt": 4, "max": 2**30}},
        {"batch": None},
        {"inputs": [{"name": "x", "dtype": "float32", "shape": [None, 2**40]}], "manifest": None},
        {"inputs": [{"name": "x", "dtype": "float32", "shape": [2**40, 6]}]},
    ],
)
def test_sizes_in_a_sidecar_that_are_not_the_engines_are_refused_before_any_allocation(linear_engine, world, fields):
    edit_record(linear_engine, **fields)
    with pytest.raises(DgdeployError, match=r"linear\.engine does not take the sizes"):
        Session.load(linear_engine)
    assert "cuMemAlloc" not in world.cuda.calls


@pytest.mark.parametrize(
    ("method", "setting"), [("deserialize_cuda_engine", "--precision"), ("create_execution_context", "--max-batch")]
)
def test_running_out_of_memory_names_the_setting_to_lower(linear_engine, world, method, setting):
    world.failing.add(method)
    world.reason = ": Error Code 2: OutOfMemory"
    with pytest.raises(DgdeployError, match=f"OutOfMemory.*lower {setting}"):
        Session.load(linear_engine)


def test_a_tensor_that_tensorrt_keeps_on_the_cpu_is_refused(linear_engine, world):
    world.on_host.add("output_1")
    with pytest.raises(DgdeployError, match=r"'output_1' of .* is kept on the CPU"):
        Session.load(linear_engine)


def test_each_load_runs_the_probe_and_writes_nothing(linear_engine, world, tmp_path):
    def snapshot():
        return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in (folder, *folder.iterdir())}

    folder = linear_engine.parent
    before = snapshot()
    Session.load(linear_engine).close()
    world.model = graphs.linear(tmp_path / "wrong.onnx", weights=graphs.WEIGHTS[::-1].copy())
    assert_refused_with_rebuild(linear_engine, "fails its probe", CheckFailedError)
    assert snapshot() == before  # so a read-only disk makes no difference


@pytest.mark.parametrize(
    "method",
    [
        "create_runtime_config",
        "create_runtime_cache",
        "set_runtime_cache",
        "create_execution_context",
        "set_input_shape",
        "set_tensor_address",
        "execute_async_v3",
    ],
)
def test_a_failure_in_a_return_value_is_an_error(linear_engine, world, method):
    world.failing.add(method)
    with pytest.raises(DgdeployError, match=f"simulated failure of {method}"):
        Session.load(linear_engine)


def test_an_output_whose_shape_depends_on_the_data_is_refused(linear_engine, world, tmp_path):
    text = "g (float[N, 6] x) => (float[N, ?] output_0, float[N, 6] output_1) { output_0 = Relu(x) output_1 = Neg(x) }"
    world.model = graphs.save(tmp_path / "ragged.onnx", text)
    with pytest.raises(DgdeployError, match="'output_0' does not follow"):
        Session.load(linear_engine)


@pytest.mark.parametrize(("name", "launches"), [("tensorrt", 7), ("tensorrt-rtx", 0)])
def test_a_large_batch_is_split_over_two_streams_and_only_classic_tensorrt_is_captured(
    linear_engine, world, name, launches
):
    record = read_record(linear_engine).model_copy(update={"backend": name})
    with Session(TensorRtBackend(b"plan", record, linear_engine, "cuda:0")) as session:
        session.run({"x": graphs.rows(9)})  # which tries the rows, and leaves one stream ready for full batches
        world.cuda.calls.clear()
        graphs.assert_linear(session.run({"x": graphs.rows(67)}), graphs.rows(67))
    assert world.cuda.most_streams_at_work == 2
    assert world.cuda.calls.count("cuGraphLaunch") == launches


def test_a_session_that_is_never_closed_frees_the_gpu(linear_engine, world):
    session = Session.load(linear_engine)
    assert world.cuda.leaks
    del session
    gc.collect()
    assert not world.cuda.leaks


def test_an_engine_needs_a_gpu_its_own_backend_and_a_recent_driver(linear_engine):
    with no_gpu(), pytest.raises(DgdeployError, match="runs only on an NVIDIA GPU, and no NVIDIA driver"):
        Session.load(linear_engine)
    with machine(RTX_4090):
        with pytest.raises(DgdeployError, match="--device cpu was given"):
            Session.load(linear_engine, device="cpu")
        with pytest.raises(DgdeployError, match=r"built by tensorrt-rtx, not tensorrt.*--backend tensorrt --opt"):
            Session.load(linear_engine, "tensorrt")
    with machine(RTX_4090, cuda_version=11080), pytest.raises(DgdeployError, match=r"driver supports only 11\.8"):
        Session.load(linear_engine)


def test_the_stand_in_rejects_what_the_real_class_would():
    context = Like(trt.IExecutionContext, stand_in=None)
    with pytest.raises(AttributeError, match=r"type object .*tensorrt_rtx"):
        context.execute_async_v2(1)
    for arguments in (("x",), (0, (1, 6)), ("x", (1, 6), 0)):
        with pytest.raises(AssertionError, match="does not take"):
            context.set_input_shape(*arguments)
