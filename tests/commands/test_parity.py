import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from dgdeploy.runtime.backends import BACKENDS


def with_changed_input(model, layer, operator, change):
    """Apply `change` to the constant that a layer's node reads."""
    node = next(node for node in model.graph.node if f"{layer}/" in node.name and node.op_type == operator)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy()), tensor.name))


def with_changed_info(model, change):
    [entry] = model.metadata_props
    manifest = json.loads(entry.value)
    change(manifest["classifier"])
    entry.value = json.dumps(manifest)


def one_weight_moved(weights):
    weights[3, :, 1, 1] += 0.1
    return weights


FAULTS = {
    "layer2.0.conv1": lambda model: with_changed_input(model, "layer2.0.conv1", "Conv", one_weight_moved),
    "normalise": lambda model: with_changed_input(model, "normalise", "Sub", lambda mean: mean + 2),
    "layer1.0.conv2": lambda model: with_changed_input(model, "layer1.0.conv2", "Conv", lambda w: w * np.nan),
    "the order of the class names": lambda model: with_changed_info(model, lambda info: info["classes"].reverse()),
    "the decoding and resizing of images": lambda model: with_changed_info(
        model, lambda info: info["preprocessing"].update(interpolation="nearest")
    ),
}


def test_an_export_passes_at_three_batch_sizes(cli, tiny_run, tiny_onnx, tiny_data):
    status, stdout, _ = cli("parity", tiny_run, tiny_onnx, "--data", tiny_data, "--json")
    report = json.loads(stdout)
    assert (status, report["passed"], report["label_agreement"]) == (0, True, 1)
    assert (report["count"], report["batch_sizes"], list(report["domains"])) == (
        144,
        [1, 9, 32],
        ["day", "dusk", "ink"],
    )
    assert 0 < report["max_error"] < report["tolerance"] == 1e-3
    assert "FFT form" in report["reference"]


@pytest.mark.parametrize("reference", ["tiny_run", "tiny_onnx"])
@pytest.mark.parametrize("place", FAULTS)
def test_a_fault_is_caught_and_placed(cli, tiny_onnx, tiny_data, tmp_path, place, reference, request):
    model = onnx.load(tiny_onnx)
    FAULTS[place](model)
    onnx.save(model, tmp_path / "faulty.onnx")
    arguments = "parity", request.getfixturevalue(reference), tmp_path / "faulty.onnx", "--data", tiny_data / "day"
    status, stdout, _ = cli(*arguments, "--json")
    report = json.loads(stdout)
    assert (status, report["passed"], report["ties"], report["first_divergence"]) == (1, False, [], place)
    assert len(report["worst"]) == 5
    assert "tolerance" in report["failures"][0]


def test_wrong_features_fail_though_the_logits_are_right(cli, tiny_run, tiny_onnx, tmp_path):
    model = onnx.load(tiny_onnx)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["inner" if name == "features" else name for name in names]
    model.graph.node.append(onnx.helper.make_node("Neg", ["inner"], ["features"]))
    onnx.save(model, tmp_path / "faulty.onnx")
    [failure] = json.loads(cli("parity", tiny_run, tmp_path / "faulty.onnx", "--json").stdout)["failures"]
    assert "features" in failure


def test_a_changed_file_is_trusted_only_when_asked_and_if_its_probe_passes(cli, tiny_onnx, tmp_path):
    model = onnx.load(tiny_onnx)
    model.graph.name = "saved again"
    onnx.save(model, tmp_path / "renamed.onnx")
    with_changed_input(model, "layer2.0.conv1", "Conv", np.zeros_like)
    onnx.save(model, tmp_path / "damaged.onnx")
    assert cli("parity", tiny_onnx, tmp_path / "renamed.onnx").status == 0
    for command, *rest in (("parity", tiny_onnx), ("bench", "--seconds", 0)):
        assert cli(command, tmp_path / "renamed.onnx", *rest).status == 2
        assert cli(command, tmp_path / "renamed.onnx", *rest, "--accept-changed").status == 0
        status, stdout, stderr = cli(command, tmp_path / "damaged.onnx", *rest, "--accept-changed")
        assert (status, stdout, "changed since it was exported" in stderr) == (1, "", True)


