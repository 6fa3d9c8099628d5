"""tests/commands/test_triton.py has what the command writes."""

from dataclasses import replace

import onnx
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.triton.batching import batching_for
from dgdeploy.runtime.triton.repository import write_repository
from tests.runtime import graphs


@pytest.mark.parametrize("holder", ["export", "attribute"])
def test_a_model_is_never_copied_without_its_weights(tmp_path, holder):
    path = graphs.linear(tmp_path / "split.onnx")
    model = onnx.load(graphs.with_probe(path) if holder == "export" else path)
    if holder == "attribute":
        weights = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["weights"], value=weights))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    with pytest.raises(DgdeployError, match="weights in another file"):
        write_repository(path, tmp_path / "models")
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize(("axis", "joins"), [(1, True), (0, False)])
def test_an_engines_requests_are_joined_only_after_a_trial(tmp_path, linear_engine, axis, joins):
    from tests.runtime.simulated_tensorrt import simulated_tensorrt

    text = f"""m (float[N, 6] x) => (float[N, 6] output_0, float[N, 6] output_1) {{
        output_0 = Relu(x) output_1 = Softmax<axis = {axis}>(x) }}"""
    artifact = replace(open_artifact(linear_engine), manifest=None)
    with simulated_tensorrt(graphs.save(tmp_path / "m.onnx", text), max_batch=8):
        assert batching_for(artifact, artifact.engine.inputs, None) == (8 if joins else 0, joins)
