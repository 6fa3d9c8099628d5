from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines, print_table
from dgdeploy.errors import listing

if TYPE_CHECKING:
    from dgdeploy.evaluation.parity.report import ParityReport

SHOWN_TIES = 3


def parity(
    reference: Annotated[
        Path, typer.Argument(metavar="REFERENCE", help="The model to trust: any MODEL, or a .pt2 program.")
    ],
    model: options.Model,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="Images to check the model on.  [default: a run's validation images, or generated]"
        ),
    ] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="The most images to use.")] = 500,
    page: options.Report = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    half: options.Half = False,
    bit_depth: options.BitDepth = None,
    accept_changed: options.AcceptChanged = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Check that MODEL gives the same answers as REFERENCE. A miss exits 1.

    \b
    Example:
      dgdeploy parity runs/pacs pacs.onnx --data pacs/sketch
    """
    from dgdeploy.evaluation.parity import check_parity
    from dgdeploy.reports.destination import require_report
    from dgdeploy.workflows.layer_outputs import layer_outputs

    if page:
        require_report(page, force=force)
    reader = layer_outputs if page else None
    report = check_parity(
        reference,
        model,
        data,
        count=count,
        backend=backend,
        device=device,
        half=half,
        bit_depth=bit_depth,
        accept_changed=accept_changed,
        read_layers=reader,
    )
    if page:
        from dgdeploy.reports.page import write_page
        from dgdeploy.reports.parity import parity_page

        write_page(parity_page(report, data), page)
    if as_json:
        print_json(report.as_json())
    else:
        print_report(report)
    raise typer.Exit(0 if report.passed else 1)


def print_report(report: "ParityReport") -> None:
    lines = [
        f"Parity {'passed' if report.passed else 'FAILED'}: {report.model} against {report.reference}",
        f"  {report.inputs}, at batch sizes {listing(report.batch_sizes)}, with the {report.precision} gate",
        f"  {report.error_name}: {report.max_error:.3g} (tolerance {report.tolerance:.3g})"
        + ", ties apart" * bool(report.ties),
    ]
    if report.label_agreement is not None:
        lines.append(f"  Same label: {report.label_agreement:.1%}")
    lines += [f"  {line}" for line in report.scope]
    lines += [f"  Tie: {tie}" for tie in report.ties[:SHOWN_TIES]]
    if len(report.ties) > SHOWN_TIES:
        lines.append(f"  {len(report.ties) - SHOWN_TIES} smaller ties were proved too; --json lists them")
    lines += [f"  Miss: {failure}" for failure in report.failures]
    if report.first_divergence:
        lines.append(f"  First diverges at: {report.first_divergence}")
    if not report.passed:
        lines += [f"  Worst: {name}, off by {size:.3g}" for name, size in report.worst.items()]
    print_lines(lines)
    if report.domains:
        print_table(*report.domain_rows())
