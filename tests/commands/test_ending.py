"""How a command ends when something goes wrong around it."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from tests import faults

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
MODEL = FIXTURES / "int8.onnx"


@pytest.fixture(autouse=True)
def _buffered_output(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--help"],
        ["inspect", MODEL, "--json"],
        ["predict", MODEL, FIXTURES / "images", "--backend", "onnxruntime", "--device", "cpu"],
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_a_closed_pipe_ends_quietly(arguments):
    ended = faults.run(*arguments, prepare=[faults.closed_pipe(1)])
    assert (ended.status, ended.stderr) == (1, "")


@pytest.mark.parametrize(("target", "status", "message"), [("pipe", 1, ""), ("/dev/full", 2, "error: No space")])
def test_output_that_waits_in_a_buffer_until_the_end_fails_no_louder(target, status, message):
    """In a whole interpreter, since it is its exit that would complain."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, Path("/dev/full").open("w") as full:  # noqa: PTH123
        command = [sys.executable, "-m", "dgdeploy", "--version"]
        ended = subprocess.run(command, stdout=pipe if target == "pipe" else full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr[:15], ended.stderr.count("\n")) == (status, message, int(bool(message)))


def test_an_error_keeps_its_status_when_nobody_reads_it():
    assert faults.run("inspect", "gone.onnx", prepare=[faults.closed_pipe(1, 2)]).status == 2


def throw(error):
    raise error


def wrapped_interrupt(number):
    try:
        signal.raise_signal(number)
    except BaseException as interrupt:
        raise ImportError("initialization failed") from interrupt


def in_a_finaliser(action):
    type("Litter", (), {"__del__": lambda _: action()})()


def interrupt_in_a_finaliser(number):
    in_a_finaliser(partial(signal.raise_signal, number))
    faults.wait_until(partial(time.sleep, 0))  # for ever, unless the interruption comes back


def stray_errors():
    in_a_finaliser(partial(throw, ValueError("in a finaliser")))
    thread = threading.Thread(target=throw, args=[ValueError("in a thread")])
    thread.start()
    thread.join()
    sys.exit(0)


def instead_of_inspecting(accident):
    from dgdeploy.runtime import summary

    summary.summarise = lambda _: accident()


@pytest.mark.parametrize(
    ("accident", "status", "lines"),
    [
        *(
            (partial(accident, number), 128 + number, [])
            for accident in (signal.raise_signal, wrapped_interrupt, interrupt_in_a_finaliser)
            for number in (signal.SIGINT, signal.SIGTERM)
        ),
        (partial(throw, EOFError("cut short")), 2, ["error: Unexpected EOFError: cut short"]),
        (partial(throw, BaseException("a panic")), 2, ["error: Unexpected BaseException: a panic"]),
        (partial(throw, MemoryError()), 2, ["Lower --batch-size"]),
        (partial(throw, RuntimeError("CUDA error: out of memory")), 2, ["Lower --batch-size"]),
        (stray_errors, 0, ["warning: Unexpected ValueError: in a finaliser", "ValueError: in a thread"]),
    ],
)
def test_no_traceback_is_shown(accident, status, lines):
    ended = faults.run("inspect", MODEL, prepare=[partial(instead_of_inspecting, accident)])
    assert (ended.status, len(ended.stderr.splitlines())) == (status, len(lines)), ended.stderr
    assert all(expected in line for expected, line in zip(lines, ended.stderr.splitlines(), strict=True))


@pytest.mark.parametrize("arguments", ["--debug inspect gone.onnx", "inspect gone.onnx --debug"])
def test_debug_adds_the_traceback_and_changes_nothing_else(cli, arguments):
    plain, debugged = cli("inspect", "gone.onnx"), cli(*arguments.split())
    assert (debugged.status, debugged.stderr.startswith("Traceback")) == (plain.status, True)
    assert debugged.stderr.endswith(plain.stderr)


def test_debug_is_a_name_like_any_other_after_two_dashes(cli):
    assert cli("inspect", "--", "--debug").stderr.startswith("error: The model --debug does not exist")


@pytest.mark.parametrize(("closed", "left"), [("stderr", "stdout"), ("stdout", "stderr")])
def test_a_closed_stream_adds_nothing_to_the_other(closed, left):
    ended = faults.run("predict", MODEL, FIXTURES / "images", "--device", "cpu", prepare=[partial(close, closed)])
    assert ended.status == 0
    assert ("Labelled" in getattr(ended, left), "path,label" in getattr(ended, left)) == (
        left == "stderr",
        left == "stdout",
    )


def close(stream):
    """As Python finds it after a shell's `2>&-`."""
    setattr(sys, stream, None)
