import json
import shutil

import onnx
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.comparison import compare_models, loaded_models
from dgdeploy.reports.bench import bench_page
from tests.browser import AWKWARD_NAMES, open_page
from tests.commands.test_parity import emptied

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
    assert "ms for a batch of 2" in shown.verdict and f"{copy.name} (fp32, onnxruntime, cpu)" in shown.text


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


def with_sources(session, *domains):
    info = session.manifest.classifier.model_copy(
        update={"source_domains": list(domains), "training_digests": None, "validation_digests": None}
    )
    session.manifest = session.manifest.model_copy(update={"classifier": info})


def test_models_are_scored_on_the_images_that_are_new_to_all_of_them(tiny_onnx, tiny_data):
    with loaded_models([tiny_onnx, tiny_onnx], ["auto"], "cpu") as sessions:
        with_sources(sessions[1], "day")
        results = compare_models(sessions, [1], 0, data=tiny_data)
        assert [(list(one.quality.domains), one.unshared) for one in results] == [(["ink"], 0), (["ink"], 48)]
        assert results[0].quality.accuracy == results[1].quality.accuracy
        assert "48 image(s) that are no test of one" in bench_page(results, tiny_data).findings[-1]
        with_sources(sessions[1], "ink", "dusk")
        with pytest.raises(DgdeployError, match="none in common"):
            compare_models(sessions, [1], 0, data=tiny_data)


def test_namesakes_are_told_apart_and_unreadable_images_are_named(cli, tiny_onnx, tiny_data, tmp_path):
    for folder in ("may", "june"):
        (tmp_path / folder).mkdir()
    models = [shutil.copy(tiny_onnx, tmp_path / folder / "model.onnx") for folder in ("may", "june")]
    data = emptied(tiny_data, tmp_path, "ink/bars/ink2.png")
    arguments = "bench", *models, *QUICK, "--batch-size", 1, "--data", data
    status, stdout, _ = cli(*arguments, "--report", tmp_path / "b.html")
    shown = open_page(tmp_path / "b.html")
    assert status == 1 and all("Left out: 1 image(s)" in text for text in (stdout, shown.verdict))
    assert all(words in shown.text for words in ("may/model.onnx, june/model.onnx", "ink/bars/ink2.png"))
    rows = json.loads(cli(*arguments, "--json").stdout)["results"]
    assert [list(row["unreadable"]) for row in rows] == [[str(data / "ink/bars/ink2.png")]] * 2


def test_a_lost_domain_or_an_unknown_class_stops_it(cli, tiny_onnx, tiny_data, tmp_path):
    data = emptied(tiny_data, tmp_path, "ink/*/*")
    done = cli("bench", tiny_onnx, *QUICK, "--data", data)
    assert done.status == 2 and "the domain 'ink' cannot be read" in done.stderr
    shutil.copytree(tiny_data / "ink", data / "ink", dirs_exist_ok=True)
    (data / "ink/discs").rename(data / "ink/rings")
    assert cli("bench", tiny_onnx, *QUICK, "--data", data).status == 2
    done = cli("bench", tiny_onnx, *QUICK, "--data", data, "--skip-unknown-classes")
    assert done.status == 0 and "Left out: 16 image(s) of classes" in done.stdout


def test_a_models_size_counts_the_weights_that_it_keeps_in_other_files(cli, tiny_onnx, tmp_path):
    model = onnx.load(tiny_onnx)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (row,) = json.loads(cli("bench", tmp_path / "m.onnx", *QUICK, "--batch-size", 1, "--json").stdout)["results"]
    assert row["size_bytes"] == sum(file.stat().st_size for file in tmp_path.iterdir())
