import json
from contextlib import suppress

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import ONNX_METADATA_KEY
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import graph_specs, open_artifact
from dgdeploy.runtime.stored.engine_record import sidecar_path
from tests.runtime import graphs

# As version 0.1.0 wrote it. Sidecars in users' hands must stay readable, so never edit this to make a test pass.
FORMAT_1 = """{
  "format_version": 1, "backend": "tensorrt", "tensorrt_version": "10.3.0",
  "target": {"gpu": "Orin", "compute_capability": "8.7", "platform": "linux-aarch64"},
  "batch": {"min": 1, "opt": 32, "max": 64},
  "inputs": [{"name": "x", "dtype": "float32", "shape": [null, 6]}],
  "outputs": [{"name": "y", "dtype": "float32", "shape": [null, 4]}],
  "engine": {"name": "m.engine", "size": 3,
             "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
  "source": {"name": "m.onnx", "size": 0,
             "sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
  "checked_on": null, "manifest": null
}"""


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "renamed.engine").write_bytes(b"abc")
    (tmp_path / "renamed.engine.json").write_text(FORMAT_1)
    return tmp_path / "renamed.engine"


def test_the_first_sidecar_format_is_read(engine):
    artifact = open_artifact(engine)
    assert (artifact.plan, artifact.engine.target.gpu, artifact.engine.batch.max) == (b"abc", "Orin", 64)


@pytest.mark.parametrize("field", json.loads(FORMAT_1))
def test_no_default_stands_in_for_a_lost_field(engine, field):
    sidecar_path(engine).write_text(json.dumps({k: v for k, v in json.loads(FORMAT_1).items() if k != field}))
    with pytest.raises(DgdeployError, match=f"damaged.*{field}"):
        open_artifact(engine)


def test_a_later_format_and_a_missing_sidecar_are_explained(engine):
    sidecar_path(engine).write_text('{"format_version": 99}')
    with pytest.raises(DgdeployError, match="Upgrade dgdeploy"):
        open_artifact(engine)
    sidecar_path(engine).unlink()
    with pytest.raises(DgdeployError, match=r"no renamed\.engine\.json beside it.*dgdeploy build"):
        open_artifact(engine)


def test_the_manifest_is_the_one_that_onnx_itself_reads(linear_onnx, tmp_path):
    model = onnx.load(linear_onnx)
    (stored,) = (entry.value for entry in model.metadata_props)
    onnx.helper.set_model_props(model, {"before": "", ONNX_METADATA_KEY: stored, "after": "é"})
    onnx.save(model, tmp_path / "more.onnx")
    assert open_artifact(tmp_path / "more.onnx").manifest.model_dump_json() == stored
    assert open_artifact(graphs.linear(tmp_path / "plain.onnx")).manifest is None


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs\n", b"PK\x03\x04" + bytes(50)])
def test_a_file_that_is_not_onnx_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(DgdeployError, match="damaged, or is not an ONNX file"):
        open_artifact(tmp_path / "model.onnx")


@given(kept=st.integers(0, 400), tail=st.binary(max_size=8))
def test_a_cut_onnx_file_is_refused_or_still_right(linear_onnx, kept, tail):
    cut = linear_onnx.with_name("cut.onnx")
    cut.write_bytes(linear_onnx.read_bytes()[:kept] + tail)
    outputs = None
    with suppress(DgdeployError):
        outputs = Session.load(cut, device="cpu").run({"x": graphs.rows(2)})
    if outputs is not None:
        graphs.assert_linear(outputs, graphs.rows(2))


def test_weights_that_are_listed_as_inputs_are_not_fed(linear_onnx):
    model = onnx.load(linear_onnx)
    model.graph.input.append(onnx.helper.make_tensor_value_info("weights", onnx.TensorProto.FLOAT, [6, 4]))
    assert [spec.name for spec in graph_specs(model)[0]] == ["x"]


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.onnx", "does not exist"), (".", "not a run"), ("a.txt", "not a model")]
)
def test_other_paths_are_refused(tmp_path, name, cause):
    (tmp_path / "a.txt").touch()
    with pytest.raises(DgdeployError, match=cause):
        open_artifact(tmp_path / name)
