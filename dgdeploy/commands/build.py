import shlex
from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import BuilderName
from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines


def build(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="An ONNX file.")],
    out: Annotated[Path, typer.Option(metavar="MODEL.engine", help="The engine; MODEL.engine.json goes beside it.")],
    backend: Annotated[
        BuilderName,
        typer.Option(
            metavar=options.one_of(BuilderName),
            help="What runs the model. auto: tensorrt if it is installed and there is a GPU, else tensorrt-rtx.",
        ),
    ] = "auto",
    opt_batch: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The batch size to tune for.  [default: 32]")
    ] = None,
    max_batch: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The largest batch to run at once. Larger ones are split.  [default: 64]"
        ),
    ] = None,
    device: Annotated[
        str,
        typer.Option(
            metavar=options.DEVICES, help="Where it runs. This GPU is built for and checked on; cpu uses none."
        ),
    ] = "auto",
    tf32: Annotated[
        bool, typer.Option("--tf32", help="Let FP32 products use tensor cores: faster, and about as exact as FP16.")
    ] = False,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A TensorRT plugin (.so, .dll or .py) to run, and to copy beside the engine. Repeatable.",
        ),
    ] = None,
    accept_changed: options.AcceptChanged = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Build a TensorRT engine from an ONNX file.

    It has the file's precision. It is checked on the probe, a few inputs and answers that an export carries: now if
    there is a GPU, and whenever it is loaded. tensorrt-rtx builds without a GPU.

    \b
    Example:
      dgdeploy build pacs.onnx --out pacs.engine
    """
    from rich.filesize import decimal

    from dgdeploy.runtime.build import build_engine

    record = build_engine(
        model,
        out,
        backend,
        opt_batch,
        max_batch,
        device,
        tf32=tf32,
        plugins=plugin or (),
        accept_changed=accept_changed,
        force=force,
    )
    if as_json:
        print_json({"path": out} | record.model_dump(exclude={"manifest"}))
        return
    batches = f"batches of {record.batch.min} to {record.batch.max}" if record.batch else "a fixed batch"
    beside = " and ".join([f"{out.name}.json", *(file.beside(out).name for file in record.plugins)])
    wrote = f"Wrote {out} and {beside}: {decimal(record.engine.size)}, {batches}."
    parity = shlex.join(["dgdeploy", "parity", str(model), str(out)])
    print_lines([wrote, f"Probe: {record.check_status}.", f"For the full check, run this on the GPU: {parity}"])
