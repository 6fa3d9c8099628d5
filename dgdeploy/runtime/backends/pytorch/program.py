"""`.pt2` files, as `torch.export.save` writes them. Loading one can run code, so it must be trusted."""

import copy
import logging
import warnings
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import TensorSpec


def load_program(path: Path) -> ExportedProgram:
    remedy = "Save it with torch.export.save(torch.export.export(model.cpu().eval(), examples), path)."
    if not path.is_file():
        raise DgdeployError(f"The program {path} does not exist", remedy)
    if not _is_whole_archive(path):
        raise DgdeployError(f"{path} is damaged, or is not a .pt2 program", remedy)
    # torch logs the real reason with a traceback, tries an older format, and raises about that instead.
    reasons: list[BaseException] = []

    def keep_reason(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            reasons.append(record.exc_info[1])
        return False

    torch_log = logging.getLogger("torch.export")
    torch_log.addFilter(keep_reason)
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            return on_cpu(torch.export.load(file))
    except Exception as error:  # it may be any of zipfile's, pickle's, json's and torch's own
        reason = first_line(reasons[0] if reasons else error).split(". ")[0]
        raise DgdeployError(f"torch {torch.__version__} cannot load {path} as a program ({reason})", remedy) from error
    finally:
        torch_log.removeFilter(keep_reason)


def on_cpu(program: ExportedProgram) -> ExportedProgram:
    """A program keeps the device that it was traced on, in its weights and in its operators' arguments."""
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if all(value.device.type == "cpu" for value in values if isinstance(value, Tensor)):
        return program
    return move_to_device_pass(copy.deepcopy(program), "cpu")  # it works in place


def _is_whole_archive(path: Path) -> bool:
    """torch does not compare the checksums that it writes. Told to write none, it leaves them zero."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(entry.CRC for entry in archive.infolist()) or archive.testzip() is None
    except Exception:  # zipfile's own, zlib's, and those of whatever a damaged header asks for
        return False


class ProgramModule(nn.Module):
    """A program with flat, real inputs and outputs, as an ONNX file has. Complex values get a last axis of 2."""

    def __init__(self, program: ExportedProgram, device: str = "cpu") -> None:
        super().__init__()
        signature = program.graph_signature
        self._arguments = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self._structure = program.call_spec.in_spec
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        for argument in self._arguments:
            if not isinstance(argument, TensorArgument | ConstantArgument):
                raise DgdeployError(
                    f"The program's input {argument.name!r} is not a tensor", "Make it one, or a constant."
                )
        tensors = {arg.name: examples[arg.name] for arg in self._arguments if isinstance(arg, TensorArgument)}
        self._complex_inputs = {name for name, example in tensors.items() if example.is_complex()}
        self.inputs = [_spec(name, example) for name, example in tensors.items()]
        count = sum(isinstance(examples.get(name), Tensor) for name in signature.user_outputs)
        self.output_names = ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
        self.program = (program if device == "cpu" else move_to_device_pass(program, device)).module()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = {
            spec.name: torch.view_as_complex(tensor) if spec.name in self._complex_inputs else tensor
            for spec, tensor in zip(self.inputs, tensors, strict=True)
        }
        leaves = [arg.value if isinstance(arg, ConstantArgument) else given[arg.name] for arg in self._arguments]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        outputs = pytree.tree_leaves(self.program(*args, **kwargs))
        return tuple(_real(output) for output in outputs if isinstance(output, Tensor))


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()


def _spec(name: str, example: Tensor) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) else None for size in example.shape) + (2,) * example.is_complex()
    return TensorSpec(name=name, dtype=str(example.dtype.to_real()).removeprefix("torch."), shape=shape)
