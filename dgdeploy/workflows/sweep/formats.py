"""A sweep's table as text. Accuracies are percentages."""

from dgdeploy.choices import TableFormat, require_choice
from dgdeploy.runtime.prediction.rows import csv_line, inert
from dgdeploy.tables import format_table, latex_table, latex_text, markdown_table, markdown_text, printable
from dgdeploy.workflows.sweep.papers import PrintedFigure
from dgdeploy.workflows.sweep.table import Figure, PaperRow, Row, Table
from dgdeploy.workflows.sweep.wording import captions, figure_text, measured_text, overrides_text

SUFFIXES: dict[TableFormat, str] = {"terminal": ".txt", "markdown": ".md", "csv": ".csv", "latex": ".tex"}


def render(table: Table, form: TableFormat = "terminal") -> str:
    require_choice("format", form, TableFormat)
    if form == "csv":
        return _csv(table)
    header = ["recipe", *_headings(table)]
    rows = [line for row in table.rows for line in _lines(table, row)]
    notes = list(captions(table))
    if form == "markdown":
        return "\n\n".join([markdown_table(header, rows), *map(markdown_text, notes)]) + "\n"
    if form == "latex":
        return latex_table(header, rows) + "".join(f"\n\\par {latex_text(note)}" for note in notes) + "\n"
    return "\n".join([format_table(header, rows), "", *map(printable, notes)]) + "\n"


def _headings(table: Table) -> list[str]:
    return [*table.columns, "average", *["source validation"] * (table.metric == "target")]


def _figures(table: Table, row: Row) -> list[Figure | None]:
    return [*row.figures.values(), row.average, *[row.validation] * (table.metric == "target")]


def _lines(table: Table, row: Row) -> list[list[str]]:
    lines = [
        [row.recipe + "*" * bool(row.overrides), *(measured_text(figure, row.seeds) for figure in _figures(table, row))]
    ]
    if row.paper and (row.paper.figures or row.paper.average):
        lines.append([f"  paper: {row.paper.method}", *map(figure_text, _paper_figures(table, row.paper))])
    return lines


def _paper_figures(table: Table, paper: PaperRow) -> list[PrintedFigure | None]:
    return [*map(paper.figures.get, table.columns), paper.average, None]


def _csv(table: Table) -> str:
    """Numbers only, so each figure takes three columns."""
    header = [f"{heading}{part}" for heading in _headings(table) for part in ("", " error", " seeds")]
    lines = [["recipe", "origin", "overrides", "seeds", *header]]
    for row in table.rows:
        numbers = (number for figure in _figures(table, row) for number in _numbers(figure))
        lines.append([row.recipe, "measured", overrides_text(row), str(row.seeds), *numbers])
        if (paper := row.paper) and (paper.figures or paper.average):
            numbers = (number for figure in _paper_figures(table, paper) for number in _numbers(figure))
            lines.append([row.recipe, f"{paper.method} in {paper.source}", "", "", *numbers])
    return "".join(csv_line(inert("", printable(cell)) for cell in line) for line in lines)


def _numbers(figure: Figure | PrintedFigure | None) -> list[str]:
    if not figure:
        return ["", "", ""]
    return [_percent(figure.mean), _percent(figure.error), str(figure.seeds) if isinstance(figure, Figure) else ""]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.2f}"
