"""Whether a report can be written, found out before the work that it describes."""

from importlib.util import find_spec
from pathlib import Path

from dgdeploy.errors import DgdeployError
from dgdeploy.files import require_new_file

LIBRARIES = ("jinja2", "matplotlib")


def require_report(path: Path, *, force: bool) -> None:
    if missing := [name for name in LIBRARIES if find_spec(name) is None]:
        raise DgdeployError(
            f"--report needs {', '.join(missing)}", "Install dgdeploy-edge with its [reports] extra, or use --json."
        )
    require_new_file(path, force=force, suffixes=(".html", ".htm"), option="--report")
