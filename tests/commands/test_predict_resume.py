import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dgdeploy.runtime.prediction_files import read_file
from dgdeploy.runtime.prediction_journal import open_journal

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = FIXTURES / "format-2/int8.onnx"
# The real command, saving often. It signals itself a moment after a function's nth call, or caps the size of files.
FAULTY = """
import os, resource, signal, sys
from dgdeploy.cli import main
from dgdeploy.runtime import prediction_journal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
prediction_journal.SECONDS_BETWEEN_SAVES = 0
fault, function, calls, moment = (int(word) if word.isdigit() else word for word in sys.argv[1:5])
del sys.argv[1:5]
def count(frame, event, _):
    global calls, moment
    calls -= (event, frame.f_code.co_name) == ("call", function)
    if calls <= 0 and (moment := moment - 1) == 0:
        os.kill(os.getpid(), fault)
if fault:
    sys.setprofile(count)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (moment, moment))
main()
"""


@pytest.fixture
def arguments(tiny_data, tmp_path):
    images = shutil.copytree(tiny_data / "day", tmp_path / "images")
    (images / "bars/cut.png").write_bytes(b"\x89PNG")
    return ["predict", MODEL, images, "--top-k", "2", "--min-confidence", "0.9", "--batch-size", "1", "--device", "cpu"]


def cut_short(arguments, fault, function, calls, moment):
    command = [sys.executable, "-c", FAULTY, *map(str, (int(fault), function, calls, moment)), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("suffix", "fault"), [("csv", signal.SIGKILL), ("jsonl", signal.SIGINT), ("parquet", signal.SIGKILL)]
)
def test_a_job_that_is_stopped_twice_ends_as_an_unbroken_one(cli, arguments, tmp_path, suffix, fault):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    whole, out = tmp_path / f"whole.{suffix}", tmp_path / f"out/broken.{suffix}"
    unbroken = cli(*arguments, "--out", whole)
    draw = random.Random(suffix).randrange
    for options, function in (([], "_save"), (["--resume"], "_row")):  # while predicting, then while writing the file
        stopped = cut_short([*arguments, "--out", out, *options], fault, function, draw(2, 30), draw(1, 100))
        assert (stopped.returncode in (-fault, 128 + fault), out.exists()) == (True, False), stopped.stderr
    resumed = cli(*arguments, "--out", out, "--resume")
    assert (resumed.status, list(read_file(out))) == (1, list(read_file(whole)))
    assert "after 49 input" in resumed.stderr
    assert resumed.stderr.splitlines()[-3:] == unbroken.stderr.splitlines()[-3:]  # the counts, and the shift
    assert list(out.parent.iterdir()) == [out]
    assert "already been finished" in cli(*arguments, "--out", out, "--resume").stderr


def test_a_full_disk_keeps_the_work_for_the_same_request_alone(cli, arguments, tmp_path):
    out = tmp_path / "out.csv"
    request = [*arguments[:3], arguments[2], arguments[2], *arguments[3:], "--out", out]
    full = cut_short(request, 0, "none", 0, 80 * 1024)
    assert (full.returncode, "free space" in full.stderr, out.exists()) == (2, True, False)
    request.append("--resume")
    for cause, changed in {
        "another model": ["predict", FIXTURES / "format-1/int8.onnx", *request[2:]],
        "other inputs": [*request, tmp_path / "images/bars"],
        "--top-k 2": [*request, "--top-k", 3],
        "--min-confidence 0.9": [*request, "--min-confidence", 0.5],
    }.items():
        status, _, stderr = cli(*changed)
        assert (status, f"was started with {cause}" in stderr) == (2, True), stderr
    added = Path(shutil.copy(tmp_path / "images/bars/day0.png", tmp_path / "images/bars/day0a.png"))
    assert "inputs have changed" in cli(*request).stderr
    added.unlink()
    assert "after 0 input" not in cli(*request).stderr
    assert out.read_text() == cli(*request[:-3]).stdout


def test_a_finished_file_from_another_request_is_left_alone(cli, arguments, tmp_path):
    request = [*arguments, "--out", tmp_path / "out.csv", "--resume"]
    cli(*request)
    written = (tmp_path / "out.csv").read_bytes()
    for changed in (
        ["predict", FIXTURES / "format-1/int8.onnx", *request[2:]],
        [*request, tmp_path / "images/bars"],
        [*request, "--top-k", 3],
        [*request, "--min-confidence", 1],
    ):
        status, _, stderr = cli(*changed)
        assert (status, "is not from this model" in stderr) == (2, True), stderr
    assert (tmp_path / "out.csv").read_bytes() == written


def test_a_finished_file_with_the_same_confidences_and_other_labels_is_not_ours(cli, arguments, tmp_path):
    out = tmp_path / "out.csv"
    request = [*arguments, "--min-confidence", 0, "--out", out, "--resume"]
    cli(*request)
    out.write_text(re.sub(r"(?<=\.png,)\w+", "rings", out.read_text()))
    assert "is not from this model" in cli(*request).stderr


def test_a_second_writer_is_refused(cli, arguments, tmp_path):
    with open_journal(tmp_path / "out.csv"):
        status, _, stderr = cli(*arguments, "--out", tmp_path / "out.csv")
    assert (status, "Another process is writing" in stderr) == (2, True)
