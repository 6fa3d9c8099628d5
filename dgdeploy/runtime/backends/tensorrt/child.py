"""Both ends of the child process that builds a plan."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from dgdeploy.errors import DgdeployError, how_it_ended
from dgdeploy.progress import progress
from dgdeploy.runtime.backends.tensorrt.builder import BuildRequest, build_plan
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.device import gpu_index

log = logging.getLogger(__name__)

PLAN = "plan"  # what the child leaves in its working folder
# What it prints, which works on a full disk too.
STEP, WARNING, REFUSAL = "dgdeploy: step", "dgdeploy: warning ", "dgdeploy: refusal "


def build_in_child(request: BuildRequest, device: str, scratch: Path) -> bytes:
    """`scratch` is a folder for this build alone. If this process is killed, the child removes it and ends."""
    # A fresh interpreter, not multiprocessing, which would run the caller's script a second time.
    command = [sys.executable, "-m", __name__, request.model_dump_json(), str(scratch)]
    status, last_words = _follow(command, scratch, child_environment(device), f"Building with {request.backend}")
    if status or not (scratch / PLAN).exists():
        cause = f"The {request.backend} builder {how_it_ended(status)}"
        remedy = "If memory ran out, lower --max-batch. Otherwise see `dgdeploy doctor`."
        if request.plugins:
            remedy = (
                "Check the plugin, and pass --backend tensorrt: TensorRT-RTX 1.7 aborts on a Python plugin's layer."
            )
        raise DgdeployError(f"{cause}: {last_words}" if last_words else cause, remedy)
    return (scratch / PLAN).read_bytes()


def _follow(command: list[str], folder: Path, environment: dict[str, str], description: str) -> tuple[int, str]:
    """Run the child to its end. Returns its exit status and the last thing that it said."""
    last_words, pipe = "", subprocess.PIPE
    with (
        progress(description) as advance,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        ) as child,
    ):
        try:
            for line in child.stdout or ():
                text = line.decode(errors="replace").strip()
                if text.startswith(REFUSAL):
                    raise DgdeployError(*json.loads(text.removeprefix(REFUSAL)))
                if text.startswith(WARNING):
                    log.warning("%s", text.removeprefix(WARNING))
                    continue
                advance(text.count(STEP))
                last_words = text.replace(STEP, "") or last_words
            child.wait()  # before its input is closed, which it takes for our death
        except BaseException:
            child.kill()  # the builder does not answer Ctrl-C
            child.wait()
            raise
    return child.returncode, last_words


def child_environment(device: str) -> dict[str, str]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    if device != "cpu":  # the builder uses the first GPU that it can see
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_index(device)
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    return environment


def _serve(request: BuildRequest, scratch: Path) -> None:
    # On Windows, loading a library can hang while another thread reads the standard input itself.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_parent, args=(lifeline, scratch), daemon=True).start()
    logging.basicConfig(format=f"\n{WARNING}%(message)s")
    try:
        _save(build_plan(open_library(request.backend), request, lambda: _say(STEP, scratch)), scratch / PLAN)
    except DgdeployError as error:
        _say(REFUSAL + json.dumps([error.cause, error.remedy]), scratch)


def _save(plan: bytes, path: Path) -> None:
    try:
        path.write_bytes(plan)
    except OSError as error:
        cause = f"Cannot write the engine to {path.parent} ({error.strerror})"
        raise DgdeployError(cause, "Check the free space there, or set TMPDIR to another folder.") from error


def _say(line: str, scratch: Path) -> None:
    try:
        print(f"\n{line}", flush=True)
    except OSError:
        _abandon(scratch)


def _end_with_parent(lifeline: int, scratch: Path) -> None:
    os.read(lifeline, 1)  # nothing is ever sent, so this returns when the parent's end closes
    _abandon(scratch)


def _abandon(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    _serve(BuildRequest.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
