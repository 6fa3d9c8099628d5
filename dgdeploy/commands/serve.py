from typing import Annotated

import typer

from dgdeploy.commands import options


def serve(
    model: options.Model,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs DGDEPLOY_TOKEN, or --no-auth.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0: any free port.")] = 8000,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Answer anyone who can reach the port.")] = False,
    bit_depth: options.BitDepth = None,
    accept_changed: options.AcceptChanged = False,
) -> None:
    """Serve a classifier over HTTP.

    It answers curl and Triton's and KServe's clients, and has a page for browsers. If the environment variable
    DGDEPLOY_TOKEN is set, clients must send it as `Authorization: Bearer TOKEN`.

    \b
    Example:
      dgdeploy serve pacs.onnx
      curl -F image=@cat.jpg localhost:8000/v1/classify
    """
    from dgdeploy.runtime.server import require_extra

    require_extra()
    from dgdeploy.runtime.server import run

    run.serve(model, host, port, backend, device, no_auth=no_auth, bit_depth=bit_depth, accept_changed=accept_changed)
