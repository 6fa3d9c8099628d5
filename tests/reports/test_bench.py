import json
import shutil

import pytest

from dgdeploy.evaluation.comparison import compare_models, loaded_models
from dgdeploy.reports.bench import bench_page
from tests.browser import AWKWARD_NAMES, open_page

QUICK = "--seconds", "0", "--device", "cpu"


def test_accuracy_is_that_of_eval_and_is_drawn_against_latency_and_size(cli, tiny_run, tiny_onnx, tiny_data, tmp_path):
    copy = shutil.copy(tiny_onnx, tmp_path / f"{AWKWARD_NAMES[0]}.onnx")
    arguments = "--data", tiny_data, "--batch-size", 2, "--report", tmp_path / "b.html", "--json"
    status, stdout, _ = cli("bench", tiny_run, copy, *QUICK, *arguments)
    headline = json.loads(cli("eval", tiny_onnx, tiny_data, "--json").stdout)
    assert status == 0
    assert [(row["accuracy"], row["count"], row["size_bytes"]) for row in json.loads(stdout)["results"]] == [
        (headline["accuracy"], 48, file.stat().st_size) for file in (tiny_run / "model.safetensors", copy)
    ]
    shown = open_page(tmp_path / "b.html")
    assert [text.split(".")[0] for text in shown.images] == [
        "Accuracy against latency, at batch 2",
        "Accuracy against size",
    ]
    assert "is the fastest" in shown.verdict and f"{copy} (fp32, onnxruntime, cpu)" in shown.text


def test_without_data_it_draws_latency_against_size(cli, tiny_onnx, tmp_path):
    assert cli("bench", tiny_onnx, *QUICK, "--report", tmp_path / "b.html").status == 0
    shown = open_page(tmp_path / "b.html")
    assert "--data adds it" in shown.verdict
    assert [text.startswith("Latency against size") for text in shown.images] == [True, True]


def test_each_model_runs_on_the_backends_that_read_it(cli, tiny_run, tiny_onnx):
    backends = "--backend", "onnxruntime", "--backend", "torch"
    rows = json.loads(cli("bench", tiny_run, tiny_onnx, *QUICK, *backends, "--batch-size", 1, "--json").stdout)
    assert [row["backend"] for row in rows["results"]] == ["torch", "onnxruntime"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--backend", "onnxruntime", "--backend", "torch"), "torch"),
        (("--backend", "onxruntime"), "Did you mean"),
        (("--domain", "ink"), "Pass --data"),
    ],
)
def test_an_option_that_would_go_unused_is_refused(cli, tiny_onnx, arguments, message):
    status, stdout, stderr = cli("bench", tiny_onnx, *QUICK, *arguments)
    assert (status, stdout, message in stderr) == (2, "", True)


def test_models_that_were_scored_on_different_images_are_not_ranked(tiny_onnx, tiny_data, caplog):
    with loaded_models([tiny_onnx, tiny_onnx], ["auto"], "cpu") as sessions:
        manifest = sessions[1].manifest
        other = manifest.classifier.model_copy(update={"source_domains": ["ink", "dusk"]})
        sessions[1].manifest = manifest.model_copy(update={"classifier": other})
        page = bench_page(compare_models(sessions, [1], 0, data=tiny_data), tiny_data)
    assert "do not compare" in caplog.text and "do not compare" in page.findings[-1]
    assert "Highest accuracy" not in [headline.label for headline in page.headlines]
