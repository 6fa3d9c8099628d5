"""From the cells' scores to the papers' kind of table. Accuracies are shares of 1."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from dgdeploy.choices import Metric, Protocol
from dgdeploy.data.samples import in_order
from dgdeploy.workflows.sweep.cell import Score
from dgdeploy.workflows.sweep.folder import Plan
from dgdeploy.workflows.sweep.papers import PrintedFigure, Published, published
from dgdeploy.workflows.sweep.splits import DomainSplit

ScoreOf = Callable[[str, DomainSplit, int], Score | None]  # recipe, split, seed
PerSeed = list[float | None]


@dataclass(frozen=True)
class Figure:
    mean: float
    error: float | None  # the standard error, from two seeds on
    seeds: int  # those that have finished


@dataclass(frozen=True)
class PaperRow:
    method: str
    source: str
    remark: str
    figures: dict[str, PrintedFigure]  # for the columns that the paper has
    average: PrintedFigure | None  # over all the table's columns
    average_is_printed: bool  # otherwise it is the mean of `figures`
    shared_averages: tuple[PrintedFigure, Figure | None] | None  # where it has only some: its own and ours, over those


@dataclass(frozen=True)
class Row:
    recipe: str
    overrides: dict[str, str]
    seeds: int  # those that were asked for
    figures: dict[str, Figure | None]  # by column
    average: Figure | None  # over the seeds that have every column
    validation: Figure | None  # the same average, of source-validation accuracy
    paper: PaperRow | None
    left_out: dict[str, int]  # by target, the most images that a cell could not score


@dataclass(frozen=True)
class Table:
    protocol: Protocol
    metric: Metric
    domains: list[str]  # all that the data has
    columns: dict[str, DomainSplit]
    rows: list[Row]


def build_table(plans: Sequence[Plan], protocol: Protocol, metric: Metric, score_of: ScoreOf) -> Table:
    planned = {plan.recipe: [each for each in plan.splits if each.split.protocol == protocol] for plan in plans}
    splits = _united(each.split for row in planned.values() for each in row)
    columns = {split.domain: split for split in splits}
    if protocol == "single-source" and len(splits) == 1 and metric == "target":
        columns = {name: splits[0].model_copy(update={"targets": [name]}) for name in splits[0].targets}
    rows = []
    for plan in (plan for plan in plans if planned[plan.recipe]):
        seeds = max(each.seeds for each in planned[plan.recipe])
        # A recipe that was trained on other sources does not belong under that column.
        own = {(each.split.name, *each.split.sources) for each in planned[plan.recipe]}
        scores = {
            split.name: [
                score_of(plan.recipe, split, seed) if (split.name, *split.sources) in own else None
                for seed in range(seeds)
            ]
            for split in splits
        }
        values = {name: _per_seed(scores[split.name], split, metric) for name, split in columns.items()}
        validation = [_per_seed(scores[split.name], split, "validation") for split in splits]
        figures = {name: summarise(per_seed) for name, per_seed in values.items()}
        printed = published(plan, protocol) if metric == "target" else None
        paper = _paper_row(printed, columns, values) if printed else None
        left_out = _left_out(scores, splits) if metric == "target" else {}
        averages = average(values.values()), average(validation)
        rows.append(Row(plan.recipe, plan.overrides, seeds, figures, *averages, paper, left_out))
    return Table(protocol, metric, in_order(name for plan in plans for name in plan.domains), columns, rows)


def _paper_row(printed: Published, columns: Mapping[str, DomainSplit], ours: Mapping[str, PerSeed]) -> PaperRow | None:
    figures = {name: figure for name, split in columns.items() if (figure := printed.over([split]))}
    whole, shared = printed.over(columns.values()), None
    is_printed = whole is not None
    if figures and not whole:
        theirs = PrintedFigure(fmean(figure.mean for figure in figures.values()), None)
        if len(figures) == len(columns):
            whole = theirs
        else:
            shared = theirs, average(ours[name] for name in figures)
    if not (figures or whole or printed.remark):
        return None
    return PaperRow(printed.method, printed.source, printed.remark, figures, whole, is_printed, shared)


def _left_out(scores: Mapping[str, Sequence[Score | None]], splits: Sequence[DomainSplit]) -> dict[str, int]:
    most: dict[str, int] = {}
    for split in splits:
        for score in filter(None, scores[split.name]):
            for name, domain in score.domains.items():
                if name in split.targets and domain.left_out > most.get(name, 0):
                    most[name] = domain.left_out
    return most


def summarise(per_seed: PerSeed) -> Figure | None:
    values = [value for value in per_seed if value is not None]
    if not values:
        return None
    return Figure(fmean(values), stdev(values) / sqrt(len(values)) if len(values) > 1 else None, len(values))


def average(columns: Iterable[PerSeed]) -> Figure | None:
    return summarise([_whole_mean(seed) for seed in zip(*columns, strict=True)])


def _whole_mean(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if len(present) == len(values) else None


def _per_seed(scores: Sequence[Score | None], split: DomainSplit, metric: Metric) -> PerSeed:
    def value(score: Score) -> float | None:
        if metric == "validation":
            return score.val_accuracy
        return _whole_mean([score.domains[name].accuracy if name in score.domains else None for name in split.targets])

    return [value(score) if score else None for score in scores]


def _united(splits: Iterable[DomainSplit]) -> list[DomainSplit]:
    """One split for each domain, with every target that any recipe has for it."""
    united: dict[str, DomainSplit] = {}
    for split in splits:
        first = united.get(split.domain, split)
        united[split.domain] = first.model_copy(update={"targets": in_order(first.targets + split.targets)})
    return [united[domain] for domain in in_order(united)]
