import os
import random
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from dgdeploy.files import stamp
from dgdeploy.runtime import Session
from dgdeploy.runtime.prediction import job
from dgdeploy.runtime.prediction.journal import Job, journal_path, open_journal
from dgdeploy.runtime.prediction.rows import read_file
from tests import faults
from tests.predict_faults import save_every_row, signal_after

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = FIXTURES / "format-2/int8.onnx"


@pytest.fixture
def arguments(tiny_data, tmp_path):
    images = shutil.copytree(tiny_data / "day", tmp_path / "images")
    (images / "bars/cut.png").write_bytes(b"\x89PNG")
    return ["predict", MODEL, images, "--top-k", "2", "--min-confidence", "0.9", "--batch-size", "1", "--device", "cpu"]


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
        accident = partial(signal_after, function, draw(2, 30), draw(1, 100), fault)
        stopped = faults.run(*arguments, "--out", out, *options, prepare=[save_every_row, accident])
        assert (stopped.status in (-fault, 128 + fault), out.exists()) == (True, False), stopped.stderr
    resumed = cli(*arguments, "--out", out, "--resume")
    assert (resumed.status, list(read_file(out))) == (1, list(read_file(whole)))
    assert "after 49 input" in resumed.stderr
    assert resumed.stderr.splitlines()[-3:] == unbroken.stderr.splitlines()[-3:]  # the counts, and the shift
    assert list(out.parent.iterdir()) == [out]
    assert "already been finished" in cli(*arguments, "--out", out, "--resume").stderr


