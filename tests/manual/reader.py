"""Someone who follows a page from top to bottom in the working folder, with every job made small."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from dgdeploy.training.recipe import Recipe
from dgdeploy.workflows.sweep import run_cell
from tests.manual.parsing import can_run, parse

TINY = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "steps": 2, "epochs": 0, "batch_size": 4}
# What is added to a command that contains each key.
SHORTER = {"dgdeploy bench": ["--seconds", "0"], "--corruptions": ["--corruption-images", "2"]}
DOCUMENTED_ADDRESS = "localhost:8000"


def shrink_jobs(monkeypatch):
    """Every recipe becomes tiny once it has been found valid, and a sweep runs its first cell only, in this process."""
    validate = Recipe.model_validate
    monkeypatch.setattr(Recipe, "model_validate", lambda settings: validate(validate(settings).model_dump() | TINY))

    def run_first_cell(cells, _places):
        run_cell(cells[0], "cpu")
        yield cells[0], None

    monkeypatch.setattr("dgdeploy.workflows.sweep.workers.runners.run_cells", run_first_cell)


class Reader:
    def __init__(self, cli, belongings, stack):
        self._cli, self._belongings, self._stack = cli, belongings, stack
        self._address = None

    def follow(self, step):
        if step.language == "sh" and not can_run(step.text):
            parse(step.text)
            return
        self._fetch_belongings(step.text)
        if DOCUMENTED_ADDRESS in step.text:
            assert self._address, "the page has started no server"
            step = step._replace(text=step.text.replace(DOCUMENTED_ADDRESS, self._address))
        match step.language:
            case "sh":
                self._run(step.text)
            case "python":  # with no names from earlier examples, so that each can be pasted alone
                on_cpu = step.text.replace('.engine")', '.onnx")')  # the same API, where an engine needs a GPU
                exec(compile(on_cpu, "<example>", "exec"), {"__name__": "__main__"})
            case "toml":  # its first line is a comment that names it
                Path(step.text.split()[1]).write_text(step.text)
            case "json":
                json.loads(step.text)
            case _:
                assert step.language in ("text", "csv")

    def _fetch_belongings(self, text):
        for name, make in self._belongings.items():
            is_read = re.search(rf"(?<!--out )(?<![\w./-]){re.escape(name)}(?![\w.-])", text)
            if is_read and not Path(name).exists():
                make(Path(name))

    def _run(self, command):
        match shlex.split(command):
            case ["dgdeploy", "serve", *arguments]:
                self._serve(arguments)
            case ["dgdeploy", *arguments]:
                shorter = [word for sign, words in SHORTER.items() if sign in command for word in words]
                finished = self._cli(*arguments, *shorter)
                assert finished.status == 0, finished.stdout + finished.stderr
            case _:
                Path(".curlrc").write_text('fail\nnoproxy = "*"\n')
                subprocess.run(["bash", "-c", command], check=True, env=os.environ | {"CURL_HOME": "."})

    def _serve(self, arguments):
        command = [sys.executable, "-m", "dgdeploy", "serve", *arguments, "--port", "0"]
        server = self._stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self._stack.callback(server.kill)
        said = ""
        for line in server.stderr:
            if found := re.search(r"http://(127\.0\.0\.1:\d+)", line):
                self._address = found[1]
                return
            said += line
        raise AssertionError(said)
