"""An inference request of the Open Inference Protocol, with Triton's binary and classification extensions."""

import base64
import math
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from dgdeploy.errors import listing, suggestion
from dgdeploy.manifest import TensorSpec, first_problem
from dgdeploy.runtime.server.batcher import Image
from dgdeploy.runtime.server.limits import Limits, Refusal, unknown_parameter
from dgdeploy.runtime.server.served_model import ServedModel
from dgdeploy.runtime.triton.config import DATATYPES, wire_shape

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"


class Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", protected_namespaces=())

    @model_validator(mode="after")
    def _knows_every_field(self) -> "Message":
        for name, value in (self.model_extra or {}).items():
            if name.startswith("shared_memory"):
                raise Refusal("The request names shared memory, which is not supported", "Send the data in the body.")
            if value is not None:  # some clients write out the fields that were not set
                raise unknown_parameter(name, type(self).model_fields)
        return self


class Parameters(Message):
    content_type: str | None = None  # MLServer's clients add it, and the datatype says as much


class InputParameters(Parameters):
    binary_data_size: NonNegativeInt | None = None


class OutputParameters(Parameters):
    binary_data: bool | None = None
    classification: NonNegativeInt = 0


class RequestParameters(Parameters):
    binary_data_output: bool = False
    # Triton's clients send these to its scheduler. None can change the answer of a model that keeps no state.
    priority: int | None = None
    timeout: int | None = None
    sequence_id: int | str | None = None
    sequence_start: bool | None = None
    sequence_end: bool | None = None


class Input(Message):
    name: Annotated[str, Field(max_length=256)]
    shape: Annotated[list[NonNegativeInt], Field(min_length=1, max_length=8, fail_fast=True)]
    datatype: Annotated[str, Field(max_length=16)]
    data: list[Any] | None = None
    parameters: InputParameters | None = None


class Output(Message):
    name: Annotated[str, Field(max_length=256)]
    parameters: OutputParameters | None = None

    @property
    def settings(self) -> OutputParameters:
        return self.parameters or NO_PARAMETERS


class InferRequest(Message):
    id: str | None = None
    model_name: str | None = None  # KServe's client repeats it here. The path decides
    parameters: RequestParameters | None = None
    inputs: Annotated[list[Input], Field(min_length=1, max_length=1, fail_fast=True)]
    outputs: Annotated[list[Output], Field(max_length=16, fail_fast=True)] | None = None


NO_PARAMETERS = OutputParameters()


def parse_request(
    body: bytes, json_length: str | None, model: ServedModel, limits: Limits
) -> tuple[InferRequest, list[Image]]:
    length = len(body) if json_length is None else whole_number(json_length, JSON_LENGTH_HEADER, len(body))
    if length > limits.json_bytes:
        raise Refusal(f"The JSON is over the limit of {limits.json_bytes:,} bytes", "Send the data as binary.", 413)
    try:
        request = InferRequest.model_validate_json(body[:length])
    except ValidationError as error:
        cause = f"This is not an inference request ({first_problem(error)})"
        raise Refusal(cause, "Follow version 2 of the Open Inference Protocol, with one input.") from error
    for output in request.outputs or ():
        if output.name not in model.outputs:
            raise Refusal(f"The model has no output {output.name!r}", suggestion(output.name, model.outputs))
        if output.settings.classification and model.outputs[output.name].dtype == "object":
            raise Refusal(f"The output {output.name!r} is text, so it has no top classes", "Ask that of 'logits'.")
    (tensor,), binary = request.inputs, memoryview(body)[length:]
    _require_fit(tensor, model.input, limits)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size or 0) != len(binary) or (size is None) == (tensor.data is None):
        raise Refusal(
            f"The input's data is missing or given twice, or its binary_data_size is not the {len(binary)} bytes sent",
            f"Give either `data`, or that parameter and the header {JSON_LENGTH_HEADER}.",
        )
    images = _files(tensor, binary) if tensor.datatype == "BYTES" else _rows(tensor, binary, model.input)
    tensor.data = None  # as Python objects it is many times the size that counts against the capacity
    return request, images


def whole_number(text: str, what: str, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
        raise Refusal(f"{what} is {text[:20]!r}", f"Give a whole number from 1 to {most}.")
    return int(text)


def _require_fit(tensor: Input, spec: TensorSpec, limits: Limits) -> None:
    datatype, row = DATATYPES[spec.dtype], list(spec.shape[1:])
    fits = (tensor.datatype, tensor.shape[1:]) in ((datatype, row), ("BYTES", []), ("BYTES", [1]))
    if tensor.name != spec.name or not fits or not tensor.shape[0]:
        raise Refusal(
            f"The input {tensor.name!r} is {tensor.datatype} [{listing(tensor.shape)}]",
            f"Send {spec.name!r} as {datatype} {wire_shape(spec.shape)}, or image files as BYTES [-1], "
            f"where -1 is from 1 to {limits.images}.",
        )
    limits.require_count(tensor.shape[0])


def _rows(tensor: Input, binary: memoryview, spec: TensorSpec) -> list[Image]:
    """Nothing is rounded or wrapped to fit, since that would change the answer in silence."""
    dtype, count = np.dtype(spec.dtype), math.prod(tensor.shape)
    try:
        if tensor.data is None:
            return list(np.frombuffer(binary, dtype).reshape(tensor.shape))
        given = _flat(tensor.data)
        if not set(map(type, given)) <= {int, float}:
            raise ValueError("it holds more than numbers")
        exact = np.array(given, np.float64).reshape(tensor.shape)
        with np.errstate(all="ignore"):
            values = exact.astype(dtype)
        if dtype.kind != "f" and (values != exact).any():
            raise ValueError("it holds other numbers")
        return list(values)
    except (ValueError, OverflowError) as error:
        raise Refusal(
            f"The input's data does not fit ({error})", f"Send {count:,} values of {tensor.datatype}."
        ) from error


def _files(tensor: Input, binary: memoryview) -> list[Image]:
    files: list[Image] = []
    if tensor.data is not None:
        try:
            texts = _flat(tensor.data)[: tensor.shape[0] + 1]
            files = [base64.b64decode(text, validate=True) for text in texts]
        except (ValueError, TypeError) as error:
            raise Refusal("The input's data is not Base64", "Send each file's content, not a path or URL.") from error
    end = 0
    while end < len(binary) and len(files) < tensor.shape[0]:
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        files.append(bytes(binary[start:end]))
    if len(files) != tensor.shape[0] or end != len(binary):
        raise Refusal(
            f"The input's data is not the {tensor.shape[0]} file(s) that its shape says",
            "In binary, put each file after its length, as four little-endian bytes.",
        )
    return files


def _flat(data: list[Any]) -> list[Any]:
    """The protocol allows a tensor's values to be flat or nested."""
    while data and all(isinstance(item, list) for item in data):
        data = [value for item in data for value in item]
    return data
