"""Stored results: a JSON file for each part, with the machine that measured it."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from dgdeploy.cores import usable_cores
from dgdeploy.files import write_text
from dgdeploy.runtime.device import find_driver

RESULTS = Path(__file__).parent / "results"


def save_results(name: str, results: object, folder: Path = RESULTS, **about: object) -> None:
    import onnxruntime

    versions = {library: metadata.version(library) for library in ("torch", "openvino", "pillow")}
    gpu = next((gpu.name for gpu in find_driver().gpus), None)
    record = {
        "machine": {"processor": _processor(), "cores": usable_cores(), "gpu": gpu},
        "versions": versions | {"onnxruntime": onnxruntime.__version__},
        **about,
        "results": results,
    }
    write_text(folder / f"{name}.json", json.dumps(record, indent=2) + "\n")


def read_records(folder: Path = RESULTS) -> dict[str, Any]:
    return {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
