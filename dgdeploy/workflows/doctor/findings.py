"""What `doctor` found, and the report of it that a user can send."""

import json
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.files import write_text

# An absolute path on any system, but not the end of a URL or of a relative path, nor a node's name such as /Atan_3.
PATH = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:[\\/]|\\\\|/[^\s/]+/)[^\s'"`:;,()]+""")


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "absent", "skipped", "problem"]  # only a problem is a fault
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    versions: dict[str, str]
    cuda_12_commands: list[str] = field(default_factory=list)  # empty unless this machine needs them

    @property
    def healthy(self) -> bool:
        return all(finding.state != "problem" for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {"healthy": self.healthy} | asdict(self)

    def write_report(self, path: Path, *private: Path) -> None:
        """Libraries' errors quote paths and the host's name. Those are left out."""
        folders = [*private, Path("~").expanduser(), Path.cwd(), Path(sys.prefix), Path(tempfile.gettempdir())]
        report = self.as_json()
        for finding in report["findings"]:
            finding.update({key: _anonymous(finding[key], folders) for key in ("detail", "fix") if finding[key]})
        write_text(path, json.dumps(report, indent=2) + "\n")


def attempt(subject: str, check: Callable[[], str]) -> Finding:
    """Run a check that says what passed, or raises. No failure stops the checks that follow."""
    try:
        return Finding(subject, "ok", check())
    except Exception as error:  # on untried hardware, a library may raise anything
        return problem(subject, error)


def problem(subject: str, error: Exception) -> Finding:
    if isinstance(error, DgdeployError):
        return Finding(subject, "problem", error.cause, error.remedy)
    return Finding(subject, "problem", f"{type(error).__name__}: {first_line(error)}")


def _anonymous(text: str, folders: list[Path]) -> str:
    # A name with a space in it would end the pattern early, so the folders that may hold one go first.
    for folder in sorted((str(folder) for folder in folders if " " in str(folder)), key=len, reverse=True):
        text = text.replace(folder, "/some/folder")
    return re.sub(r"hostname=\S+", "hostname=<host>", PATH.sub(_without_folders, text))


def _without_folders(path: re.Match[str]) -> str:
    """The name of a library or a model says what went wrong, and nothing about the user."""
    name = re.search(r"[\\/]([\w.+-]+\.(so[.\d]*|dll|onnx|engine|cc|cpp))\.?$", path[0])
    return f"<path>/{name[1]}" if name else "<path>"
