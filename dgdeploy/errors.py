"""What a user can be told."""

import re
import signal
from collections.abc import Iterable
from difflib import get_close_matches


class DgdeployError(Exception):
    """A request that cannot be carried out. The message is one line: the cause, then the remedy."""

    exit_status = 2

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


class CheckFailedError(DgdeployError):
    """The work was done, and its result is wrong."""

    exit_status = 1


class UnreadableImageError(DgdeployError):
    """One input is not a usable image. Batch jobs report it and go on."""

    exit_status = 1


def is_out_of_memory(error: object) -> bool:
    """By its words, which are all that ONNX Runtime, TensorRT, cuDNN and cuBLAS give."""
    return bool(re.search(r"out.?of.?memory|failed to allocate|alloc(ation)?_failed", str(error), re.IGNORECASE))


def batch_too_large(cause: str) -> DgdeployError:
    return DgdeployError(cause, "Lower --batch-size (`batch_size` in Python), or free some GPU memory.")


def how_it_ended(status: int) -> str:
    """What a child process's exit status means."""
    return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"


def session_closed() -> DgdeployError:
    return DgdeployError("The session is closed", "Use it inside its `with` block, or load it again.")


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cut short so that it stays one readable line."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggestion(typed: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = list(known)
    close = get_close_matches(typed, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(names, most=20)}."


def first_line(error: BaseException) -> str:
    """The gist of another library's exception."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
