"""The figures that the papers print, from papers.toml. One is shown only beside the same sources and targets."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import zip_longest

from pydantic import Field

from dgdeploy.choices import Protocol
from dgdeploy.manifest import Record
from dgdeploy.workflows.sweep.folder import Plan
from dgdeploy.workflows.sweep.splits import DomainSplit, plan_splits

Trials = frozenset[tuple[frozenset[str], str]]  # what a figure averages over: pairs of sources and one target


class DataSet(Record):
    classes: int
    domains: list[str]


class Column(Record):
    data: str
    sources: list[str] = Field(default_factory=list)
    targets: list[str] = Field(default_factory=list)


class PrintedRow(Record):
    method: str
    means: list[float] = Field(default_factory=list)
    errors: list[float] = Field(default_factory=list)
    remark: str = ""


class PrintedTable(Record):
    source: str
    protocol: Protocol
    columns: list[Column]
    rows: dict[str, PrintedRow]  # by built-in recipe


class Papers(Record):
    datasets: dict[str, DataSet]
    tables: list[PrintedTable]


@dataclass(frozen=True)
class PrintedFigure:
    mean: float
    error: float | None


@dataclass(frozen=True)
class Published:
    method: str
    source: str
    remark: str
    figures: dict[Trials, PrintedFigure]

    def over(self, splits: Iterable[DomainSplit]) -> PrintedFigure | None:
        return self.figures.get(_trials(splits))


@cache
def read_papers() -> Papers:
    text = (resources.files(__package__) / "papers.toml").read_text(encoding="utf-8")
    return Papers.model_validate(tomllib.loads(text))


def published(plan: Plan, protocol: Protocol) -> Published | None:
    """The paper's row for a built-in recipe, if the data has the domains and class count of one of its data sets."""
    papers = read_papers()
    recognised = {name: data for name, data in papers.datasets.items() if _is_part_of(plan, data)}
    for table in papers.tables:
        row = table.rows.get(plan.recipe) if plan.built_in and table.protocol == protocol else None
        if not row or not any(column.data in recognised for column in table.columns):
            continue
        figures = {}
        for column, mean, error in zip_longest(table.columns, row.means, row.errors):
            if mean and (data := recognised.get(column.data)):
                splits = plan_splits(protocol, column.sources or data.domains, column.targets or data.domains)
                figures[_trials(splits)] = PrintedFigure(mean / 100, error and error / 100)
        return Published(row.method, table.source, row.remark, figures)
    return None


def _is_part_of(plan: Plan, data: DataSet) -> bool:
    shared = set(map(_plain, plan.domains)).intersection(map(_plain, data.domains))
    return plan.classes == data.classes and len(shared) > 1


def _trials(splits: Iterable[DomainSplit]) -> Trials:
    return frozenset(
        (frozenset(map(_plain, split.sources)), _plain(target)) for split in splits for target in split.targets
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
