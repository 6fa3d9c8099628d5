"""Running a server in a process of its own, on a free loopback port."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.command_line import COMMAND

PATIENCE = 300


class Started(NamedTuple):
    port: int
    process: subprocess.Popen
    log: Path


def serve_command(model: Path, device: str = "cpu") -> list[str]:
    return [*COMMAND, "serve", str(model), "--port", "0", "--device", device]


@contextmanager
def started(command: Sequence[str], token: str | None = None) -> Iterator[Started]:
    """The command must say on standard error where it listens."""
    environment = {name: value for name, value in os.environ.items() if name != "DGDEPLOY_TOKEN"}
    environment |= {"DGDEPLOY_TOKEN": token} if token else {}
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as stream:
        process = subprocess.Popen(command, stderr=stream, env=environment, cwd=Path(__file__).parents[1])
        try:
            deadline = time.monotonic() + PATIENCE
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+)\D", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield Started(int(found[1]), process, log)
        finally:
            process.kill()
            process.wait()
