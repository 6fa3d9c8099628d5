from pathlib import Path
from typing import Annotated

import typer

from dgdeploy.choices import BackendName
from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines, print_table


def bench(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL",
            help="A run folder, an .onnx file or an .engine file. Several take turns, to compare fairly.",
        ),
    ],
    batch_sizes: Annotated[
        list[int] | None,
        typer.Option("--batch-size", min=1, metavar="N", help="Images per batch. Repeatable.  [default: 1 and 32]"),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, metavar="S", help="For each model and batch size.")] = 2,
    data: Annotated[
        Path | None,
        typer.Option(
            "--data", metavar="DATA", help="Images to check the model on. They need labels, and give its accuracy."
        ),
    ] = None,
    domain: options.Domains = None,
    layout: options.DataLayout = None,
    skip_unknown_classes: options.SkipUnknownClasses = False,
    report: options.Report = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", metavar=options.one_of(BackendName), help="What runs the model. Repeatable.  [default: auto]"
        ),
    ] = None,
    device: options.Device = "auto",
    half: options.Half = False,
    bit_depth: options.BitDepth = None,
    accept_changed: options.AcceptChanged = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Measure latency and throughput on generated inputs.

    \b
    Example:
      dgdeploy bench pacs.onnx pacs-int8.onnx --data pacs --report bench.html
    """
    from dgdeploy.evaluation.comparison import compare_models, comparison_rows, left_out, loaded_models
    from dgdeploy.reports.destination import require_report

    if report:
        require_report(report, force=force)
    with loaded_models(models, backends or ["auto"], device, half=half, accept_changed=accept_changed) as sessions:
        results = compare_models(
            sessions,
            batch_sizes,
            seconds,
            data=data,
            domains=domain or (),
            layout=layout,
            skip_unknown_classes=skip_unknown_classes,
            bit_depth=bit_depth,
        )
    if report:
        from dgdeploy.reports.bench import bench_page
        from dgdeploy.reports.page import write_page

        write_page(bench_page(results, data), report)
    if as_json:
        print_json({"results": [result.as_json() for result in results]})
    else:
        print_table(*comparison_rows(results))
        if lines := left_out(results):
            print_lines(lines)
    raise typer.Exit(1 if any(result.quality and result.quality.unreadable for result in results) else 0)
