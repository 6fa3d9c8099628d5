"""Joining a Ray cluster, and settling into one of its workers."""

import logging
import os
import re
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from dgdeploy import __version__
from dgdeploy.cores import use_at_most
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.cluster.plan import Machine, Share

log = logging.getLogger(__name__)

SECONDS_TO_CONNECT = 5
ATTEMPTS = 3  # at one piece of work whose worker dies
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
# One short attempt to join. Ray's own twenty take a quarter of an hour at a port that something else listens on.
PROMPT_REFUSAL = {"RAY_gcs_server_port_wait_time_s": "1", "RAY_py_gcs_connect_timeout_s": str(SECONDS_TO_CONNECT)}
SHARE_PATHS = "Keep it on storage that every machine mounts at the same path."
SAME_INSTALLATION = "Install the same versions of Python, Ray and dgdeploy on every machine."


class WorkerDiedError(Exception):
    """It was killed, it crashed, or its machine was lost."""


@contextmanager
def connected(address: str) -> Iterator[list[Machine]]:
    """Yield the machines that are up. Leaving ends every worker that was started meanwhile."""
    if not find_spec("ray"):
        raise DgdeployError("--ray needs Ray", "Install the [ray] extra on every machine, or leave --ray out.")
    _require_listening(address)
    os.environ.update(NO_USAGE_REPORTS)
    for name, value in PROMPT_REFUSAL.items():
        os.environ.setdefault(name, value)
    on_termination = signal.getsignal(signal.SIGTERM)
    import ray

    with redirect_stdout(sys.stderr):  # Ray prints the cluster's notices, whatever it is told about logs
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise DgdeployError(
                f"Cannot join the Ray cluster at {address} ({_gist(error.__cause__ or error)})",
                "Check the port, and run this on one of its machines, with its versions of Ray and Python.",
            ) from error
        with suppress(ValueError, TypeError):  # only the main thread may, and only with a handler of Python's
            signal.signal(signal.SIGTERM, on_termination)  # Ray's prints a stack trace
        try:
            resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
            yield [Machine(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]
        finally:
            ray.shutdown()


def _require_listening(address: str) -> None:
    remedy = "Give the HOST:PORT that `ray start --head` printed."
    parts = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", address)
    if not parts or int(parts[2]) > 65535:
        raise DgdeployError(f"{address!r} is not the address of a Ray cluster", remedy)
    try:
        socket.create_connection((parts[1], int(parts[2])), SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        raise DgdeployError(f"No Ray cluster answers at {address} ({error})", remedy) from error


def reserving(share: Share) -> dict[str, Any]:
    """Ray's options for an actor or a task."""
    variables = NO_USAGE_REPORTS | {"OMP_NUM_THREADS": str(share.cores)}  # read when torch is imported
    return {"num_cpus": share.cores, "num_gpus": int(share.gpu), "runtime_env": {"env_vars": variables}}


def first_finished(calls: Sequence[Any]) -> Any:
    import ray

    return ray.wait(list(calls))[0][0]


def result_of(call: Any) -> Any:
    """Raises `WorkerDiedError` if the worker is gone, and another of our errors if the call failed."""
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DgdeployError):
            raise error.cause from None
        raise DgdeployError(f"A Ray worker failed ({_gist(error)})", SAME_INSTALLATION) from error
    except ray.exceptions.RayError as error:
        raise WorkerDiedError(_gist(error)) from error


def note_if_taken(share: Share) -> None:
    import ray

    free = ray.available_resources()
    if free.get("CPU", 0) < share.cores or free.get("GPU", 0) < share.gpu:
        log.info("Waiting for other jobs on the cluster to leave room for a worker")


def _gist(error: BaseException) -> str:
    """Ray's messages hold a traceback, and end with the error itself."""
    return str(error).strip().rpartition("\n")[2].strip()


@dataclass(frozen=True)
class Setting:
    """Made by the command, and entered by each of its workers."""

    share: Share
    folder: str = field(default_factory=os.getcwd)
    version: str = __version__

    def enter(self) -> None:
        if self.version != __version__:
            raise DgdeployError(f"{this_worker()} has dgdeploy {__version__}, not {self.version}", SAME_INSTALLATION)
        with suppress(OSError):  # only relative paths need it, and those are checked where they are used
            os.chdir(self.folder)
        use_at_most(self.share.cores)  # pinning would pile workers onto the same few


def this_worker() -> str:
    return f"The Ray worker on {socket.gethostname()}"
