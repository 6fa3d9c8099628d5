"""The pages of docs/ that hold speeds, from their templates and the stored results."""

from pathlib import Path
from typing import Any

import jinja2

from benchmarks.plan import PARTS, PARTS_ON_REQUEST, Network
from benchmarks.targets import targets

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("performance.md", "fleet.md")


def missing_parts(records: dict[str, Any]) -> list[str]:
    return [name for name in PARTS if name not in records]


def render(page: str, records: dict[str, Any]) -> str:
    shown = {name: records[name] for name in (*PARTS, *PARTS_ON_REQUEST) if name in records}
    results = {name: record["results"] for name, record in shown.items()}
    machines: dict[str, list[str]] = {}
    for name, record in shown.items():
        machines.setdefault(_machine(record), []).append(name)
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "figure": _figure,
        "percent": _percent,
        "roughly": _roughly,
        "network": lambda fields: Network(**fields),
    }
    return environment.from_string(Path(__file__).with_name(f"{page}.jinja").read_text(encoding="utf-8")).render(
        results, records=shown, machines=machines, targets=list(targets(results))
    )


def _machine(record: dict[str, Any]) -> str:
    machine, versions = record["machine"], record["versions"]
    cores = f"{machine['cores']} cores" if machine["cores"] > 1 else "one core"
    return (
        f"{cores} of {machine['processor']}, {machine.get('gpu') or 'no GPU'}, "
        f"torch {versions['torch']}, ONNX Runtime {versions['onnxruntime']}"
    )


def _figure(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _roughly(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"


def _percent(share: float, places: int = 1) -> str:
    return f"{share:.{places}%}"
