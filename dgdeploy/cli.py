"""The `dgdeploy` command, assembled from its subcommands."""

from typing import Annotated

import typer

from dgdeploy import __version__
from dgdeploy.commands import (
    bench,
    build,
    demo,
    doctor,
    evaluate,
    export,
    inspect,
    parity,
    predict,
    serve,
    sweep,
    train,
    triton,
)
from dgdeploy.commands.ending import run_explaining_errors
from dgdeploy.files import reserving_outputs

app = typer.Typer(
    help="Train classifiers for unseen domains, export them or any torch.fft model, prove parity, and predict.",
    epilog="Start with `dgdeploy demo`. `dgdeploy COMMAND --help` has an example of each command.",
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

reserving = reserving_outputs()  # for the commands that have no lock of their own

app.command()(demo.demo)
app.command()(train.train)
app.command()(reserving(export.export))
app.command()(reserving(parity.parity))
app.command()(reserving(build.build))
app.command()(predict.predict)
app.command("eval")(reserving(evaluate.evaluate))
app.command()(serve.serve)
app.command()(triton.triton)
app.command()(reserving(bench.bench))
app.command()(sweep.sweep)
app.command()(reserving(inspect.inspect))
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dgdeploy {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """`ending.py` reads --debug. It is here to be listed."""


def main() -> None:
    run_explaining_errors(app)
