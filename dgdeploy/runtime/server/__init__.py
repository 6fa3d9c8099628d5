"""A classifier over HTTP. `run.serve` starts it. Its modules need the `[serve]` extra, and this one does not."""

from importlib.util import find_spec

from dgdeploy.errors import DgdeployError, listing

LIBRARIES = ("fastapi", "httptools", "prometheus_client", "python_multipart", "uvicorn")


def require_extra() -> None:
    if missing := [name for name in LIBRARIES if not find_spec(name)]:
        raise DgdeployError(
            f"Serving needs the [serve] extra ({listing(missing)} not installed)",
            "In the clone, run `pip install '.[serve]'`, or `pip install './edge[serve]'` for dgdeploy-edge.",
        )
