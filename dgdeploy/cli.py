"""The `dgdeploy` command: it assembles the commands, and turns errors into one line and an exit status."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer

from dgdeploy import __version__
from dgdeploy.commands import bench, build, demo, doctor, evaluate, export, inspect, parity, predict, sweep, train
from dgdeploy.errors import DgdeployError, first_line

FULL_PACKAGE_MODULES = {
    "onnx_ir",
    "onnxscript",
    "safetensors",
    "sklearn",
    "timm",
    "tomli_w",
    "tomllib",
    "torch",
    "torchvision",
}

app = typer.Typer(
    help="Train classifiers for unseen domains, export them or any torch.fft model, prove parity, and predict.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

app.command()(demo.demo)
app.command()(train.train)
app.command()(export.export)
app.command()(parity.parity)
app.command()(build.build)
app.command()(predict.predict)
app.command("eval")(evaluate.evaluate)
app.command()(bench.bench)
app.command()(sweep.sweep)
app.command()(inspect.inspect)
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
    pass


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def _tell(message: str) -> None:
    """Any message may hold a user's names, which a terminal must not obey."""
    from dgdeploy.tables import printable  # it loads rich, which --help does without

    # Looks the stream up each time, because a progress bar swaps it to keep messages above itself.
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def main() -> None:
    log = logging.getLogger("dgdeploy")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed
    try:
        app([word for word in sys.argv[1:] if word != "--debug"], prog_name="dgdeploy")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        told = _explained(error)
        _tell(f"error: {told}")
        sys.exit(told.exit_status)


def _explained(error: Exception) -> DgdeployError:
    if isinstance(error, DgdeployError):
        return error
    if isinstance(error, ModuleNotFoundError) and error.name in FULL_PACKAGE_MODULES:
        return DgdeployError(
            f"This needs the full dgdeploy package ({error.name} is not installed)",
            "Do it on a machine with dgdeploy, and bring the .onnx file to dgdeploy-edge.",
        )
    if isinstance(error, OSError) and error.errno:
        place = f": {error.filename}" if error.filename else ""
        return DgdeployError(
            f"{os.strerror(error.errno)}{place}", "Check the path, its permissions and the free space."
        )
    return DgdeployError(
        f"Unexpected {type(error).__name__}: {first_line(error)}", "Run again with --debug, and report the traceback."
    )
