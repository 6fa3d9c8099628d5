"""Both ends of the child process that builds a plan."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from dgdeploy.errors import DgdeployError
from dgdeploy.progress import progress
from dgdeploy.runtime.backends.tensorrt.builder import BuildRequest, build_plan
from dgdeploy.runtime.backends.tensorrt.library import open_library
from dgdeploy.runtime.device import gpu_index

PLAN, REFUSAL = "plan", "refusal.json"  # what the child leaves in its working folder
STEP = "dgdeploy: step"  # what it prints as it advances


def build_in_child(request: BuildRequest, device: str) -> bytes:
    # A fresh interpreter, not multiprocessing, which would run the caller's script a second time.
    command = [sys.executable, "-m", __name__, request.model_dump_json()]
    with TemporaryDirectory(prefix="dgdeploy-build-") as folder:
        status, last_words = _follow(
            command, Path(folder), child_environment(device), f"Building with {request.backend}"
        )
        refusal, plan = Path(folder, REFUSAL), Path(folder, PLAN)
        if refusal.exists():
            raise DgdeployError(*json.loads(refusal.read_text(encoding="utf-8")))
        if status or not plan.exists():
            ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
            raise DgdeployError(
                f"The {request.backend} builder {ending}" + f": {last_words}" * bool(last_words),
                "If memory ran out, lower --max-batch. Otherwise see `dgdeploy doctor`.",
            )
        return plan.read_bytes()


def _follow(command: list[str], folder: Path, environment: dict[str, str], description: str) -> tuple[int, str]:
    """Run the child to its end. Returns its exit status and the last thing that it said."""
    last_words = ""
    with (
        progress(description) as advance,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as child,
    ):
        try:
            for line in child.stdout or ():
                text = line.decode(errors="replace").strip()
                advance(text.count(STEP))
                last_words = text.replace(STEP, "") or last_words
        except BaseException:
            child.kill()  # the builder does not answer Ctrl-C
            raise
    return child.returncode, last_words


def child_environment(device: str) -> dict[str, str]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    if device != "cpu":  # the builder uses the first GPU that it can see
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_index(device)
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    return environment


def _serve(request: BuildRequest) -> None:
    try:
        plan = build_plan(open_library(request.backend), request, lambda: print(STEP, flush=True))
    except DgdeployError as error:
        Path(REFUSAL).write_text(json.dumps([error.cause, error.remedy]), encoding="utf-8")
    else:
        Path(PLAN).write_bytes(plan)


if __name__ == "__main__":
    _serve(BuildRequest.model_validate_json(sys.argv[1]))
