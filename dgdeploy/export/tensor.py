"""Exporting any module or `.pt2` program, checked against PyTorch."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from dgdeploy.choices import Lowering, Precision
from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.evaluation.noise import noise_feeds
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.evaluation.parity.tensors import BATCH_SIZES, compare_tensors
from dgdeploy.export import capture
from dgdeploy.export.batches import BatchRange
from dgdeploy.export.copies import inference_copy
from dgdeploy.export.edge_cases import CASES, check_edge_cases, check_second_call, on_input
from dgdeploy.export.publish import publish, require_publishable
from dgdeploy.export.translate import Translation, as_real, translate
from dgdeploy.files import reserving_outputs
from dgdeploy.nn import FrequencyNorm
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend
from dgdeploy.runtime.backends.pytorch.program import ProgramModule, load_program, on_cpu
from dgdeploy.runtime.feeds import batch_size, has_batch
from dgdeploy.runtime.session import Session

log = logging.getLogger(__name__)


@reserving_outputs()
def to_onnx(
    module: nn.Module | ExportedProgram,
    example_inputs: Sequence[Any] | Tensor,
    path: str | os.PathLike[str],
    lowering: Lowering = "auto",
    precision: Precision = "fp32",
    *,
    dynamic_batch: bool = True,
) -> ParityReport:
    """Export a model that may use `torch.fft`, as it runs in evaluation mode. A file at `path` is replaced.

    Nothing is written unless the export matches PyTorch, on the examples and at other batch sizes. Inputs are
    named as in `forward`; outputs are `output`, or `output_0` and so on. A complex one gains a last axis of 2.
    """
    require_publishable(path, precision)
    if not isinstance(module, nn.Module | ExportedProgram):
        raise DgdeployError(f"The model is a {type(module).__name__}", "Wrap it in a torch.nn.Module.")
    if isinstance(module, torch.jit.ScriptModule):
        raise DgdeployError("The model is TorchScript", "Pass the module that it was made from.")
    module = on_cpu(module) if isinstance(module, ExportedProgram) else module
    arguments = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    tensors = capture.tensors_in(arguments)
    if not tensors or not all(tensor.numel() for tensor in tensors):
        raise DgdeployError("The examples hold no tensor, or an empty one", "Pass a tuple of the model's inputs.")
    if any(tensor.dtype == torch.bfloat16 for tensor in tensors):
        raise DgdeployError("An example is in BF16, which NumPy lacks", "Call .float() on the model and its examples.")
    translated = partial(translate, module, arguments, lowering=lowering, dynamic_batch=dynamic_batch)
    translation = translated()
    reference = ProgramModule(module) if isinstance(module, ExportedProgram) else FlatModule(module, arguments)
    try:
        return _publish_checked(translation, reference, tensors, path, precision)
    except CheckFailedError as error:
        if not any(on_input(case) in error.cause for case in CASES):
            raise
    log.info("The export missed on an extreme input, so it is made again with slower, more exact operators")
    return _publish_checked(translated(careful=True), reference, tensors, path, precision)


@reserving_outputs()
def export_program(
    pt2_path: str | os.PathLike[str],
    path: str | os.PathLike[str],
    lowering: Lowering = "auto",
    precision: Precision = "fp32",
) -> ParityReport:
    """Export what `torch.export.save` wrote. Loading a program can run code, so it must be one that you trust."""
    require_publishable(path, precision)
    program = load_program(Path(pt2_path))
    tensors = capture.tensors_in(program.example_inputs) or [
        _noise_like(example) for example in capture.input_examples(program).values()
    ]
    return to_onnx(program, tensors, path, lowering, precision)


class FlatModule(nn.Module):
    """A copy of a model with the flat, real inputs and outputs of its export, and DAC's layers in their FFT form."""

    def __init__(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.module, self.arguments = inference_copy(module), arguments
        for layer in self.module.modules():
            if isinstance(layer, FrequencyNorm):
                layer.form = "fft"

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        examples = capture.tensors_in(self.arguments)
        tensors = [
            torch.view_as_complex(x) if like.is_complex() else x for x, like in zip(inputs, examples, strict=True)
        ]
        return tuple(map(as_real, capture.tensors_in(self.module(*capture.with_tensors(self.arguments, tensors)))))


def _noise_like(example: Tensor) -> Tensor:
    shape = [size if isinstance(size, int) else 2 for size in example.shape]
    dtype = example.dtype if example.is_complex() else torch.float32
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0)).to(example.dtype)


def _publish_checked(
    translation: Translation,
    module: nn.Module,
    tensors: list[Tensor],
    path: str | os.PathLike[str],
    precision: Precision,
) -> ParityReport:
    specs = translation.inputs
    examples = {spec.name: as_real(tensor.detach().cpu()).numpy() for spec, tensor in zip(specs, tensors, strict=True)}
    with Session(TorchBackend(module, specs, [spec.name for spec in translation.outputs])) as reference:
        batches = [
            examples,
            *_other_batches(reference, examples, BatchRange(translation.min_batch, translation.max_batch)),
        ]

        def check(candidate: Session) -> ParityReport:
            first = reference.run(examples)
            report = compare_tensors(reference, candidate, batches)
            check_second_call(report, reference, examples, first)
            if report.passed:
                check_edge_cases(report, reference, candidate, batches[1])
            return report

        report = publish(
            translation,
            path,
            precision=precision,
            check=check,
            examples={spec.name: np.append(examples[spec.name], batches[-1][spec.name]) for spec in specs},
        )
    for tie in report.ties:
        log.info(tie)
    return report


def _other_batches(reference: Session, examples: Tensors, taken: BatchRange) -> list[Tensors]:
    """Fresh data at other batch sizes, since an example of zeros, or one size alone, would prove little."""
    specs = reference.inputs
    ranges = {name: (float(array.min()), float(array.max())) for name, array in examples.items()}
    for name, (low, high) in ranges.items():
        if not np.isfinite([low, high]).all():
            raise DgdeployError(f"The example for {name!r} holds NaN or infinity", "Pass finite examples.")
        if low == high and np.issubdtype(examples[name].dtype, np.floating):
            ranges[name] = low, low + 1
    given = batch_size(examples, specs)
    batches = []
    sizes = sorted({taken.nearest(size + taken.least - 1) for size in BATCH_SIZES} - {given}) if given else [1]
    for size in sizes:
        fresh = noise_feeds(specs, ranges, size, seed=size)
        repeated = {
            spec.name: np.resize(examples[spec.name], fresh[spec.name].shape)
            if has_batch(spec)
            else examples[spec.name]
            for spec in specs
        }
        try:  # noise may be outside what the model is defined on
            is_defined = all(np.isfinite(output).all() for output in reference.run(fresh).values())
        except DgdeployError:
            is_defined = False
        batches.append(fresh if is_defined else repeated)
    return batches
