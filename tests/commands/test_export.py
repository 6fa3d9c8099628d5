import pytest


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("weights.pt", "neither a run folder nor a .pt2", "torch.export.save"),
        ("nowhere", "nowhere does not exist", "dgdeploy train"),
        ("program.pt2 --input float", "are for runs", "Leave them out"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_what_can(cli, tmp_path, monkeypatch, arguments, cause, remedy):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.pt").touch()
    status, stdout, stderr = cli("export", *arguments.split(), "--out", "model.onnx")
    assert (status, stdout, (tmp_path / "model.onnx").exists()) == (2, "", False)
    assert cause in stderr
    assert remedy in stderr