def test_the_text_report_names_the_miss(cli, tiny_run, tiny_onnx, tmp_path):
    model = onnx.load(tiny_onnx)
    FAULTS["normalise"](model)
    onnx.save(model, tmp_path / "faulty.onnx")
    status, stdout, _ = cli("parity", tiny_run, tmp_path / "faulty.onnx")
    assert status == 1
    assert all(
        words in stdout for words in ("Parity FAILED", "would need a tolerance of", "diverges at: normalise", "Worst: ")
    )


def test_without_data_it_says_what_it_used(cli, tiny_run, tiny_onnx, tmp_path):
    assert "validation images" in cli("parity", tiny_run, tiny_onnx).stderr
    moved = shutil.copytree(tiny_run, tmp_path / "run")
    (moved / "images.json").write_text((moved / "images.json").read_text().replace(".png", ".gone"))
    status, stdout, stderr = cli("export", moved, "--out", tmp_path / "model.onnx", "--json")
    assert (status, json.loads(stdout)["parity"]["data"], "generated images" in stderr) == (0, "generated", True)


def test_generated_images_do_not_vouch_for_what_they_cannot_show(cli, tiny_onnx, tiny_export, tmp_path):
    model = onnx.load(tiny_onnx)
    FAULTS["the decoding and resizing of images"](model)
    onnx.save(model, tmp_path / "nearest.onnx")
    for other, words in ((tmp_path / "nearest.onnx", "resize images differently"), (tiny_export("fp16"), "An FP16")):
        done = cli("parity", tiny_onnx, other)
        assert done.status == 2 and words in done.stderr and "Pass --data" in done.stderr


def test_parity_and_bench_keep_to_the_batches_that_a_model_takes(cli, tiny_onnx, tmp_path):
    model = onnx.load(tiny_onnx)
    manifest = json.loads(model.metadata_props[0].value)
    manifest["export"]["max_batch"] = 5
    model.metadata_props[0].value = json.dumps(manifest)
    onnx.save(model, limited := tmp_path / "limited.onnx")
    assert json.loads(cli("parity", limited, limited, "--json").stdout)["batch_sizes"] == [1, 2, 5]
    rows = json.loads(cli("bench", limited, "--seconds", 0, "--json").stdout)["results"]
    assert [row["batch_size"] for row in rows] == [1, 5]


def emptied(tiny_data, tmp_path, pattern):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for path in data.glob(pattern):
        path.write_bytes(b"")
    return data


def test_a_few_unreadable_images_are_named_and_counted(cli, tiny_onnx, tiny_data, tmp_path):
    data = emptied(tiny_data, tmp_path, "ink/bars/ink[23].png")
    arguments, names = ("parity", tiny_onnx, tiny_onnx, "--data", data), [f"{data}/ink/bars/ink{n}.png" for n in "23"]
    status, stdout, stderr = cli(*arguments)
    assert (status, "Left out: 2 image(s)" in stdout) == (0, True) and all(name in stderr for name in names)
    report = json.loads(cli(*arguments, "--json").stdout)
    assert (report["count"], list(report["unreadable"])) == (142, names)


@pytest.mark.parametrize(
    ("pattern", "count", "lost"),
    [
        ("ink/*/*", 500, "the domain 'ink'"),
        ("ink/*/*", 2, "the domain 'ink'"),  # which the sample does not reach
        ("ink/*/ink[!0]*", 500, "the domain 'ink'"),
        ("*/discs/*", 9, "the class 'discs'"),
    ],
)
def test_a_lost_domain_or_class_stops_it(cli, tiny_onnx, tiny_data, tmp_path, pattern, count, lost):
    done = cli("parity", tiny_onnx, tiny_onnx, "--data", emptied(tiny_data, tmp_path, pattern), "--count", count)
    assert (done.status, done.stdout) == (2, "") and lost in done.stderr.splitlines()[-1]


def test_a_source_that_has_gone_since_training_stops_it(cli, tiny_run, tiny_onnx, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "images.json").write_text((run / "images.json").read_text().replace("/dusk/", "/unmounted/"))
    done = cli("parity", run, tiny_onnx)
    assert done.status == 2 and "the domain 'dusk'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("options", [("--backend", "torch", "--half"), ("--backend", "openvino")])
def test_any_backend_can_be_checked(cli, tiny_run, tiny_onnx, options):
    if not BACKENDS[options[1]].installed:
        pytest.skip(f"{options[1]} is not installed")
    report = json.loads(
        cli("parity", tiny_run, tiny_run if "torch" in options else tiny_onnx, *options, "--json").stdout
    )
    assert (report["passed"], report["precision"]) == (True, "fp16" if "--half" in options else "fp32")
