"""tests/commands/test_triton.py has what the command writes."""

import onnx
import pytest

from dgdeploy.errors import DgdeployError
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
