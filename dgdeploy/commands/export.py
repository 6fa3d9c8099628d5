from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import InputFormat, Lowering, Precision
from dgdeploy.commands import options
from dgdeploy.commands.imports import lasting_imports
from dgdeploy.commands.output import print_json, print_lines
from dgdeploy.commands.parity import print_report
from dgdeploy.errors import DgdeployError
from dgdeploy.files import require_new_file


def export(
    model: Annotated[
        Path, typer.Argument(metavar="RUN|PROGRAM.pt2", help="A run folder, or a file from torch.export.save.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="The file to write.")],
    lowering: Annotated[
        Lowering, typer.Option(metavar=options.one_of(Lowering), help="What Fourier transforms become.")
    ] = "auto",
    precision: Annotated[
        Precision, typer.Option(metavar=options.one_of(Precision), help="The precision written into the graph.")
    ] = "fp32",
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="Images to check the model on. They also calibrate INT8.  [default: the run's own]"
        ),
    ] = None,
    val: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Labelled images to validate on. They fit the temperature and the shift check anew.",
        ),
    ] = None,
    input_format: Annotated[
        InputFormat | None,
        typer.Option(
            "--input",
            metavar=options.one_of(InputFormat),
            help="uint8: NHWC pixels. float: normalised NCHW.  [default: uint8]",
        ),
    ] = None,
    allow_unfinished: Annotated[
        bool, typer.Option("--allow-unfinished", help="Export the best weights so far of a run that has not finished.")
    ] = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Export a run, or any torch.fft model, to ONNX.

    The file is written only if it matches PyTorch. --data and --val take images of the source domains. A .pt2 keeps
    the batch that it was traced with; in Python, dgdeploy.export.to_onnx takes a module and makes its batch dynamic.

    \b
    Examples:
      dgdeploy export runs/pacs --data pacs/photo --out pacs.onnx
      dgdeploy export program.pt2 --out model.onnx
    """
    require_new_file(out, force=force, suffixes=(".onnx",))
    is_program = model.suffix.lower() == ".pt2"
    if not is_program and not model.is_dir():
        raise DgdeployError(
            f"{model} is neither a run folder nor a .pt2 program" if model.exists() else f"{model} does not exist",
            "Name a folder that `dgdeploy train` wrote, or a file from torch.export.save(torch.export.export(...)).",
        )
    if is_program and (data or val or input_format):
        raise DgdeployError(
            "--val, --data and --input are for runs, and a .pt2 program takes tensors", "Leave them out."
        )
    from rich.filesize import decimal

    with lasting_imports():
        from dgdeploy.export import export_program, export_run

    if is_program:
        report = export_program(model, out, lowering=lowering, precision=precision)
    else:
        report = export_run(
            model,
            out,
            data=data,
            val=val,
            lowering=lowering,
            precision=precision,
            input_format=input_format or "uint8",
            allow_unfinished=allow_unfinished,
        )
    if as_json:
        print_json({"path": out, "bytes": out.stat().st_size, "parity": report.as_json()})
    else:
        print_report(report)
        print_lines([f"Wrote {out}: {decimal(out.stat().st_size)}, {precision}."])
