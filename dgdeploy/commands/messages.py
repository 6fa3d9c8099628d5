"""What a command tells its user: log messages, and any error as one line and an exit status."""

import logging
import os
import signal
import sys

import typer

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


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def _tell(message: str) -> None:
    """Any message may hold a user's names, which a terminal must not obey."""
    from dgdeploy.tables import printable  # it loads rich, which --help does without

    # Looks the stream up each time, because a progress bar swaps it to keep messages above itself.
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def run_explaining_errors(app: typer.Typer) -> None:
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
