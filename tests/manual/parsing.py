"""Commands that a test cannot run, and the parsers that read them instead."""

import re
import shlex
import subprocess
import sys
from importlib.util import find_spec

import typer

from dgdeploy.cli import app
from tests.manual.pages import ROOT

DGDEPLOY = typer.main.get_command(app)

# Every command that matches none of these is run.
NOT_RUN = {
    r"^make ": "it installs packages, and runs this suite or the full benchmarks",
    r"^python -m benchmarks": "it takes minutes or the real PACS, and tests/test_benchmarks.py tries its code",
    r"^(pip|sudo|scp|python3 -m venv|\.) ": "it installs, or reaches a Jetson",
    r"^dgdeploy (predict|bench|parity \S+) \S+\.engine": "running an engine needs a GPU",
    r"^(torchrun|ray) | --ray ": "it needs several GPUs or machines, and listens on the network",
    r"^dgdeploy serve .*--host": "it listens on the network",
    r"^dgdeploy doctor .*--(self-test|models)": "it takes minutes, and has tests of its own",
    r"^tritonserver ": "it needs NVIDIA's container",
}
if not find_spec("tensorrt_rtx"):
    NOT_RUN[r"^dgdeploy build "] = "TensorRT-RTX has no wheel for this platform"

# In a process of its own, since Ray reads its settings when it is imported. Making a context invokes nothing.
PARSE_WITH_RAY = """
import sys
from ray.scripts.scripts import cli
cli.commands[sys.argv[1]].make_context(sys.argv[1], sys.argv[2:])
"""


def can_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def parse(command):
    """Raise if the command's own parser refuses it. Of programs that are not here, only the shell's syntax is read."""
    subprocess.run(["bash", "-n", "-c", command], check=True)
    match shlex.split(command):
        case ["dgdeploy", name, *arguments]:
            DGDEPLOY.commands[name].make_context(name, arguments)
        case ["torchrun", *arguments]:
            from torch.distributed.run import parse_args

            launch = parse_args(arguments)
            assert launch.module
            parse(shlex.join([launch.training_script, *launch.training_script_args]))
        case ["ray", *arguments]:
            subprocess.run([sys.executable, "-c", PARSE_WITH_RAY, *arguments], check=True)
        case ["make", *arguments]:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
        case ["python", "-m", module, *_]:
            path = ROOT / module.replace(".", "/")
            assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()
