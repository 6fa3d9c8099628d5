"""What a command tells its user on standard error: log messages, and any error as its cause and remedy."""

import logging
import os
import sys
from typing import Any

import typer

from dgdeploy.errors import DgdeployError, first_line, is_out_of_memory

(UsageError,) = typer.BadParameter.__bases__  # Typer does not export it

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
        tell("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def show_log(level: int) -> None:
    log = logging.getLogger("dgdeploy")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(level)


def tell(message: str) -> None:
    """Any message may hold a user's names, which a terminal must not obey."""
    from dgdeploy.tables import printable  # it loads rich, which --help does without

    # Looks the stream up each time, because a progress bar swaps it to keep messages above itself.
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def explained(error: BaseException) -> DgdeployError:
    if isinstance(error, DgdeployError):
        return error
    if isinstance(error, UsageError):
        return _misuse(error)
    if isinstance(error, ModuleNotFoundError) and error.name in FULL_PACKAGE_MODULES:
        return DgdeployError(
            f"This needs the full dgdeploy package ({error.name} is not installed)",
            "Do it on a machine with dgdeploy, and bring the .onnx file to dgdeploy-edge.",
        )
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and is_out_of_memory(error)):
        return DgdeployError(
            f"Memory ran out ({first_line(error)})", "Lower --batch-size where the command has it, or free some memory."
        )
    if isinstance(error, OSError) and error.errno:
        place = f": {error.filename}" if error.filename else ""
        return DgdeployError(
            f"{os.strerror(error.errno)}{place}", "Check the path, its permissions and the free space."
        )
    return DgdeployError(
        f"Unexpected {type(error).__name__}: {first_line(error)}", "Run again with --debug, and report the traceback."
    )


def _misuse(error: Any) -> DgdeployError:
    cause, _, hint = " ".join(error.format_message().splitlines()).partition(". ")
    if hasattr(error, "possibilities") and any("--set" in option.opts for option in error.ctx.command.params):
        hint = "A recipe's settings go in --set KEY=VALUE."  # people try --lr and --epochs
    command = error.ctx.command_path if error.ctx else "dgdeploy COMMAND"
    return DgdeployError(cause, f"{hint} See `{command} --help`.".lstrip())
