import shlex
from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines
from dgdeploy.errors import listing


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
    accept_changed: options.AcceptChanged = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Write a model into a Triton model repository.

    Its requests are joined into batches. A classifier gets its labels, and returns the confidences that predict does.

    \b
    Example:
      dgdeploy triton pacs.onnx --out models
    """
    from dgdeploy.runtime.triton.repository import serving_command, write_repository

    configs = write_repository(model, out, max_batch, accept_changed=accept_changed, force=force)
    folders = [out / config["name"] for config in configs]
    if as_json:
        print_json({"path": folders[0], "config": configs[0], "parts": configs[1:]})
        return
    joins = any("dynamic_batching" in config for config in configs)
    batching = f"batches of up to {configs[0]['max_batch_size']}" if joins else "no dynamic batching"
    print_lines([f"Wrote {listing(folders)}, with {batching}.", f"Serve it: {shlex.join(serving_command(out))}"])
