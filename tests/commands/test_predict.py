import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dgdeploy.runtime.prediction.rows import read_file
from tests.images import snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_rows_follow_the_inputs_and_a_bad_image_stops_nothing(cli, tiny_onnx, tiny_data, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    inputs = (
        tiny_data / "day/stripes/day0.png",
        tmp_path / "cut.png",
        tiny_data / "day/bars",
        tiny_data / "d*/discs/*1.png",
    )
    status, stdout, _ = cli("predict", tiny_onnx, *inputs, "--batch-size", 3)
    assert (status, stdout.splitlines()[0]) == (1, "path,label,confidence,error")
    assert [row["label"] for row in rows(stdout)] == ["stripes", "", *["bars"] * 16, *["discs"] * 4]
    assert [row["path"] for row in rows(stdout) if row["error"]] == [str(tmp_path / "cut.png")]


def test_the_three_formats_hold_the_same_rows(cli, tiny_onnx, tiny_data, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    for suffix in ("csv", "jsonl", "parquet"):
        assert (
            cli("predict", tiny_onnx, tiny_data / "ink", "--top-k", 3, "--out", tmp_path / f"out.{suffix}").status == 0
        )
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert records == parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert rows((tmp_path / "out.csv").read_text()) == [
        {k: "" if v is None else str(v) for k, v in r.items()} for r in records
    ]
    assert list(records[0])[3:] == ["error", "label_2", "confidence_2", "label_3", "confidence_3"]
    assert all(r["confidence"] + r["confidence_2"] + r["confidence_3"] == pytest.approx(1, abs=1e-5) for r in records)


def test_odd_names_stay_text_and_stay_paths(cli, tiny_onnx, tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", 'a,"b"\n.png', "日本.png", os.fsdecode(b"\xff.png")]
    for name in names:
        shutil.copy(tiny_data / "day/bars/day0.png", name)
    assert cli("predict", tiny_onnx, *names, "--out", "out.csv").status == 0
    written = [row["path"] for row in rows((tmp_path / "out.csv").read_text(encoding="utf-8"))]
    assert written == ["./=1+1.png", *names[1:3], r"\udcff.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere --out new.csv", "nowhere does not exist"),
        ("*.jpg --out new.csv", "No images match"),
        ("a.png --out old.csv", "already exists"),
        ("a.png --out new.xlsx", "wrong extension"),
        ("a.png --out new.csv --top-k 4", "Ask for 1 to 3"),
        ("a.png --out new.csv --min-confidence 80", "from 0 to 1"),
        ("a.png --out new.csv --min-confidence nan", "from 0 to 1"),
        ("a.png --out old.csv --resume", "not from this model"),
        ("a.png --resume", "Name it with --out"),
    ],
)
def test_a_bad_request_changes_nothing(cli, tiny_onnx, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text("mine")
    before = snapshot(tmp_path)
    status, _, stderr = cli("predict", tiny_onnx, *arguments.split(), "--backend", "onnxruntime", "--device", "cpu")
    assert (status, stderr.count("\n"), cause in stderr) == (2, 1, True), stderr
    assert snapshot(tmp_path) == before


def test_an_onnx_file_needs_no_torch(tiny_onnx, tiny_data):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "dgdeploy",
        "predict",
        tiny_onnx,
        tiny_data / "ink",
        "--device",
        "cpu",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported


def test_a_doubtful_image_keeps_its_confidences_and_loses_its_labels(cli, tiny_onnx, tiny_data, tmp_path):
    request = ["predict", tiny_onnx, tiny_data, "--top-k", 2]
    plain = [json.loads(line) for line in cli(*request, "--json").stdout.splitlines()]
    shares = sorted({row["confidence"] for row in plain})
    least = sum(shares[len(shares) // 2 :][:2]) / 2
    expected = [row | {"label": None, "label_2": None} if row["confidence"] < least else row for row in plain]
    status, _, stderr = cli(*request, "--min-confidence", least, "--out", tmp_path / "out.jsonl")
    assert (status, list(read_file(tmp_path / "out.jsonl"))) == (0, expected)
    assert f"Left {sum(row['label'] is None for row in expected)} image(s) unlabelled" in stderr
    labels = [row["label"] for row in rows(cli(*request, "--min-confidence", least).stdout)]
    assert labels == [row["label"] or "" for row in expected]


@pytest.mark.parametrize("model", ["run", "int8.onnx"])
def test_it_ends_with_the_shift_check(cli, tiny_data, model):
    model = FIXTURES / "format-2" / model
    for inputs, verdict in (("day", "no shift"), ("d*/bars", "no shift"), ("day/bars/day1.png", "too few")):
        status, stdout, stderr = cli("predict", model, tiny_data / inputs)
        assert (status, verdict in stderr.splitlines()[-1], "Shift" in stdout) == (0, True, False), stderr


def test_a_model_without_statistics_says_nothing_of_shift(cli, tiny_data):
    status, _, stderr = cli("predict", FIXTURES / "format-1/int8.onnx", tiny_data / "ink", "--min-confidence", 0.5)
    assert (status, "Shift" in stderr, "not calibrated" in stderr) == (0, False, True)


def test_a_terminal_is_not_sent_the_control_characters_of_a_name(cli, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    name, model = "\x1b[2J", FIXTURES / "format-2/int8.onnx"
    shutil.copy(FIXTURES / "format-2/images/bars.png", tmp_path / f"{name}.png")
    (tmp_path / f"{name}.txt").touch()
    monkeypatch.setattr(io, "StringIO", Terminal)
    done, refused = cli("predict", model, tmp_path, "--device", "cpu"), cli("predict", tmp_path / name, tmp_path)
    for shown in (done.stdout, done.stderr, refused.stderr):  # a row, a message and an error
        assert (name in shown, r"\x1b[2J" in shown) == (False, True)
