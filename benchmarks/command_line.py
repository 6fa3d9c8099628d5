"""Running the real command, each time in a new process."""

import json
import subprocess
import sys
from typing import TypedDict

COMMAND = (sys.executable, "-m", "dgdeploy")
# A process inherits the peak memory of the one that starts it, so a small one stands in between.
WATCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps({"seconds": seconds, "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024)}))
sys.exit(status)
"""


class Cost(TypedDict):
    seconds: float
    peak_bytes: int  # resident, of the largest process


def dgdeploy(*arguments: object) -> Cost:
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", WATCHER, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout)
