"""The last steps of every export: precision, the parity check, the manifest, and one atomic write."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from dgdeploy.choices import Precision, require_choice
from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.export.precision.fp16 import convert_to_fp16
from dgdeploy.export.precision.int8 import Int8Images, convert_to_int8
from dgdeploy.export.translate import Translation
from dgdeploy.files import atomic_write, require_new_file
from dgdeploy.manifest import ONNX_METADATA_KEY, ClassifierInfo, ExportInfo, Manifest, stored_text, versions_of
from dgdeploy.runtime.artifact import graph_digest
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.graph_session import GraphSession
from dgdeploy.runtime.probe import check_probe, make_probe
from dgdeploy.runtime.session import Session


def require_publishable(path: str | os.PathLike[str], precision: Precision) -> None:
    """Refuse a request before any time goes into tracing."""
    require_choice("precision", precision, Precision)
    require_new_file(Path(path), force=True, suffixes=(".onnx",))


def publish(
    translation: Translation,
    path: str | os.PathLike[str],
    *,
    precision: Precision,
    check: Callable[[Session], ParityReport],
    examples: Mapping[str, np.ndarray],
    classifier: ClassifierInfo | None = None,
    int8_images: Int8Images | None = None,
) -> ParityReport:
    """Write the model only if `check` passes. `examples` give the range of each input, for the probe."""
    if precision == "fp16":
        convert_to_fp16(translation.model)
    graph = ir.to_proto(translation.model)
    float_layers: list[str] = []
    cpu_edits = False
    if precision == "int8":
        if classifier is None or int8_images is None:
            raise DgdeployError("INT8 is calibrated on images, so it is for classifiers only", "Use fp16 or fp32.")
        graph, float_layers, cpu_edits = convert_to_int8(graph, int8_images, translation.inputs[0], classifier)
    export = ExportInfo(
        lowering=translation.lowering,
        precision=precision,
        inputs=translation.inputs,
        outputs=translation.outputs,
        min_batch=translation.min_batch,
        max_batch=translation.max_batch,
        float_layers=float_layers,
        cpu_edits=cpu_edits,
        graph_digest=graph_digest(graph),
        calibration=int8_images.digests if int8_images else [],
    )
    manifest = Manifest(
        kind="classifier" if classifier else "tensor",
        versions=versions_of("torch", "onnx", "onnxscript"),
        classifier=classifier,
        export=export,
    )
    with GraphSession(graph, manifest, Path(path)) as session:
        report = check(session)
        report.skipped_checks = translation.skipped_checks
        if int8_images:
            report.unreadable |= int8_images.unreadable
        if not report.passed:
            raise CheckFailedError(
                f"The export does not match PyTorch, so {path} was not written: {report.why}", _remedy(precision)
            )
        ranges = {name: (float(array.min()), float(array.max())) for name, array in examples.items()}
        manifest = _with_export(manifest, parity=report.for_manifest(), probe=make_probe(session, ranges, precision))
    if precision == "fp32" and "closed-form" in export.lowering:
        manifest = _with_export(manifest, cpu_edits=_edits_pass_probe(graph, manifest))
    graph.metadata_props.add(key=ONNX_METADATA_KEY, value=stored_text(manifest, Path(path)))
    with atomic_write(Path(path)) as draft:
        onnx.save(graph, draft, format="protobuf")
    return report


def _with_export(manifest: Manifest, **fields: object) -> Manifest:
    assert manifest.export
    return manifest.model_copy(update={"export": manifest.export.model_copy(update=fields)})


def _edits_pass_probe(graph: onnx.ModelProto, manifest: Manifest) -> bool:
    with Session(OrtCpuBackend.edited(copy.deepcopy(graph), "fp32"), manifest) as session, suppress(CheckFailedError):
        check_probe(session, strict=True)
        return True
    return False


def _remedy(precision: Precision) -> str:
    return {
        "fp32": "Try another lowering, and check that the model gives the same output twice for one input.",
        "fp16": "Export in fp32.",
        "int8": "Calibrate on more source images, or export in fp16.",
    }[precision]
