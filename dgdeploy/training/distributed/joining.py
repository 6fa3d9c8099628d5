"""Forming the team, and breaking it up as soon as one process fails, so that none is left waiting."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from threading import Event, Thread
from typing import cast

import torch
import torch.distributed as dist

from dgdeploy.errors import CheckFailedError, DgdeployError, first_line
from dgdeploy.training.distributed.launch import own_place, shared_store, speaks_for_machine
from dgdeploy.training.distributed.team import ALONE, Team

LONGEST_WAIT = timedelta(hours=2)  # one machine may take much longer than another to read the images
SECONDS_BETWEEN_LOOKS = 0.5
FAILURE = "failure"

_team_numbers = count()  # a script may train several runs


@contextmanager
def joined() -> Iterator[Team]:
    """An error in the block raises one in every other process too, at its next exchange."""
    place = own_place()
    if place.size == 1:
        yield ALONE
        return
    store = dist.PrefixStore(f"team {next(_team_numbers)}", shared_store())
    team = Team(place.rank, place.size, _new_group(store, place.rank, place.size))
    watch = _Watch(team, store)
    try:
        with _only_the_leader_logging(team):
            team.wait_for_all()  # to hang up on one that is still connecting would hide the reason from it
            yield team
            team.wait_for_all()
    except BaseException as error:
        explained = watch.fail(error)
        if explained is error:
            raise
        raise explained from error
    finally:
        watch.stop()
        dist.destroy_process_group(team.group)


def _new_group(store: "dist.Store", rank: int, size: int) -> "dist.ProcessGroup":
    # NCCL starts at the first exchange of a CUDA tensor, which training on the CPU never makes.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    if dist.is_initialized():  # the caller's own group is left as it is
        return cast("dist.ProcessGroup", dist.new_group(backend=backend, timeout=LONGEST_WAIT))
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=LONGEST_WAIT)
    assert dist.group.WORLD
    return dist.group.WORLD


@contextmanager
def _only_the_leader_logging(team: Team) -> Iterator[None]:
    log = logging.getLogger("dgdeploy")  # which also decides whether progress shows
    level = log.level
    log.setLevel(level if team.leads else logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class _Watch:
    """Looks out for another process's failure from a thread, since this one may be waiting for it inside NCCL."""

    def __init__(self, team: Team, store: "dist.Store") -> None:
        self._team, self._store, self._stopped = team, store, Event()
        self._heard: DgdeployError | None = None
        self._thread = Thread(target=self._look_out, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def fail(self, error: BaseException) -> BaseException:
        """Tell the others, and return what to raise: the first failure, if `error` is only its consequence."""
        self.stop()
        with suppress(dist.DistError):
            self._listen()
        if isinstance(error, RuntimeError) and self._heard:
            error = self._heard
        elif isinstance(error, Exception):
            error = _lost_contact(error) or error
            speaks_for_machine()  # asked before anyone else here can hear of it
            with suppress(dist.DistError):
                self._store.compare_set(FAILURE, "", _for_the_others(error, self._team.rank))
        self._hang_up()
        return error

    def _look_out(self) -> None:
        with suppress(dist.DistError):
            while not (self._heard or self._stopped.wait(SECONDS_BETWEEN_LOOKS)):
                self._listen()
            if self._heard:
                self._hang_up()

    def _listen(self) -> None:
        if self._store.check([FAILURE]):
            cause, remedy, failed_check = json.loads(self._store.get(FAILURE))
            self._heard = (CheckFailedError if failed_check else DgdeployError)(cause, remedy)

    def _hang_up(self) -> None:
        """End every exchange that this process is part of, at both ends."""
        group = self._team.group
        assert group
        group.abort()
        # That does nothing to Gloo, which closes its connections when a wait times out.
        for other in {*range(self._team.size)} - {self._team.rank}:
            with suppress(RuntimeError):
                group.recv([torch.zeros(1)], other, 0).wait(timedelta(milliseconds=1))


def _lost_contact(error: Exception) -> DgdeployError | None:
    if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error)):
        return DgdeployError(
            f"The training processes lost contact ({first_line(error)})",
            "Look for one that was stopped, or a fault in the network. Then pass --resume.",
        )
    return None


def _for_the_others(error: Exception, rank: int) -> str:
    if not isinstance(error, DgdeployError):
        error = DgdeployError(f"{type(error).__name__}: {first_line(error)}", "See that process's output.")
    return json.dumps([f"Process {rank} failed: {error.cause}", error.remedy, isinstance(error, CheckFailedError)])
