"""A classifier as three Triton models, so that its clients get the confidences that `predict` gives.

An engine cannot be edited, and an ONNX file should stay the one that was checked. So the logits go through a second
model, and an ensemble joins the two under the classifier's name.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dgdeploy.manifest import ClassifierInfo
from dgdeploy.runtime.triton.config import ONNX_PLATFORM, Config, entries

LABELS = "labels.txt"
PROBABILITIES = "probabilities"


def ensemble_configs(network: Config) -> list[Config]:
    """The ensemble, which takes the network's name, then the network and the confidence model."""
    name, most = network["name"], network["max_batch_size"]
    (logits,) = (output for output in network["output"] if output["name"] == "logits")
    probabilities = logits | {"name": PROBABILITIES}
    parts = [
        network | {"name": f"{name}.network"},
        {
            "name": f"{name}.confidence",
            "platform": ONNX_PLATFORM,
            "max_batch_size": most,
            "input": [logits],
            "output": [probabilities],
            "instance_group": [{"kind": "KIND_CPU"}],
            # By default it would keep a thread spinning on each core.
            "parameters": entries({"intra_op_thread_count": {"string_value": "1"}}),
        },
    ]
    outputs = [
        output | {"label_filename": LABELS} if output["name"] in ("logits", PROBABILITIES) else output
        for output in (*network["output"], probabilities)
    ]
    ensemble = {
        "name": name,
        "platform": "ensemble",
        "max_batch_size": most,
        "input": network["input"],
        "output": outputs,
        "ensemble_scheduling": {"step": [_step(part) for part in parts]},
    }
    return [ensemble, *parts]


def confidence_model(info: ClassifierInfo) -> bytes:
    """An ONNX file that turns logits into calibrated probabilities."""
    logits, probabilities = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", len(info.classes)])
        for name in ("logits", PROBABILITIES)
    )
    nodes = [
        helper.make_node("Div", ["logits", "temperature"], ["calibrated"]),
        helper.make_node(
            {"softmax": "Softmax", "sigmoid": "Sigmoid"}[info.activation], ["calibrated"], [PROBABILITIES]
        ),
    ]
    temperature = numpy_helper.from_array(np.array(info.temperature or 1, np.float32), "temperature")
    graph = helper.make_graph(nodes, "confidence", [logits], [probabilities], [temperature])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def _step(part: Config) -> Config:
    maps = {
        f"{side}_map": entries({tensor["name"]: tensor["name"] for tensor in part[side]})
        for side in ("input", "output")
    }
    return {"model_name": part["name"], "model_version": -1} | maps
