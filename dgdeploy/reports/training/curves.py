"""What the metrics log holds, by step."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.ticker import MaxNLocator

from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Bar, Key, Plot, Table
from dgdeploy.reports.page import Section

STYLE_WEIGHT = "style_weight/"

Series = Mapping[str, Sequence[tuple[float, float]]]  # a name -> steps and values


class Line(Protocol):
    """One validation, as the metrics log has it."""

    step: int
    seconds: float
    train_loss: float
    train_losses: list[float]
    val_loss: float
    val_accuracy: float
    augmented_val_accuracy: float | None
    figures: dict[str, float]


def curve_section(lines: Sequence[Line], best: Line) -> Section:
    losses: dict[str, Any] = {
        "training": _training_losses(lines),
        "validation": [(line.step, line.val_loss) for line in lines],
    }
    losses |= {
        name.replace("_", " "): [(line.step, line.figures[name]) for line in lines if name in line.figures]
        for name in lines[-1].figures
        if not name.startswith(STYLE_WEIGHT)
    }
    accuracies = {"validation": [(line.step, line.val_accuracy) for line in lines]}
    if augmented := [(x.step, x.augmented_val_accuracy) for x in lines if x.augmented_val_accuracy is not None]:
        accuracies["augmented validation"] = augmented
    return Section(
        "Training curves",
        "The training loss is on augmented images, and includes the method's own terms. The dotted step was kept.",
        [_by_step("Loss", losses, best), _by_step("Accuracy", accuracies, best, shares=True)],
    )


def style_section(lines: Sequence[Line], best: Line) -> Section | None:
    layers = {name: name.removeprefix(STYLE_WEIGHT) for name in best.figures if name.startswith(STYLE_WEIGHT)}
    if not layers:
        return None
    kept = {
        layer: [(line.step, 1 - line.figures[name]) for line in lines if name in line.figures]
        for name, layer in layers.items()
    }
    at_best = {layer: 1 - best.figures[name] for name, layer in layers.items()}
    rows = [(layer, Bar(f"{share:.1%}", share)) for layer, share in at_best.items()]
    return Section(
        "Learned style weights",
        "The share of the original style that each SCNorm keeps. Each starts at 50%; at 0% it is a plain norm.",
        [_by_step("Original style kept", kept, best, shares=True), Table(["layer", "kept"], rows, narrow=True)],
    )


def _training_losses(lines: Sequence[Line]) -> list[tuple[float, float]]:
    points: list[tuple[float, float]] = []
    for start, line in zip([0, *(line.step for line in lines)], lines, strict=False):
        losses = line.train_losses or [line.train_loss]
        points += zip(np.linspace(start, line.step, len(losses) + 1)[1:].tolist(), losses, strict=True)
    return points


def _by_step(title: str, series: Series, best: Line, *, shares: bool = False) -> Plot:
    with plots.new_figure() as figure:
        axes = figure.subplots()
        for index, points in enumerate(series.values()):
            marker = "o" if len(points) < 30 else None
            axes.plot(*zip(*points, strict=True), color=plots.colour(index), marker=marker, clip_on=False)
        axes.axvline(best.step, color=plots.FAINT, linestyle=":")
        axes.set(xlabel="step", xlim=(0, None), ylim=(0, 1 if shares else None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if shares:
            plots.percent_ticks(axes.yaxis)
        legend = [Key(name, plots.colour(index)) for index, name in enumerate(series)]
        return plots.plot(figure, f"{title} by step. metrics.jsonl has the figures.", caption=title, legend=legend)
