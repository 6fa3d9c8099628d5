from typing import Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_table


def doctor(
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also run a small model through each installed backend.")
    ] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Report the GPU, the driver and each backend.

    Each problem comes with its fix, and makes the exit status 1.

    \b
    Example:
      dgdeploy doctor --self-test
    """
    from dgdeploy.workflows.doctor import diagnose

    diagnosis = diagnose(device, run_self_test=self_test)
    if as_json:
        print_json(diagnosis.as_json())
    else:
        rows = [
            (item.subject, item.state, f"{item.detail}. {item.fix}" if item.fix else item.detail)
            for item in diagnosis.findings
        ]
        print_table(("what", "state", "detail"), rows)
    raise typer.Exit(0 if diagnosis.healthy else 1)
