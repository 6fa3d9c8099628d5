"""The README's commands, on real images and pretrained weights."""

import json

from dgdeploy.data.run_images import read_run_images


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
