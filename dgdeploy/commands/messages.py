"""What a command tells its user: log messages, and any error as one line and an exit status."""

import _thread
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import typer

from dgdeploy.errors import DgdeployError, first_line, is_out_of_memory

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
    debug = "--debug" in sys.argv
    if not debug:
        sys.unraisablehook = threading.excepthook = _report_stray
    try:
        _run(app)
    except SystemExit:
        raise
    except BaseException as error:  # a panic in a compiled library is not an Exception
        if debug:
            raise
        sys.exit(_report(error))
    finally:
        _drop_unwritable_output()


def _run(app: typer.Typer) -> None:
    try:
        app([word for word in sys.argv[1:] if word != "--debug"], prog_name="dgdeploy")
    except SystemExit:
        if sys.stdout:
            sys.stdout.flush()  # left to the interpreter's exit, a failure here would be printed raw
        raise


def _report(error: BaseException) -> int:
    """Tell what ended the command, and return the exit status."""
    if _is_interruption(error):
        return 128 + signal.SIGINT
    if isinstance(error, BrokenPipeError):
        return 1  # as Typer does
    told = _explained(error)
    with suppress(OSError):
        _tell(f"error: {told}")
    return told.exit_status


def _is_interruption(error: BaseException | None) -> bool:
    """Libraries wrap Ctrl-C in errors of their own, above all while they are being imported."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(link, KeyboardInterrupt) for link in seen)


def _report_stray(details: Any) -> None:
    """For an error in a thread or a finaliser, where Python would print a traceback and carry on."""
    if isinstance(details.exc_value, KeyboardInterrupt):
        with suppress(RuntimeError):  # the interpreter is already ending
            again = threading.Timer(0.01, _thread.interrupt_main)  # at once, it would be lost in the same place
            again.daemon = True
            again.start()
    elif details.exc_value and not isinstance(details.exc_value, SystemExit | BrokenPipeError):
        with suppress(OSError, ImportError):
            _tell(f"warning: {_explained(details.exc_value)}")


def _drop_unwritable_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _explained(error: BaseException) -> DgdeployError:
    if isinstance(error, DgdeployError):
        return error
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