def test_a_full_disk_keeps_the_work_for_the_same_request_alone(cli, arguments, tmp_path):
    out = tmp_path / "out.csv"
    request = [*arguments[:3], arguments[2], arguments[2], *arguments[3:], "--out", out]
    full = faults.run(*request, prepare=[save_every_row, faults.full_disk(80 * 1024)])
    assert (full.status, "free space" in full.stderr, out.exists()) == (2, True, False)
    request.append("--resume")
    for cause, changed in {
        "another model": ["predict", FIXTURES / "format-1/int8.onnx", *request[2:]],
        "other inputs": [*request, tmp_path / "images/bars"],
        "--top-k 2": [*request, "--top-k", 3],
        "--min-confidence 0.9": [*request, "--min-confidence", 0.5],
        "no --bit-depth": [*request, "--bit-depth", 12],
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


def test_a_file_that_another_command_finished_while_this_one_loaded_is_kept(cli, arguments, tmp_path, monkeypatch):
    out, job_of = tmp_path / "out/labels.csv", Job.of
    out.parent.mkdir()
    monkeypatch.setattr(Job, "of", lambda *given, **named: out.write_text("theirs") and job_of(*given, **named))
    status, _, stderr = cli(*arguments, "--out", out)
    assert (status, "already exists" in stderr, out.read_text()) == (2, True, "theirs")
    assert list(out.parent.iterdir()) == [out]  # a journal would let --resume replace it


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_finished_file_is_not_taken_for_images_that_have_changed_since(cli, arguments, tmp_path, is_copied):
    out, last = tmp_path / "out.csv", tmp_path / "images/stripes/day15.png"
    cli(*arguments, "--out", out)
    if is_copied:  # which leaves its attributes behind
        out = Path(shutil.copyfile(out, tmp_path / "copy.csv"))
    os.utime(last, (0, 2**33))  # as from a camera whose clock is wrong
    assert "already been finished" in cli(*arguments, "--out", out, "--resume").stderr
    shutil.copyfile(tmp_path / "images/bars/day0.png", last)
    os.utime(last, (0, 0))  # as from an old archive
    assert "is not from this model" in cli(*arguments, "--out", out, "--resume").stderr


def cut_short(arguments, out, rows=20):
    faults.run(*arguments, "--out", out, prepare=[save_every_row, partial(signal_after, "_save", rows + 1, 1, 9)])


def test_saved_progress_goes_only_with_force(cli, arguments, tmp_path):
    cut_short(arguments, out := tmp_path / "out.csv")
    status, _, stderr = cli(*arguments, "--out", out)
    assert (status, "20 of its rows are saved" in stderr, out.exists()) == (2, True, False)
    shutil.copy(journal_path(out), journal_path(tmp_path / "again.csv"))
    assert "after 20 input" in cli(*arguments, "--out", out, "--resume").stderr
    assert "Resuming" not in cli(*arguments, "--out", tmp_path / "again.csv", "--force").stderr
    assert (tmp_path / "again.csv").read_text() == out.read_text()


def test_a_job_stops_when_its_folders_go_away_and_carries_on_when_they_are_back(cli, arguments, tmp_path, monkeypatch):
    images, out, whole = tmp_path / "images", tmp_path / "out.csv", cli(*arguments)
    with monkeypatch.context() as patched:
        patched.setattr("dgdeploy.runtime.prediction.journal.SECONDS_BETWEEN_SAVES", 0)
        patched.setattr("dgdeploy.data.pixels.usable_cores", lambda: 1)
        patched.setattr("dgdeploy.runtime.classifier.usable_cores", lambda: 1)
        patched.setattr(
            job, "stamp", lambda path: (path.name == "day3.png" and images.rename(tmp_path / "away"), stamp(path))[1]
        )
        status, _, stderr = cli(*arguments, "--out", out)
    assert (status, "cannot be read" in stderr, out.exists()) == (2, True, False)
    (tmp_path / "away").rename(images)
    resumed = cli(*arguments, "--out", out, "--resume")
    assert "after 0 input" not in resumed.stderr and out.read_text() == whole.stdout
    assert resumed.stderr.splitlines()[-3:] == whole.stderr.splitlines()[-3:]  # the counts, and the shift


@pytest.mark.parametrize("how", ["moved", "unmounted", "named one by one"])
def test_a_job_stops_when_its_last_folder_goes_away(cli, arguments, tmp_path, monkeypatch, how):
    last, out = tmp_path / "images/stripes", tmp_path / "out.csv"
    inputs = sorted(last.iterdir()) if how == "named one by one" else [last]
    request = [*arguments[:2], tmp_path / "never/there.png", tmp_path / "images/discs", *inputs, *arguments[3:]]
    whole = cli(*request).stdout

    def taking_away(path):
        if path == last / "day3.png":
            last.rename(tmp_path / "away")
            if how == "unmounted":
                last.mkdir()
        return stamp(path)

    with monkeypatch.context() as patched:
        patched.setattr(job, "stamp", taking_away)
        status, _, stderr = cli(*request, "--out", out)
    assert (status, "stripes cannot be read" in stderr, out.exists()) == (2, True, False)
    (tmp_path / "away").replace(last)
    assert "after 0 input" not in cli(*request, "--out", out, "--resume").stderr
    assert out.read_text() == whole


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_finished_file_gets_the_labels_of_images_that_can_now_be_read(cli, arguments, tmp_path, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    out, whole = tmp_path / f"out.{suffix}", tmp_path / f"whole.{suffix}"
    assert cli(*arguments, "--out", out).status == 1
    shutil.copy(tmp_path / "images/bars/day0.png", tmp_path / "images/bars/cut.png")
    status, _, stderr = cli(*arguments, "--out", out, "--resume")
    cli(*arguments, "--out", whole)
    assert (status, list(read_file(out))) == (0, list(read_file(whole)))
    assert "each is checked" not in stderr


def test_an_earlier_releases_journal_is_matched_to_its_model_by_its_rows(cli, arguments, tmp_path):
    cut_short(arguments, out := tmp_path / "out.csv")
    with closing(sqlite3.connect(journal_path(out))) as database, database:
        database.execute(
            "UPDATE job SET settings = "
            "json_set(json_remove(settings, '$.release', '$.bit_depth'), '$.format_version', 2, '$.model', 'earlier')"
        )
    request = [*arguments[2:], "--out", out, "--resume"]
    assert "started with another model" in cli("predict", FIXTURES / "format-1/int8.onnx", *request).stderr
    assert "after 20 input" in cli("predict", MODEL, *request).stderr
    assert out.read_text() == cli(*arguments).stdout


@pytest.mark.parametrize(
    "accident",
    [
        faults.signal_at_file_operation,
        partial(faults.signal_at_file_operation, number=signal.SIGINT),
        faults.no_space_at_file_operation,
    ],
    ids=["kill", "ctrl-c", "full"],
)
def test_an_output_that_is_being_replaced_is_always_the_old_one_or_the_new(cli, tmp_path, accident):
    request = ["predict", MODEL, FIXTURES / "format-2/images", "--device", "cpu"]
    old, new = cli(*request, "--top-k", 2).stdout, cli(*request).stdout
    seen = set()
    for nth in count(1):
        out = tmp_path / f"{nth}/out.csv"
        out.parent.mkdir()
        out.write_text(old)
        status, _, stderr = faults.run(*request, "--out", out, "--force", prepare=[accident(nth, out.parent)])
        seen.add(out.read_text())
        assert "Traceback" not in stderr
        assert (cli(*request, "--out", out, "--resume").status, out.read_text()) == (0, new)
        if status == 0:
            break
    assert seen == {old, new}


def test_kills_at_random_moments_leave_every_input_exactly_once(cli, arguments, tmp_path):
    request, out = [*arguments[:2], *[arguments[2]] * 6, *arguments[3:]], tmp_path / "out.csv"
    whole = cli(*request).stdout
    for seed, number in enumerate([signal.SIGKILL, signal.SIGINT] * 3):
        with faults.Running(*request, "--out", out, "--resume", prepare=[save_every_row]) as command:
            stderr = command.stop(number, when=journal_path(out).exists, within=0.6, seed=seed).stderr
        assert "error:" not in stderr
        assert not out.exists() or out.read_text() == whole
    cli(*request, "--out", out, "--resume")
    assert out.read_text() == whole


ATTEMPTS = 140
JUNK = [None, 7, "", "[]", "{}", "null", "[1, 2, 3, 4]", "[" * 5000, b"\xff", "[1, [1, [], 1e999], [1], []]"]


def test_a_damaged_journal_is_refused_by_name_or_gives_each_input_its_row(cli, tmp_path, monkeypatch):
    session = Session.load(MODEL, device="cpu")
    monkeypatch.setattr(session, "close", lambda: None)
    monkeypatch.setattr(Session, "of", lambda *_, **__: session)  # loading would take most of the time
    images, out = FIXTURES / "format-2/images", tmp_path / "out.csv"
    request = ["predict", MODEL, images, images, "--top-k", 2, "--device", "cpu", "--out", out, "--resume"]
    faults.run(*request, prepare=[save_every_row, partial(signal_after, "_save", 5, 1, signal.SIGINT)])
    journal = journal_path(out)
    sound = journal.read_bytes()
    assert "after 4 input" in cli(*request).stderr
    paths = [row["path"] for row in read_file(out)]
    filled = [at for at, byte in enumerate(sound[:14000]) if byte]
    draw, refused = random.Random(0), 0
    for attempt in range(ATTEMPTS):
        out.unlink(missing_ok=True)
        at = draw.choice(filled)
        changed = [sound[:at] + bytes([draw.randrange(256)]) + sound[at + 1 :], sound[:at]]
        journal.write_bytes(sound if attempt < 4 * len(JUNK) else changed[attempt % 10 == 0])
        if attempt < 4 * len(JUNK):
            table, column = [("job", "settings"), ("job", "shift"), ("done", "stamp"), ("done", "prediction")][
                attempt % 4
            ]
            with closing(sqlite3.connect(journal)) as database, database:
                database.execute(f"UPDATE {table} SET {column} = ?", [JUNK[attempt // 4]])
        status, _, stderr = cli(*request)
        if status:
            refused += 1
            assert (status, out.name in stderr, "Unexpected" in stderr, out.exists()) == (2, True, False, False), stderr
        else:
            assert attempt >= 4 * len(JUNK)
            assert [row["path"] for row in read_file(out)] == paths
            assert {row["label"] for row in read_file(out)} <= {"bars", "discs", "stripes"}
    assert refused > ATTEMPTS / 2
