from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgdeploy.choices import Metric, Protocol, TableFormat
from dgdeploy.commands import options, recipe_options
from dgdeploy.commands.output import print_json, print_text
from dgdeploy.commands.torchrun import require_one_process

if TYPE_CHECKING:
    from dgdeploy.workflows.sweep import SweepResult


def sweep(
    data: recipe_options.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write, or to carry on in.")],
    recipe: Annotated[
        list[str], typer.Option(metavar="NAME|FILE.toml", help="The settings to train with. Repeatable: each is a row.")
    ],
    protocol: Annotated[
        Protocol | None,
        typer.Option(
            metavar=options.one_of(Protocol),
            help="The splits.  [default: leave-one-out, or single-source with --source]",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Run the seeds 0 to N-1.")] = 1,
    target: Annotated[
        list[str] | None, typer.Option(metavar="DOMAIN", help="Hold a domain out. Repeatable: only these are scored.")
    ] = None,
    source: recipe_options.Sources = None,
    backbone: recipe_options.Backbone = None,
    norm: recipe_options.Norm = None,
    method: recipe_options.Method = None,
    steps: recipe_options.Steps = None,
    batch_size: options.BatchSize = None,
    image_size: recipe_options.ImageSize = None,
    settings: recipe_options.Settings = None,
    layout: options.DataLayout = None,
    trust_labels: recipe_options.TrustLabels = False,
    metric: Annotated[
        Metric, typer.Option(metavar=options.one_of(Metric), help="The accuracy to print. Tune on validation.")
    ] = "target",
    form: Annotated[
        TableFormat, typer.Option("--format", metavar=options.one_of(TableFormat), help="How to print the table.")
    ] = "terminal",
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="The most workers at once.  [default: one per GPU, or 1]")
    ] = None,
    device: options.Device = "auto",
    ray: options.Ray = None,
    as_json: options.Json = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an existing output. These cells are trained again.")
    ] = False,
) -> None:
    """Compare recipes over domain splits and seeds. Run it again to resume.

    \b
    Example:
      dgdeploy sweep pacs --layout domain/class --recipe quick.erm --recipe quick --seeds 3 --out sweeps/pacs
    """
    require_one_process("sweep", "Start it alone: it uses every GPU, and --ray spreads it over machines.")
    from dgdeploy.workflows import sweep as sweeps

    result = sweeps.sweep(
        data,
        out,
        recipe,
        settings=recipe_options.overrides(
            settings,
            backbone=backbone,
            norm=norm,
            method=method,
            steps=steps,
            batch_size=batch_size,
            image_size=image_size,
            trust_labels=trust_labels or None,
        ),
        protocol=protocol,
        seeds=seeds,
        targets=target or (),
        sources=source or (),
        layout=layout,
        metric=metric,
        device=device,
        jobs=jobs,
        ray=ray,
        force=force,
    )
    if as_json:
        print_json({"folder": out} | _fields(result))
    else:
        print_text(sweeps.render(result.table, form), end="")
    raise typer.Exit(1 if result.failures else 0)


def _fields(result: "SweepResult") -> dict[str, object]:
    columns = {name: split.model_dump(exclude={"protocol"}) for name, split in result.table.columns.items()}
    hidden = {"format_version"} | ({"domains"} if result.table.metric == "validation" else set())
    scores = {name: score.model_dump(exclude=hidden) for name, score in result.scores.items()}
    return asdict(result.table) | {"columns": columns, "scores": scores, "failures": result.failures}
