"""How a figure is written, and the lines under a table that say what it shows and what it lacks."""

from collections import defaultdict
from collections.abc import Iterator

from dgdeploy.data.samples import in_order
from dgdeploy.errors import listing
from dgdeploy.workflows.sweep.papers import PrintedFigure
from dgdeploy.workflows.sweep.table import Figure, Row, Table

GAP = "n/a"


def figure_text(figure: Figure | PrintedFigure | None) -> str:
    shares = [figure.mean, figure.error] if figure else []
    # Halves round up, as the reader of a paper's 82.25 expects.
    return " ± ".join(f"{100 * share + 1e-9:.1f}" for share in shares if share is not None)


def measured_text(figure: Figure | None, seeds: int) -> str:
    return figure_text(figure) + f" ({figure.seeds}/{seeds})" * (figure.seeds < seeds) if figure else GAP


def overrides_text(row: Row) -> str:
    return ", ".join(f"{key}={value}" for key, value in row.overrides.items())


def captions(table: Table) -> Iterator[str]:
    counts = sorted({row.seeds for row in table.rows})
    spread = "one seed" if counts == [1] else f"mean ± standard error over {' or '.join(map(str, counts))} seeds"
    yield f"{_subject(table)}; {spread}."
    if any(not row.average or row.average.seeds < row.seeds for row in table.rows):
        yield f"Incomplete: (k/n) is from k of n seeds, and {GAP} from none. Averages use only seeds with every column."
    for row in table.rows:
        if row.overrides:
            caveat = ", which is not the paper's setup" * bool(row.paper)
            yield f"*{row.recipe} was run with {overrides_text(row)}{caveat}."
        if row.left_out:
            most = listing(f"{count} of {name}" for name, count in row.left_out.items())
            kinds = "unreadable images, copies of source images, or classes that its sources lack"
            yield f"{row.recipe} is not scored on {kinds}: up to {most}."
    yield from _about_papers(table)


def _subject(table: Table) -> str:
    splits = list(table.columns.values())
    sources = in_order(name for split in splits for name in split.sources)
    narrowed = any(len(split.sources) + len(split.targets) < len(table.domains) for split in splits)
    accuracy = "Accuracy (%)" if table.metric == "target" else "Source-validation accuracy (%)"
    if table.protocol == "leave-one-out":
        return f"{accuracy} by held-out domain" + f", with sources among {listing(sources)}" * narrowed
    if table.metric == "validation":
        return f"{accuracy} by source"
    if len(sources) == 1:
        return f"{accuracy} by target, after training on {sources[0]}"
    targets = listing(in_order(name for split in splits for name in split.targets))
    return f"{accuracy} by source, averaged over its targets" + f" among {targets}" * narrowed


def _about_papers(table: Table) -> Iterator[str]:
    papers = [(row, row.paper) for row in table.rows if row.paper]
    methods = defaultdict(list)
    for _, paper in papers:
        methods[paper.source].append(paper.method)
    for source, names in methods.items():
        yield f"Paper's figures for {'; '.join(names)}: {source}."
    if any(paper.average and not paper.average_is_printed for _, paper in papers):
        yield "The paper's average here is the mean of the columns shown, not one that it prints."
    for row, paper in papers:
        if paper.shared_averages:
            theirs, ours = paper.shared_averages
            yield (
                f"Over the {len(paper.figures)} column(s) that the paper has, {row.recipe} averages "
                f"{measured_text(ours, row.seeds)} and the paper's {paper.method} {figure_text(theirs)}."
            )
        if paper.remark:
            yield f"{paper.method}: {paper.remark}"
