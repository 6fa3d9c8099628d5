"""Where the model fails: by class, by pair of classes and by image."""

import math

import numpy as np
from matplotlib.colors import PowerNorm

from dgdeploy.data.pixels import load_many
from dgdeploy.evaluation.accuracy import Evaluation, tabulation
from dgdeploy.evaluation.accuracy.confusion import Confusion, commonest_mistakes, names_in
from dgdeploy.evaluation.accuracy.outcomes import Outcomes
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Bar, Block, Cell, Gallery, Matrix, Plot, Table
from dgdeploy.reports.names import image_names
from dgdeploy.reports.page import Section
from dgdeploy.reports.thumbnails import thumbnail

LISTED_CLASSES = 1000
LISTED_PAIRS = 7
MATRIX_CLASSES = 20
OVERVIEW_CELLS = 400


def class_section(result: Evaluation) -> Section:
    header, texts = tabulation.classes(result, len(result.classes))
    rows: list[list[Cell]] = []
    for name, taken_for, count, accuracy, *others in texts:
        figures = result.classes[str(name)]
        rows.append([name, taken_for, count, Bar(str(accuracy), figures.accuracy, figures.interval), *others])
    explanation = "The worst come first. Precision is how often the model is right when it gives that label."
    return Section("Classes", explanation, [Table.cut(header, rows, LISTED_CLASSES, text_columns=2)])


def confusion_section(result: Evaluation) -> Section:
    names = names_in(result.confusion)
    pairs = Table(*tabulation.confused_pairs(result, LISTED_PAIRS), "Commonest confusions", 2, narrow=True)
    blocks: list[Block]
    if len(names) <= MATRIX_CLASSES:
        blocks = [_matrix(result.confusion, names, "Images of each class, by the label given")]
    else:
        caption = f"The {MATRIX_CLASSES} classes in the commonest confusions"
        blocks = [_matrix(result.confusion, _most_confused(result.confusion), caption), _overview(result, names)]
    explanation = "A row is a class, and a column is the label given. Shade is the share of the row."
    return Section("Confusion", explanation, blocks + [pairs] * bool(pairs.rows))


def mistake_section(result: Evaluation, outcomes: Outcomes, data: str) -> Section | None:
    names = image_names((sample.name for sample in outcomes.samples), data)
    sources = (outcomes.samples[row].source for row in outcomes.mistaken_rows[: len(result.mistakes)])
    pictures = [
        thumbnail(
            pixels,
            f"{mistake.label}, taken for {mistake.predicted}",
            [f"{mistake.confidence:.1%} sure", mistake.domain, names[mistake.image]],
        )
        for mistake, (_, pixels) in zip(result.mistakes, load_many(sources, outcomes.info.preprocessing), strict=True)
        if isinstance(pixels, np.ndarray)  # a file may have gone since it was classified
    ]
    explanation = (
        f"The {len(pictures)} most confident of {len(outcomes.mistaken_rows):,}, as the model saw them. "
        "Wrong labels in the data tend to show up here."
    )
    return Section("Mistakes", explanation, [Gallery(pictures)]) if pictures else None


def _matrix(confusion: Confusion, names: list[str], caption: str) -> Matrix:
    is_part = len(names) < len(names_in(confusion))
    cells = []
    for name in names:
        row = confusion.get(name, {})
        counts, total = [row.get(label, 0) for label in names], sum(row.values())
        counts += [total - sum(counts)] * is_part
        cells.append([(f"{count:,}", math.sqrt(count / total)) if count else ("", 0.0) for count in counts])
    return Matrix(names, cells, "class", caption, ["other"] * is_part)


def _most_confused(confusion: Confusion) -> list[str]:
    in_pairs = (name for mistake in commonest_mistakes(confusion) for name in mistake[:2])
    return list(dict.fromkeys([*in_pairs, *names_in(confusion)]))[:MATRIX_CLASSES]


def _overview(result: Evaluation, names: list[str]) -> Plot:
    """The whole matrix as a picture. Past `OVERVIEW_CELLS` classes, a cell shows the largest share within it."""
    side = min(len(names), OVERVIEW_CELLS)
    places, shares = {name: index * side // len(names) for index, name in enumerate(names)}, np.zeros((side, side))
    for name, row in result.confusion.items():
        for label, count in row.items():
            cell = places[name], places[label]
            shares[cell] = max(shares[cell], count / result.classes[name].count)
    with plots.new_figure(height=4.6) as figure:
        axes = figure.subplots()
        edges = (0, len(names), len(names), 0)
        image = axes.imshow(shares, "Blues", PowerNorm(0.4, 0, 1), interpolation="none", extent=edges)
        plots.percent_ticks(figure.colorbar(image, shrink=0.7, label="share of the class").ax.yaxis)
        axes.set(xlabel="label given", ylabel="class")
        axes.grid(False)
        return plots.plot(figure, "The whole confusion matrix", caption=f"All {len(names):,} classes")
