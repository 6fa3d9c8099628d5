import logging
from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines, print_table

log = logging.getLogger(__name__)

DEFAULT_REPORT = Path("dgdeploy-self-test.json")


def doctor(
    self_test: Annotated[
        bool,
        typer.Option("--self-test", help="Also check each lowering and precision on each backend, and time a GPU."),
    ] = False,
    device: options.Device = "auto",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help=f"Where the report goes. A self-test writes {DEFAULT_REPORT}."),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the self-test's models here, or use those that another machine kept."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Report the GPU, the driver and each backend.

    Each problem comes with its fix, and makes the exit status 1. A self-test takes a few minutes, and writes a report
    that holds no paths or user names.

    \b
    Example:
      dgdeploy doctor --self-test
    """
    from dgdeploy.files import require_new_file
    from dgdeploy.workflows.doctor.diagnosis import diagnose

    if out:
        require_new_file(out, force=force, suffixes=(".json",))
    diagnosis = diagnose(device, run_self_test=self_test or models is not None, models=models)
    if as_json:
        print_json(diagnosis.as_json())
    else:
        rows = [
            (item.subject, item.state, f"{item.detail}. {item.fix}" if item.fix else item.detail)
            for item in diagnosis.findings
        ]
        print_table(("what", "state", "detail"), rows)
        if diagnosis.cuda_12_commands:
            heading = "For CUDA 12, make a new virtual environment, and run these in a clone of dgdeploy:"
            print_lines(["", heading, *(f"  {command}" for command in diagnosis.cuda_12_commands)])
    if out or self_test or models:
        report = out or DEFAULT_REPORT
        try:
            diagnosis.write_report(report, *([models] if models else []))
            log.info("Wrote the report to %s", report)
        except OSError as error:
            if out:
                raise
            log.warning("Could not write %s (%s). Pass --out to write it elsewhere.", report, error.strerror)
    raise typer.Exit(0 if diagnosis.healthy else 1)
