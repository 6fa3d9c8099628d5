"""The README's commands, on real images and pretrained weights."""

import json

import numpy as np
import onnxruntime

from dgdeploy.data.discovery import expand
from dgdeploy.data.pixels import load_many
from dgdeploy.data.run_images import read_run_images
from dgdeploy.runtime import Classifier


def test_the_quick_recipe_from_folders_to_labels(cli, pacs, tmp_path):
    def result(*arguments):
        status, stdout, stderr = cli(*arguments, "--json")
        assert status == 0, stdout + stderr
        return json.loads(stdout)

    run, model = tmp_path / "run", tmp_path / "pacs.onnx"
    assert result("train", pacs, "--target", "sketch", "--recipe", "quick", "--out", run)["val_accuracy"] >= 0.85
    assert result("export", run, "--data", pacs / "photo", "--out", model)["parity"]["passed"]
    parity = result("parity", run, model, "--data", pacs / "sketch")
    assert (parity["count"], parity["tolerance"]) == (500, 1e-3)
    sketch = result("eval", model, pacs, "--domain", "sketch")["domains"]["sketch"]
    assert (sketch["count"], sketch["seen"]) == (3929, False)
    assert sketch["accuracy"] >= 0.58
    assert sketch["shift"]["verdict"] == "shifted"
    held_out = [image.path for image in read_run_images(run).validation]
    status, _, stderr = cli("predict", model, *held_out[::4])
    assert (status, "no shift" in stderr) == (0, True)

    small = tmp_path / "int8.onnx"
    assert result("export", run, "--precision", "int8", "--data", pacs / "photo", "--out", small)["parity"]["passed"]
    plain = onnxruntime.InferenceSession(small, providers=["CPUExecutionProvider"])
    with Classifier.load(small, device="cpu") as classifier:
        sketches = list(expand(pacs / "sketch"))[::4]
        ours = [classifier.classes.index(row.label) for row in classifier.predict(sketches)]
        pixels = np.stack([image for _, image in load_many(sketches, classifier.info.preprocessing)])
    theirs = np.concatenate([plain.run(["logits"], {"images": part})[0] for part in np.array_split(pixels, 32)])
    assert np.mean(theirs.argmax(1) == ours) >= 0.999
