"""Weights that an ONNX file keeps in other files. Runtimes differ in what they let it name, so it is checked here."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import Message
from onnx.external_data_helper import load_external_data_for_tensor

from dgdeploy.errors import DgdeployError, first_line

REMEDY = "Copy the model with its data files, or save it as one file."


def external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Wherever they are: in initializers, attributes, subgraphs, functions or sparse tensors."""
    if isinstance(message, onnx.TensorProto):
        yield from [message] * (message.data_location == onnx.TensorProto.EXTERNAL)
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from external_tensors(part)


def data_files(tensors: Iterable[onnx.TensorProto]) -> set[str]:
    return {str(entry.value) for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def require_data_beside(path: Path, tensors: list[onnx.TensorProto]) -> None:
    folders = path.parent.resolve(), path.resolve().parent  # in a download cache, each file is a link into one store
    for name in data_files(tensors):
        spelling = PureWindowsPath(name)  # which knows both kinds of slash, and drives
        if not os.path.isfile(file := path.parent / name):  # noqa: PTH113 - Path's raises for a name that is too long
            raise DgdeployError(f"{path} keeps weights in {name!r}, which is missing", REMEDY)
        if spelling.anchor or ".." in spelling.parts or not any(map(file.resolve().is_relative_to, folders)):
            raise DgdeployError(f"{path} keeps weights in {name!r}, which is outside its folder", REMEDY)


def take_in(path: Path, tensors: list[onnx.TensorProto]) -> None:
    """A graph in memory has no folder, so a runtime would look for its data in the working one."""
    try:
        for tensor in tensors:
            load_external_data_for_tensor(tensor, str(path.parent))
    except (onnx.checker.ValidationError, ValueError, TypeError) as error:
        raise DgdeployError(f"The weights of {path} cannot be read ({first_line(error)})", REMEDY) from error
