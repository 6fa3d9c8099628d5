"""A worker process, which makes the calls that arrive on its standard input and ends when that closes.

It is run as a script and starts with the standard library alone, so that it follows its parent's death at once,
even while torch is being imported.
"""

import json
import logging
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import TextIO

OUTCOME = "dgdeploy: outcome "  # starts the line that ends a call; null follows, or the error as a JSON string
WARNING, DETAIL = "warning: ", "detail: "
IF_IT_DIED = "If memory ran out, lower --jobs or --batch-size, or --set cache_gb."


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            _say(message, WARNING)
        else:
            _say(message, DETAIL * ("\n" in message))  # tables and tracebacks would swamp the progress of other cells


def _say(message: str, start: str) -> None:
    print(*(start + line for line in message.splitlines()), sep="\n", flush=True)


def _take_stdin() -> TextIO:
    """On Windows, importing NumPy or SciPy hangs while another thread is reading the standard input."""
    pipe = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return pipe


def _listen(pipe: TextIO, calls: "SimpleQueue[str]") -> None:
    for line in pipe:
        calls.put(line)
    os._exit(0)  # every write is atomic, so any moment is safe


def outcome_of(call: Callable[[], object]) -> str | None:
    """What went wrong, if anything did."""
    from dgdeploy.errors import DgdeployError, first_line

    try:
        call()
    except DgdeployError as error:
        return str(error)
    except Exception as error:
        logging.getLogger("dgdeploy").debug("%s", traceback.format_exc())
        if isinstance(error, OSError) and error.errno:
            return f"{error}. Check the free space and permissions, and run the sweep again."
        return f"Unexpected {type(error).__name__}: {first_line(error)}"
    return None


def _call(pickled: str) -> str | None:
    return outcome_of(lambda: pickle.loads(bytes.fromhex(pickled))())


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    calls: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=[_take_stdin(), calls], daemon=True).start()
    log = logging.getLogger("dgdeploy")
    log.handlers, log.propagate = [_Lines()], False
    log.setLevel(logging.DEBUG)
    while True:
        print(f"\n{OUTCOME}{json.dumps(_call(calls.get()))}", flush=True)


if __name__ == "__main__":
    _serve()
