import shlex
from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines


def triton(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx|MODEL.engine", help="An .onnx file or an .engine file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The repository. Its other models are left alone.")],
    max_batch: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=2**31 - 1,
            metavar="N",
            help="The largest batch to run at once. 0 never joins requests.  [default: the engine's, or 64]",
        ),
    ] = None,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Write a model into a Triton model repository.

    Its labels go with it, and its requests are joined into batches.

    \b
    Example:
      dgdeploy triton pacs.onnx --out models
    """
    from dgdeploy.runtime.triton.repository import write_repository

    config = write_repository(model, out, max_batch, force=force)
    folder, most = out / config["name"], config["max_batch_size"]
    if as_json:
        print_json({"path": folder, "config": config})
        return
    batching = f"batches of up to {most}" if most else "no dynamic batching"
    command = shlex.join(["tritonserver", f"--model-repository={out.absolute()}"])
    print_lines([f"Wrote {folder}, with {batching}.", f"Serve it: {command}"])
