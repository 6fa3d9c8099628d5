"""Running commands, and stopping with the reason when one goes wrong."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# With pyenv, `python3.10` works only once that version is selected.
ENVIRONMENT = os.environ | {"PYENV_VERSION": "3.10:3.11:3.12", "PYTHONPATH": ""}


def run(*command: object, status: int = 0, cwd: Path | None = None) -> str:
    """Returns standard output, or for a command that is meant to fail, standard error."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, env=ENVIRONMENT, cwd=cwd)
    except FileNotFoundError:
        sys.exit(f"{words[0]} was not found. Install it, or put it on the PATH.")
    require(done.returncode == status, f"`{' '.join(words)}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stderr if status else done.stdout


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(failure)
