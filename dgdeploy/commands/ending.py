"""Running a command so that, whatever stops it, it ends with at most one line and a documented exit status."""

import _thread
import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, NoReturn

import typer

from dgdeploy.commands.messages import explained, show_log, tell


class _Terminated(SystemExit):
    """SIGTERM as an exception, so that unfinished files are removed."""


def run_explaining_errors(app: typer.Typer) -> NoReturn:
    arguments, debug = _without_debug(sys.argv[1:])
    _fill_closed_streams()
    show_log(logging.DEBUG if debug else logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    if not debug:
        sys.unraisablehook = threading.excepthook = _report_stray
    try:
        status = _run(app, arguments or ["--help"])
        sys.stdout.flush()  # left to the interpreter's exit, a failure here would be printed raw
    except SystemExit:
        raise
    except BaseException as error:  # a panic in a compiled library is not an Exception
        status = _report(error, debug=debug)
    finally:
        _drop_unwritable_output()
    sys.exit(status)


def _without_debug(words: list[str]) -> tuple[list[str], bool]:
    """It is added to a command that failed, so it may stand anywhere before a `--`."""
    end = words.index("--") if "--" in words else len(words)
    return [word for word in words[:end] if word != "--debug"] + words[end:], "--debug" in words[:end]


def _fill_closed_streams() -> None:
    """Python makes a closed stream None, and `print` would then put messages among the results."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="replace"))


def _terminate(number: int, _frame: object) -> NoReturn:
    raise _Terminated(128 + number)


def _run(app: typer.Typer, arguments: list[str]) -> int:
    """Calling `app` would print its own errors, and take any library's EOFError for the user's Ctrl-D."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("dgdeploy", arguments) as context:
            command.invoke(context)
    except typer.Exit as ending:
        return ending.exit_code
    return 0


def _report(error: BaseException, *, debug: bool) -> int:
    """Tell what ended the command, and return the exit status."""
    if debug:
        with suppress(OSError):
            tell("".join(traceback.format_exception(error)).rstrip())
    if number := _signal_behind(error):
        return 128 + number
    if isinstance(error, BrokenPipeError):
        return 1
    told = explained(error)
    with suppress(OSError):
        tell(f"error: {told}")
    return told.exit_status


def _signal_behind(error: BaseException | None) -> signal.Signals | None:
    """Libraries wrap an interruption in errors of their own, above all while they are being imported."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        if isinstance(error, KeyboardInterrupt | _Terminated):
            return signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM
        seen.append(error)
        error = error.__cause__ or error.__context__
    return None


def _report_stray(details: Any) -> None:
    """For an error in a thread or a finaliser, where Python would print a traceback and carry on."""
    error = details.exc_value
    if isinstance(error, KeyboardInterrupt | _Terminated):
        with suppress(RuntimeError):  # the interpreter is already ending
            # Sent again at once, the signal would be lost in the same place.
            again = threading.Timer(0.01, _thread.interrupt_main, [_signal_behind(error)])
            again.daemon = True
            again.start()
    elif error and not isinstance(error, SystemExit | BrokenPipeError):
        with suppress(OSError, ImportError):
            tell(f"warning: {explained(error)}")


def _drop_unwritable_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
