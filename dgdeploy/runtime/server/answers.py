"""Scores as HTTP responses."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from starlette.responses import Response

from dgdeploy.runtime.results import CONFIDENCE_DIGITS, Scores
from dgdeploy.runtime.server.infer_request import JSON_LENGTH_HEADER, InferRequest, Output
from dgdeploy.runtime.server.limits import Refusal
from dgdeploy.runtime.server.served_model import ServedModel
from dgdeploy.runtime.triton.config import VERSION

_encode = json.JSONEncoder(separators=(",", ":")).encode


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(content), status, headers, "application/json")


def refusal_response(refusal: Refusal) -> Response:
    return json_response({"error": str(refusal)}, refusal.status, refusal.headers)


def classify_response(names: list[str], scores: list[Scores], model: ServedModel, top_k: int) -> Response:
    rows = []
    for name, one in zip(names, scores, strict=True):
        ranked = one.prediction(model.classes, top_k, 0).top
        top = [{"label": label, "confidence": round(confidence, CONFIDENCE_DIGITS)} for label, confidence in ranked]
        best = top[0] if top else {"label": None, "confidence": None}
        rows.append({"name": name, **best, "top": top, "error": one.error})
    return json_response({"model": model.file_name, "predictions": rows})


def infer_response(request: InferRequest, scores: list[Scores], model: ServedModel) -> Response:
    # A tensor has no way to leave a row out, so rows of zeros go only to a client that reads why.
    if not any(output.name == "error" for output in request.outputs or ()):
        for index, one in enumerate(scores):
            if one.error:
                raise Refusal(f"Image {index}: {one.error}", "To get the others' answers, ask for the output 'error'.")
    outputs, binary = [], []
    all_binary = request.parameters is not None and request.parameters.binary_data_output
    for output in request.outputs or [Output(name=name) for name in model.outputs]:
        values = _values(output, scores, model)
        is_text = values.dtype == object
        tensor: dict[str, Any] = {"name": output.name, "datatype": "BYTES" if is_text else "FP32"}
        tensor["shape"] = values.shape
        as_binary = output.settings.binary_data
        if all_binary if as_binary is None else as_binary:
            binary.append(b"".join(map(_with_length, values.flat)) if is_text else values.tobytes())
            tensor["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            tensor["data"] = values.ravel().tolist()
        outputs.append(tensor)
    content = {"model_name": model.name, "model_version": VERSION, "id": request.id or "", "outputs": outputs}
    if not binary:
        return json_response(content)
    head = _encode(content).encode()
    return Response(b"".join([head, *binary]), 200, {JSON_LENGTH_HEADER: str(len(head))}, "application/octet-stream")


def _values(output: Output, scores: list[Scores], model: ServedModel) -> np.ndarray:
    if output.name == "error":
        return np.array([[one.error or ""] for one in scores], object)
    if output.name == "label":
        return np.array([[one.prediction(model.classes, 1, 0).label or ""] for one in scores], object)
    blank = np.zeros(model.outputs[output.name].shape[1] or 0)
    values = np.array([blank if one.error else getattr(one, output.name) for one in scores], np.float32)
    if not (count := output.settings.classification):
        return values

    def ranked(row: np.ndarray) -> list[str]:
        best = (-row).argsort(kind="stable")[: min(count, len(row))]
        return [f"{row[at]:f}:{at}" + ("" if output.name == "features" else f":{model.classes[at]}") for at in best]

    texts = np.array([ranked(row) for row in values], object)
    texts[[one.error is not None for one in scores]] = ""
    return texts


def _with_length(text: str) -> bytes:
    content = text.encode(errors="backslashreplace")
    return len(content).to_bytes(4, "little") + content
