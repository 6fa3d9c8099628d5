"""What a model holds, read without running it."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from dgdeploy.runtime.artifact import graph_specs, open_artifact, read_onnx


def summarise(path: Path) -> dict[str, Any]:
    """Plain data. Of `graph`, `engine` and `manifest`, those that the format lacks are None."""
    artifact = open_artifact(path, accept_changed=True)  # nothing is run
    files = [file for file in path.iterdir() if file.is_file()] if path.is_dir() else [path]
    read_graph = {"onnx": _onnx_graph, "program": _program_graph}.get(artifact.format)
    engine = artifact.engine
    return {
        "path": str(path),
        "format": artifact.format,
        "needs_check": artifact.altered,
        "bytes": sum(file.stat().st_size for file in files),
        "graph": read_graph(path) if read_graph else None,
        "engine": engine.model_dump(exclude={"manifest"}) | {"probe": engine.check_status} if engine else None,
        "manifest": artifact.manifest.model_dump() if artifact.manifest else None,
    }


def _onnx_graph(path: Path) -> dict[str, Any]:
    from onnx.helper import tensor_dtype_to_np_dtype

    model = read_onnx(path)
    inputs, outputs = graph_specs(model, path)
    weights: Counter[str] = Counter()
    for tensor in model.graph.initializer:
        weights[tensor_dtype_to_np_dtype(tensor.data_type).name] += math.prod(tensor.dims)
    operators = Counter(f"{node.domain}.{node.op_type}".removeprefix(".") for node in model.graph.node)
    return {
        "inputs": [spec.model_dump() for spec in inputs],
        "outputs": [spec.model_dump() for spec in outputs],
        "operators": dict(operators.most_common()),
        "weights": dict(weights.most_common()),
        "opsets": {str(opset.domain) or "ai.onnx": opset.version for opset in model.opset_import},
        "ir_version": model.ir_version,
    }


def _program_graph(path: Path) -> dict[str, Any]:
    from dgdeploy.runtime.backends.pytorch.program import ProgramModule, load_program

    program = load_program(path)
    operators = Counter(str(node.target) for node in program.graph.nodes if node.op == "call_function")
    return {
        "inputs": [spec.model_dump() for spec in ProgramModule(program).inputs],
        "operators": dict(operators.most_common()),
    }
