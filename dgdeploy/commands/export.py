from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import InputFormat, Lowering, Precision
from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines
from dgdeploy.commands.parity import print_report
from dgdeploy.errors import DgdeployError
from dgdeploy.files import require_new_file


def export(
    model: Annotated[Path, typer.Argument(metavar="RUN|PROGRAM.pt2", help="A run, or a torch.export program.")],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="The file to write.")],
    lowering: Annotated[Lowering, typer.Option(help="What Fourier transforms become.")] = "auto",
    precision: Annotated[Precision, typer.Option(help="The precision written into the graph.")] = "fp32",
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Source images, for parity and INT8 calibration.  [default: the run's own]"),
    ] = None,
    val: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Labelled source images, to fit a temperature and a shift check on.  [default: keep the run's]",
        ),
    ] = None,
    input_format: Annotated[
        InputFormat | None,
        typer.Option("--input", help="uint8: NHWC pixels. float: normalised NCHW.  [default: uint8]"),
    ] = None,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Export to ONNX. The file is written only if it matches PyTorch.

    \b
    Example:
      dgdeploy export runs/pacs --data pacs/photo --out pacs.onnx
    """
    require_new_file(out, force=force, suffixes=(".onnx",))
    is_program = model.suffix.lower() == ".pt2"
    if is_program and (data or val or input_format):
        raise DgdeployError(
            "--val, --data and --input are for runs, and a .pt2 program takes tensors", "Leave them out."
        )
    from dgdeploy.export import export_program, export_run

    if is_program:
        report = export_program(model, out, lowering=lowering, precision=precision)
    else:
        report = export_run(
            model, out, data=data, val=val, lowering=lowering, precision=precision, input_format=input_format or "uint8"
        )
    if as_json:
        print_json({"path": out, "bytes": out.stat().st_size, "parity": report.as_json()})
    else:
        print_report(report)
        print_lines([f"Wrote {out}: {out.stat().st_size / 1e6:.1f} MB, {precision}."])
