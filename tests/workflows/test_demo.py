import json

from dgdeploy.runtime.backends import BACKENDS


def test_the_demo_runs_the_whole_chain_offline(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, stdout, _ = cli("demo", "--out", tmp_path, "--json", "--device", "cpu")
    result = json.loads(stdout)
    accuracy = {name: domain["accuracy"] for name, domain in result["evaluation"]["domains"].items()}
    assert (status, result["parity"]["passed"], len(result["images_per_second"])) == (0, True, 2)
    assert 0.4 < accuracy["photo"] < accuracy["ink"] - 0.05  # it transfers, and the shift is real
    assert (tmp_path / "digits.engine").exists() == BACKENDS["tensorrt-rtx"].installed
    assert f"right on {accuracy['photo']:.1%}" in (tmp_path / "evaluation.html").read_text(encoding="utf-8")
    assert len(result["skipped"]) == 1
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 600
    assert cli("demo", "--out", tmp_path).status == cli("demo", "--out", tmp_path / "run", "--force").status == 2
