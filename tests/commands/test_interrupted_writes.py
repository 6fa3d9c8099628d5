"""Real kills and full disks during `export` and `build`, each with --force over a good artifact."""

import shutil
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import onnx.parser
import onnx_ir
import pytest
import torch

from dgdeploy.export import tensor
from dgdeploy.export.translate import Translation
from dgdeploy.runtime import Session, build
from dgdeploy.runtime.artifact import graph_specs, open_artifact
from dgdeploy.runtime.stored.engine_record import FileDigest, read_engine, read_record, write_engine
from tests import faults
from tests.runtime import graphs

ACCIDENTS = {
    "SIGKILL": faults.signal_at_file_operation,
    "Ctrl-C": partial(faults.signal_at_file_operation, number=signal.SIGINT),
    "no space": faults.no_space_at_file_operation,
}
STATUSES = {"SIGKILL": -signal.SIGKILL, "Ctrl-C": 130, "no space": 2}
PAIR = ["model.engine", "model.engine.json"]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def skip_the_builder():
    build.build_in_child = lambda request, *_: request.batch.model_dump_json().encode()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    folder = tmp_path_factory.mktemp("built")
    model = graphs.with_probe(graphs.linear(folder / "linear.onnx"))
    assert faults.run("build", model, "--out", folder / "out/model.engine", "--device", "cpu").status == 0
    return folder


@pytest.fixture
def engine(built, tmp_path, scratch):
    """For batches of up to 64."""
    return shutil.copytree(built / "out", tmp_path / "out") / "model.engine"


@pytest.fixture
def rebuild(built, engine):
    return "build", built / "linear.onnx", "--out", engine, "--device", "cpu", "--force", "--max-batch"


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_a_build_that_stops_at_any_file_operation_leaves_a_matching_pair(engine, rebuild, accident):
    """Each attempt starts from what the last one left."""
    last, outcomes = 64, set()
    for nth in range(1, 64):
        ended = faults.run(*rebuild, nth, prepare=[skip_the_builder, ACCIDENTS[accident](nth, engine.parent)])
        largest = open_artifact(engine).engine.batch.max
        assert largest in (last, nth)
        assert "Traceback" not in ended.stderr
        if ended.status:
            assert ended.status == STATUSES[accident], ended.stderr
            outcomes.add(largest == nth)
        else:  # some failures are passed over, such as that of removing an old draft
            assert largest == nth
            if True in outcomes:
                break
        last = largest
    assert outcomes == {False, True}  # it was stopped on both sides of the engine's own rename
    assert names_in(engine.parent) == PAIR


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_real_build_that_is_stopped_at_a_random_moment_leaves_a_whole_engine(engine, rebuild, number):
    for seed in range(2):
        with faults.Running(*rebuild, 8) as command:
            children = Path(f"/proc/{command.pid}/task/{command.pid}/children")
            faults.wait_until(children.read_text)
            builder = children.read_text().split()[0]
            ended = command.stop(number, within=0.6, seed=seed + number)
            faults.wait_until(partial(has_ended, builder))
        assert ended.status in (0, -signal.SIGKILL, 130)
        assert "Traceback" not in ended.stderr
        assert open_artifact(engine).engine.batch.max in (8, 64)


def test_a_builder_that_says_nothing_ends_with_its_parent(rebuild, scratch, tmp_path):
    busy = tmp_path / "busy"
    (tmp_path / "tensorrt_rtx.py").write_text(
        f"import os, time\nopen({str(busy)!r}, 'w').write(str(os.getpid()))\ntime.sleep({2 * faults.PATIENCE})"
    )
    with faults.Running(*rebuild, 8, prepare=[partial(give_the_builder_alone, tmp_path)]) as command:
        command.stop(when=lambda: busy.exists() and busy.read_text())
        faults.wait_until(lambda: has_ended(busy.read_text()))
    assert not list(scratch.iterdir())


def give_the_builder_alone(folder):
    import tensorrt_rtx  # noqa: F401 - the command keeps the real one

    sys.path.insert(0, str(folder))


def test_a_full_disk_under_the_builder_is_named(engine, rebuild, scratch):
    ended = faults.run(*rebuild, 8, prepare=[faults.full_disk(engine.stat().st_size // 2)])
    assert (ended.status, f"Cannot write the engine to {scratch}" in ended.stderr) == (2, True), ended.stderr
    assert (read_record(engine).batch.max, names_in(engine.parent), names_in(scratch)) == (64, PAIR, [])


def test_two_builds_of_one_engine_take_turns(engine):
    record, finished = read_record(engine), []

    def write(plan):
        for _ in range(10):
            write_engine(engine, plan, record.model_copy(update={"engine": FileDigest.of(engine.name, plan)}))
        finished.append(plan)

    writers = [threading.Thread(target=write, args=[plan]) for plan in (b"one", b"two")]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, writers))
    assert (len(finished), read_engine(engine)[0], names_in(engine.parent)) == (2, finished[-1], PAIR)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "clip.pt2"
    torch.export.save(torch.export.export(torch.nn.Hardtanh(), (torch.ones(2, 6),)), path)
    return path


@pytest.fixture
def model(tmp_path):
    (tmp_path / "out").mkdir()
    return graphs.linear(tmp_path / "out/model.onnx")


def input_of(model):
    with Session.load(model, device="cpu") as session:
        return session.inputs[0].name


def skip_the_translation():
    """It takes seconds, and touches no file."""
    text = """<ir_version: 10, opset_import: ["": 18]> clip (float[2, 6] input) => (float[2, 6] output)
        <float low = {-1}, float high = {1}> { output = Clip(input, low, high) }"""
    graph = onnx.parser.parse_model(text)
    tensor.translate = lambda *_, **__: Translation(onnx_ir.from_proto(graph), "none", *graph_specs(graph))


@pytest.mark.parametrize("accident", ["SIGKILL", "Ctrl-C"])
def test_an_export_that_stops_at_any_file_operation_leaves_one_whole_model(program, model, accident):
    left = []
    while "input" not in left:
        for draft in model.parent.glob(".*"):  # or removing them would be what the next kills interrupt
            draft.unlink()
        prepare = [skip_the_translation, ACCIDENTS[accident](len(left) + 1, model.parent)]
        ended = faults.run("export", program, "--out", model, "--force", prepare=prepare)
        assert (ended.status, ended.stderr) == (STATUSES[accident], "")
        left.append(input_of(model))
    assert left[:4] == ["x"] * 4


@pytest.mark.parametrize(("number", "seed"), [(signal.SIGKILL, 0), (signal.SIGINT, 1), (signal.SIGINT, 2)])
def test_an_export_that_is_stopped_at_a_random_moment_leaves_one_whole_model(program, model, number, seed):
    with faults.Running("export", program, "--out", model, "--force") as command:
        ended = command.stop(number, within=0.8, seed=seed)
    assert ended.status in (0, 130, -number)
    assert "Traceback" not in ended.stderr
    assert input_of(model) in (["x", "input"] if ended.status else ["input"])


def test_an_export_to_a_full_disk_names_its_file_and_keeps_the_old_one(program, model):
    ended = faults.run(
        "export", program, "--out", model, "--force", prepare=[skip_the_translation, faults.full_disk(100)]
    )
    assert (ended.status, f"{model}. Check" in ended.stderr) == (2, True), ended.stderr
    assert (input_of(model), names_in(model.parent)) == ("x", ["model.onnx"])
