from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dgdeploy.commands import options
from dgdeploy.commands.output import print_json, print_lines, print_table

if TYPE_CHECKING:
    from dgdeploy.evaluation.accuracy import Evaluation

CORRUPTION_IMAGES = 100
SHOWN_CLASSES = 12
SHOWN_MISTAKES = 5


def evaluate(
    model: options.Model,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Labelled images. Any form that train reads will do.")],
    domain: options.Domains = None,
    layout: options.DataLayout = None,
    skip_unknown_classes: options.SkipUnknownClasses = False,
    include_training_images: Annotated[
        bool, typer.Option("--include-training-images", help="Also score the images that the model was trained on.")
    ] = False,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also try 15 common corruptions at 5 severities.")
    ] = False,
    corruption_images: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"Try them on N images.  [default: {CORRUPTION_IMAGES}]")
    ] = None,
    seed: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="Seeds all that is random. That is the corruptions and the report's t-SNE."
        ),
    ] = 0,
    report: options.Report = None,
    batch_size: options.BatchSize = None,
    backend: options.Backend = "auto",
    device: options.Device = "auto",
    half: options.Half = False,
    decode: options.Decoder = "cpu",
    bit_depth: options.BitDepth = None,
    accept_changed: options.AcceptChanged = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Measure how good a model is, and where it fails. The headline leaves out the domains that it has seen.

    \b
    Example:
      dgdeploy eval pacs.onnx pacs --corruptions --report pacs.html
    """
    from dgdeploy.reports.destination import require_report
    from dgdeploy.runtime import Classifier
    from dgdeploy.workflows.evaluation import evaluate_with_report

    if report:
        require_report(report, force=force)
    with Classifier.load(
        model, backend, device, half=half, decode=decode, bit_depth=bit_depth, accept_changed=accept_changed
    ) as classifier:
        result = evaluate_with_report(
            classifier,
            data,
            report,
            domains=domain or (),
            layout=layout,
            batch_size=batch_size,
            corruption_images=corruption_images or CORRUPTION_IMAGES * corruptions,
            seed=seed,
            skip_unknown_classes=skip_unknown_classes,
            include_training_images=include_training_images,
        )
    if as_json:
        print_json(result.as_json())
    else:
        print_details(result)
        print_evaluation(result)
    raise typer.Exit(1 if result.unreadable else 0)


def print_evaluation(result: "Evaluation") -> None:
    from dgdeploy.evaluation.accuracy import tabulation, verdict

    print_table(*tabulation.domains(result))
    print_lines(["", verdict.headline(result), *(f"  {line}" for line in verdict.findings(result))])


def print_details(result: "Evaluation") -> None:
    """They come first, so that the verdict is what stays on the screen."""
    from dgdeploy.evaluation.accuracy import tabulation, verdict
    from dgdeploy.evaluation.accuracy.confusion import names_in

    scope = "" if result.all_seen else f" on {verdict.scope(result)}"
    cut = f" ({SHOWN_CLASSES} of {len(result.classes)}; --json has all)" * (len(result.classes) > SHOWN_CLASSES)
    tables = {f"Classes{scope}, the worst first{cut}": tabulation.classes(result, SHOWN_CLASSES)}
    if len(names_in(result.confusion)) <= SHOWN_CLASSES:
        tables["Confusion, with a column for each label given"] = tabulation.confusion(result)
    else:
        tables["Commonest confusions"] = tabulation.confused_pairs(result, SHOWN_CLASSES)
    tables["Most confident mistakes"] = tabulation.mistakes(result, SHOWN_MISTAKES)
    tables["Accuracy at each threshold of predict --min-confidence"] = tabulation.coverage(result, every=4)
    if robustness := result.corruptions:
        more = "; --corruption-images takes more" * (robustness.count < result.count)
        title = f"Corruptions, on {robustness.count:,} of {result.count:,} images{more}"
        tables[title] = tabulation.corruptions(robustness)
    for title, table in tables.items():
        if table.rows:
            print(title)
            print_table(*table)
            print()
