"""A sweep's table as text. Accuracies are percentages."""

import csv
import io

from dgdeploy.choices import require_choice
from dgdeploy.runtime.prediction_files import _inert as inert
from dgdeploy.tables import TableFormat, format_table, latex_table, latex_text, markdown_table, markdown_text, printable
from dgdeploy.workflows.sweep.table import Figure, Row, Table

SUFFIXES: dict[TableFormat, str] = {"terminal": ".txt", "markdown": ".md", "csv": ".csv", "latex": ".tex"}
GAP = "n/a"


def render(table: Table, form: TableFormat = "terminal") -> str:
    require_choice("format", form, TableFormat)
    if form == "csv":
        return _csv(table)
    header = ["recipe", *_headings(table)]
    rows = [line for row in table.rows for line in _lines(table, row)]
    notes = _notes(table)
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
    return [[row.recipe + "*" * bool(row.overrides), *(_text(figure, row.seeds) for figure in _figures(table, row))]]


def _text(figure: Figure | None, seeds: int) -> str:
    if not figure:
        return GAP
    error = "" if figure.error is None else f" ± {100 * figure.error:.1f}"
    return f"{100 * figure.mean:.1f}{error}" + f" ({figure.seeds}/{seeds})" * (figure.seeds < seeds)


def _notes(table: Table) -> list[str]:
    counts = sorted({row.seeds for row in table.rows})
    spread = "one seed" if counts == [1] else f"mean ± standard error over {' or '.join(map(str, counts))} seeds"
    notes = [f"{_subject(table)}; {spread}."]
    if any(not figure or figure.seeds < row.seeds for row in table.rows for figure in _figures(table, row)):
        notes.append(f"Incomplete: (k/n) is from k of n seeds, and {GAP} from none. Averages use only whole seeds.")
    return notes + [f"*{row.recipe} was run with {_overrides(row)}." for row in table.rows if row.overrides]


def _subject(table: Table) -> str:
    by = "held-out" if table.protocol == "leave-one-out" else "source"
    if table.metric == "validation":
        return f"Source-validation accuracy (%) by {by} domain"
    sources = {split.domain for split in table.columns.values()}
    if table.protocol == "leave-one-out":
        return "Accuracy (%) on each held-out domain"
    if len(sources) == 1:
        return f"Accuracy (%) on each target, after training on {min(sources)}"
    return "Accuracy (%) by source domain, averaged over its targets"


def _overrides(row: Row) -> str:
    return ", ".join(f"{key}={value}" for key, value in row.overrides.items())


def _csv(table: Table) -> str:
    """Numbers only, so each figure takes three columns."""
    header = [f"{heading}{part}" for heading in _headings(table) for part in ("", " error", " seeds")]
    lines = [["recipe", "overrides", "seeds", *header]]
    for row in table.rows:
        numbers = (number for figure in _figures(table, row) for number in _numbers(figure))
        lines.append([row.recipe, _overrides(row), str(row.seeds), *numbers])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([inert("", printable(cell)) for cell in line] for line in lines)
    return text.getvalue()


def _numbers(figure: Figure | None) -> list[str]:
    return [_percent(figure.mean), _percent(figure.error), str(figure.seeds)] if figure else ["", "", "0"]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.2f}"
