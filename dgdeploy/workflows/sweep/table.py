"""From the cells' scores to the papers' kind of table. Accuracies are shares of 1."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from dgdeploy.data.samples import in_order
from dgdeploy.tables import Metric, Protocol
from dgdeploy.workflows.sweep.cell import Score
from dgdeploy.workflows.sweep.folder import Plan
from dgdeploy.workflows.sweep.splits import DomainSplit

ScoreOf = Callable[[str, DomainSplit, int], Score | None]  # recipe, split, seed
PerSeed = list[float | None]


@dataclass(frozen=True)
class Figure:
    mean: float
    error: float | None  # the standard error, from two seeds on
    seeds: int  # those that have finished


@dataclass(frozen=True)
class Row:
    recipe: str
    overrides: dict[str, str]
    seeds: int  # those that were asked for
    figures: dict[str, Figure | None]  # by column
    average: Figure | None  # over the seeds that have every column
    validation: Figure | None  # the same average, of source-validation accuracy


@dataclass(frozen=True)
class Table:
    protocol: Protocol
    metric: Metric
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
        rows.append(Row(plan.recipe, plan.overrides, seeds, figures, average(values.values()), average(validation)))
    return Table(protocol, metric, columns, rows)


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
