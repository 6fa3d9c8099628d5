from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.evaluate import print_evaluation
from dgdeploy.commands.imports import lasting_imports
from dgdeploy.commands.output import print_json, print_lines, print_table
from dgdeploy.commands.parity import print_report
from dgdeploy.commands.torchrun import require_one_process


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("dgdeploy-demo"),
    device: options.Device = "auto",
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Run the whole chain on built-in digits, with no download.

    \b
    Example:
      dgdeploy demo --out /tmp/demo
    """
    with lasting_imports():
        require_one_process("demo", "Start it alone.")  # which imports PyTorch
        from dgdeploy.workflows.demo import REPORT, TIMED_BATCH, run_demo

    result = run_demo(out, device=device, force=force)
    if as_json:
        print_json(asdict(result) | {"parity": result.parity.as_json()})
    else:
        print_evaluation(result.evaluation)
        print()
        print_report(result.parity)
        print()
        speeds = [(name, f"{speed:,.0f}") for name, speed in result.images_per_second.items()]
        print_table(["runtime", f"images/s at batch {TIMED_BATCH}"], speeds)
        made = f"The data, the run, the ONNX file{', the engine' * bool(result.engine)} and the labels are in {out}."
        skipped = [f"Skipped: {step}" for step in result.skipped]
        print_lines(["", made, f"Open {out / REPORT} to see where the model fails.", *skipped])
    raise typer.Exit(0 if result.parity.passed else 1)
