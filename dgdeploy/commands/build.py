from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import BuilderName
from dgdeploy.commands.options import Force, Json
from dgdeploy.commands.output import print_json, print_lines


def build(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="An ONNX file.")],
    out: Annotated[Path, typer.Option(metavar="MODEL.engine", help="The engine; MODEL.engine.json goes beside it.")],
    backend: Annotated[
        BuilderName, typer.Option(help="auto: tensorrt if it is installed and there is a GPU, else tensorrt-rtx.")
    ] = "auto",
    opt_batch: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The batch size to tune for.  [default: 32]")
    ] = None,
    max_batch: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Larger batches are split to this size.  [default: 64]")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda[:N]", help="The GPU to build for and check on. cpu: use none.")
    ] = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Build a TensorRT engine from an ONNX file, in the precision that the file has.

    \b
    Example:
      dgdeploy build pacs.onnx --out pacs.engine
    """
    from rich.filesize import decimal

    from dgdeploy.runtime.build import build_engine

    record = build_engine(model, out, backend, opt_batch, max_batch, device, force=force)
    if as_json:
        print_json({"path": out} | record.model_dump(exclude={"manifest"}))
        return
    batches = f"batches of {record.batch.min} to {record.batch.max}" if record.batch else "a fixed batch"
    wrote = f"Wrote {out} and {out.name}.json: {decimal(record.engine.size)}, {batches}."
    print_lines([wrote, f"Probe: {record.check_status}."])
