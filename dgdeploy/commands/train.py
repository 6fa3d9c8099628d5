from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgdeploy.commands import options, recipe_options
from dgdeploy.commands.imports import lasting_imports
from dgdeploy.commands.output import print_json, print_lines
from dgdeploy.commands.torchrun import failure_told_once

if TYPE_CHECKING:
    from dgdeploy.training import Recipe, TrainingResult


def train(
    data: recipe_options.Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    target: Annotated[list[str] | None, typer.Option(metavar="DOMAIN", help="Hold a domain out. Repeatable.")] = None,
    source: recipe_options.Sources = None,
    recipe: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE.toml",
            help="The settings to train with. quick takes minutes on a CPU; dac and best need a GPU in practice.",
        ),
    ] = "dac",
    backbone: recipe_options.Backbone = None,
    norm: recipe_options.Norm = None,
    method: recipe_options.Method = None,
    steps: recipe_options.Steps = None,
    batch_size: options.BatchSize = None,
    image_size: recipe_options.ImageSize = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Seeds all that is random. That is the split, the new weights, the order and the augmentation.",
        ),
    ] = None,
    settings: recipe_options.Settings = None,
    layout: options.DataLayout = None,
    trust_labels: recipe_options.TrustLabels = False,
    val: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Labelled images to validate on.  [default: a share of the sources]"),
    ] = None,
    val_domain: Annotated[str | None, typer.Option(metavar="DOMAIN", help="Validate on this domain.")] = None,
    resume: options.Resume = False,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also log to RUN/tensorboard.")] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Train a classifier.

    Every domain that is not held out is a source. The run's folder gets the best checkpoint and a report.

    \b
    Examples:
      dgdeploy train photos --recipe quick --out runs/photos
      dgdeploy train pacs --target sketch --recipe quick --out runs/pacs
    """
    with lasting_imports():
        from dgdeploy import training
        from dgdeploy.training.distributed.joining import joined
        from dgdeploy.training.distributed.launch import own_place
        from dgdeploy.workflows.run_report import write_run_report

    with failure_told_once():
        with joined():  # or the other machines would wait for one that could not read its recipe
            overrides = recipe_options.overrides(
                settings,
                backbone=backbone,
                norm=norm,
                method=method,
                steps=steps,
                batch_size=batch_size,
                image_size=image_size,
                trust_labels=trust_labels or None,
                seed=seed,
            )
            chosen = training.load_recipe(recipe, **overrides)
        failure = None
        try:
            result = training.train(
                data,
                out,
                chosen,
                targets=target or (),
                sources=source or (),
                layout=layout,
                val=val,
                val_domain=val_domain,
                device=device,
                resume=resume,
                force=force,
                tensorboard=tensorboard,
            )
        except training.NearChanceError as error:  # the run is whole, and its report shows what went wrong
            result, failure = error.result, error
    if own_place().rank:
        return
    write_run_report(out)
    if as_json:
        print_json({"run": out} | result.model_dump(exclude={"format_version"}))
    else:
        print_lines(_summary(out, result, chosen))
    if failure:
        raise failure


def _summary(out: Path, result: "TrainingResult", recipe: "Recipe") -> list[str]:
    ending = "stopped early" if result.stopped_early else "finished"
    lines = [
        f"{out}: {ending} after {result.steps} steps, in {result.seconds:.0f} s",
        f"Best validation accuracy: {result.val_accuracy:.1%}, at step {result.best_step}",
    ]
    if result.near_chance:
        lines.append("That is little better than guessing.")
    if recipe.trust_labels:
        lines.append("The labels were taken on trust (--trust-labels).")
    if recipe.allow_shared_groups:
        lines.append("Groups may be shared with training, which flatters scores (allow_shared_groups).")
    return lines
