from collections.abc import Iterator, Mapping
from typing import Any

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_table
from dgdeploy.errors import listing

Rows = Iterator[tuple[str, str]]


def inspect(
    model: options.Model, report: options.Report = None, as_json: options.Json = False, force: options.Force = False
) -> None:
    """Show a model's manifest, inputs, outputs and contents.

    For a run, --report writes its training report, with pictures of its own training images.

    \b
    Example:
      dgdeploy inspect pacs.onnx
    """
    from dgdeploy.runtime.summary import summarise

    summary = summarise(model)
    if report:
        from dgdeploy.reports.destination import require_report
        from dgdeploy.workflows.run_report import write_run_report

        require_report(report, force=force)
        write_run_report(model, report)
    if as_json:
        print_json(summary)
    else:
        print_table(("model", summary["path"]), _rows(summary))


def _rows(summary: dict[str, Any]) -> Rows:
    from rich.filesize import decimal

    yield "format", f"{summary['format']}, {decimal(summary['bytes'])}"
    if summary["needs_check"]:
        yield "digest", "does not match the whole file, so the parity result below may no longer hold"
    yield from _manifest_rows(summary["manifest"]) if summary["manifest"] else [("manifest", "none")]
    yield from _tensor_rows(summary["graph"] or summary["engine"] or {})
    if graph := summary["graph"]:
        yield from ((key, _pairs(graph[key])) for key in ("opsets", "weights", "operators") if graph.get(key))
    if engine := summary["engine"]:
        yield "built", f"from {engine['source']['name']}, by {engine['backend']} {engine['tensorrt_version']}"
        yield "target", _pairs(engine["target"]) if engine["target"] else "any GPU that this release supports"
        yield "batch", _pairs(engine["batch"]) if engine["batch"] else "fixed"
        yield "TF32", "on" if engine["tf32"] else "off"
        yield "plugins", listing(plugin["name"] for plugin in engine["plugins"]) or "none"
        yield "probe", engine["probe"]


def _manifest_rows(manifest: dict[str, Any]) -> Rows:
    yield "kind", manifest["kind"]
    yield "made with", _pairs(manifest["versions"])
    if classifier := manifest["classifier"]:
        yield "classes", f"{len(classifier['classes'])}: {listing(classifier['classes'], most=20)}"
        for key in ("source_domains", "target_domains"):
            yield key.replace("_", " "), listing(classifier[key], most=20) or "none"
        yield "architecture", _pairs(classifier["architecture"]) if classifier["architecture"] else "the user's own"
        if classifier["finished"] is False:
            yield "training", "not finished"
        yield "preprocessing", _pairs(classifier["preprocessing"])
        yield "activation", classifier["activation"]
        temperature, statistics = classifier["temperature"], classifier["feature_statistics"]
        yield "temperature", f"{temperature:.4g}" if temperature else "none, so confidence is not calibrated"
        yield "shift check", f"against {statistics['count']:,} source images" if statistics else "none"
    if export := manifest["export"]:
        yield from ((key, export[key]) for key in ("precision", "lowering"))
        if (export["min_batch"], export["max_batch"]) != (1, None):
            yield "batch range", f"{export['min_batch']} to {export['max_batch'] or 'any size'}"
        if export["float_layers"]:
            yield "left in float", listing(export["float_layers"])
        yield "parity", _pairs(export["parity"]) if export["parity"] else "not checked"


def _tensor_rows(holder: dict[str, Any]) -> Rows:
    from dgdeploy.runtime.feeds import shape_text

    for side in ("input", "output"):
        for spec in holder.get(f"{side}s", ()):
            yield side, f"{spec['name']}: {spec['dtype']} {shape_text(spec['shape'])}"


def _pairs(fields: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {format(value, {float: '.4g', int: ','}.get(type(value), ''))}"
        for name, value in fields.items()
        if value is not None
    )
