"""The real command in a process of its own, and the accidents that befall one.

    run("export", run_folder, "--out", out)                                   # Ended(status, stdout, stderr)
    run(..., prepare=[signal_at_file_operation(3, out.parent)])               # SIGKILL in a narrow window
    run(..., prepare=[full_disk(4096)])
    Running(...).stop(signal.SIGINT, when=state.exists, within=0.5, seed=1)   # Ctrl-C at a random moment

Processes are forked from a server that has imported torch once, so each starts in milliseconds. They take the test's
environment and working folder, but not its mocks: `prepare` lists picklable functions to call before the command.
"""

import errno
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

PATIENCE = 300  # seconds; only a hang should reach it
FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.link", "os.symlink"}

_server = multiprocessing.get_context("forkserver")
_PRELOADED = ["cli", "export.classifier", "export.tensor", "runtime.build", "training.train"]
_server.set_forkserver_preload([*(f"dgdeploy.{name}" for name in _PRELOADED), "pytest", "tensorrt_rtx", __name__])


class Ended(NamedTuple):
    status: int  # minus the signal's number if one ended the process
    stdout: str
    stderr: str


class Running:
    """A command that has started. As a context manager, it leaves none of its processes behind."""

    def __init__(self, *arguments, prepare=()):
        readers, writers = zip(*(_server.Pipe(duplex=False) for _ in range(3)), strict=True)
        self._process = _server.Process(target=_main, args=([*map(str, arguments)], dict(os.environ), prepare, writers))
        self._process.start()
        self.pid = self._process.pid
        for writer in writers:
            writer.close()
        threads = ThreadPoolExecutor(2)
        self._output = [threads.submit(_read, reader) for reader in readers[:2]]
        threads.shutdown(wait=False)
        readers[2].recv()  # from here on, signals meet the command and not the server's code

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def is_alive(self):
        return self._process.is_alive()

    def stop(self, number=signal.SIGKILL, *, when=lambda: True, within=0.0, seed=0):
        """Once `when()` holds, and a random part of `within` seconds later, send a signal and wait for the end.

        SIGINT goes to the command's children too, as a terminal's Ctrl-C does. The command may finish first.
        """
        wait_until(lambda: when() or not self.is_alive())
        self._process.join(random.Random(seed).uniform(0, within))
        if self.is_alive():
            with suppress(ProcessLookupError):
                (os.killpg if number == signal.SIGINT else os.kill)(self.pid, number)
        return self.wait()

    def wait(self):
        """Wait for the command, and for any child that shares its output."""
        wait_until(lambda: not self.is_alive())
        return Ended(self._process.exitcode, *(text.result(PATIENCE) for text in self._output))


def run(*arguments, prepare=()):
    with Running(*arguments, prepare=prepare) as command:
        return command.wait()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def signal_at_file_operation(nth, folder, number=signal.SIGKILL):
    """The command signals itself just before its `nth` change inside `folder`, counting from 1.

    Raise `nth` until the command succeeds, and every state of the folder has been seen. Only Python's own opening,
    renaming and removing count: not each write, nor what a compiled library opens.
    """
    return partial(_at_file_operation, nth, folder, partial(signal.raise_signal, number))


def no_space_at_file_operation(nth, folder):
    """The `nth` change inside `folder` fails as on a full disk."""
    return partial(_at_file_operation, nth, folder, _no_space)


def full_disk(largest_file):
    """A write past this many bytes of any file fails, in compiled libraries and child processes too."""
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (largest_file, largest_file))


def capped(*, more_bytes, cpu_seconds):
    """Allow so much address space beyond what the process starts with, and so much CPU time."""
    return partial(_cap, more_bytes, cpu_seconds)


def closed_pipe(*descriptors):
    """The reader of standard output (1) or error (2) has gone, as `head` does."""
    return partial(_close_pipe, descriptors)


def _main(arguments, environment, prepare, pipes):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # the server has cached its own
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    for descriptor, pipe in enumerate(pipes[:2], start=1):
        os.dup2(pipe.fileno(), descriptor)
        pipe.close()
    sys.argv = ["dgdeploy", *arguments]
    from dgdeploy.cli import main

    for step in prepare:
        step()
    with pipes[2] as started:
        started.send(True)
    main()


def _read(pipe):
    with pipe, open(pipe.fileno(), encoding="utf-8", errors="replace", closefd=False) as stream:
        return stream.read()


def _at_file_operation(nth, folder, accident):
    inside = os.path.realpath(folder) + os.sep

    def count(event, details):
        nonlocal nth
        if event not in FILE_EVENTS or isinstance(details[0], int):
            return
        changes = event != "open" or details[2] & (os.O_WRONLY | os.O_RDWR)
        if changes and os.path.realpath(os.fsdecode(details[0])).startswith(inside) and (nth := nth - 1) == 0:
            accident()

    sys.addaudithook(count)


def _no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _cap(more_bytes, cpu_seconds):
    with open("/proc/self/statm") as sizes:  # noqa: PTH123
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))


def _close_pipe(descriptors):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in descriptors:
        os.dup2(writer, descriptor)
