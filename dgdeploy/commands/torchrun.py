"""Commands under torchrun, which starts the same one in several processes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from dgdeploy.errors import DgdeployError

SECONDS_FOR_THE_SPEAKER = 30


@contextmanager
def failure_told_once() -> Iterator[None]:
    """One process on each machine tells of it."""
    from dgdeploy.training.distributed.launch import speaks_for_machine

    try:
        yield
    except Exception as error:
        if speaks_for_machine():
            raise
        time.sleep(SECONDS_FOR_THE_SPEAKER)  # torchrun stops them all when the first one ends, so let that be it
        raise typer.Exit(getattr(error, "exit_status", DgdeployError.exit_status)) from error


def require_one_process(command: str, remedy: str) -> None:
    """For a command that trains and then goes on alone: its copies would all write to the same folder."""
    from dgdeploy.training.distributed.launch import own_place

    if own_place().size > 1:
        with failure_told_once():
            raise DgdeployError(f"`{command}` does not run under torchrun, as only `train` does", remedy)
