import csv
import io
import re
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.training.recipe import built_in_recipes
from dgdeploy.workflows.sweep import render
from dgdeploy.workflows.sweep.cell import DomainScore, Score
from dgdeploy.workflows.sweep.folder import Plan, PlannedSplit, folder_name
from dgdeploy.workflows.sweep.papers import read_papers
from dgdeploy.workflows.sweep.splits import plan_splits
from dgdeploy.workflows.sweep.table import build_table

PACS = ["art_painting", "cartoon", "photo", "sketch"]
LEAVE, SINGLE = "leave-one-out", "single-source"


def table_of(
    accuracy=lambda split, target, seed: 0.5,
    recipe="mine",
    domains=PACS,
    protocol=LEAVE,
    sources=(),
    targets=(),
    seeds=1,
    metric="target",
    **fields,
):
    """`accuracy` returns None for a cell that has not finished."""
    splits = [PlannedSplit(split=s, seeds=seeds) for s in plan_splits(protocol, sources or domains, targets or domains)]
    fields = {"built_in": True, "overrides": {}, "classes": 7} | fields
    plan = Plan(recipe=recipe, domains=domains, digests={}, splits=splits, **fields)

    def score_of(_, split, seed):
        found = {target: accuracy(split, target, seed) for target in split.targets}
        if None in found.values():
            return None
        return Score(val_accuracy=0.9, domains={k: DomainScore(accuracy=v, count=len(k)) for k, v in found.items()})

    return build_table([plan], protocol, metric, score_of)


def cells(table, line):
    return re.split(r"\s{2,}", render(table).splitlines()[line].strip())


@given(st.lists(st.lists(st.none() | st.floats(0, 1), min_size=4, max_size=4), min_size=1, max_size=4))
def test_the_average_and_its_error_come_from_whole_seeds_alone(by_seed):
    (row,) = table_of(lambda _, target, seed: by_seed[seed][PACS.index(target)], seeds=len(by_seed)).rows
    averages = [np.mean(seed) for seed in by_seed if None not in seed]
    if not averages:
        assert row.average is None
        return
    error = np.std(averages, ddof=1) / len(averages) ** 0.5 if len(averages) > 1 else None
    assert (row.average.mean, row.average.error) == pytest.approx((np.mean(averages), error), abs=1e-9)
    assert row.average.seeds == len(averages)


def test_gaps_show():
    known = {("a", 0): 0.6, ("a", 1): 0.8, ("b", 0): 0.5}
    table = table_of(lambda _, target, seed: known.get((target, seed)), domains=["a", "b", "c"], seeds=2)
    assert cells(table, 1) == ["mine", "70.0 ± 10.0", "50.0 (1/2)", "n/a", "n/a", "n/a"]
    assert "Incomplete" in render(table)


def test_single_source_has_a_column_per_source_or_for_one_source_per_target():
    def accuracy(_, target, __):
        return {"a": 0.2, "bb": 0.4, "cccc": 0.9}[target]

    options = {"domains": ["a", "bb", "cccc"], "protocol": SINGLE}
    assert cells(table_of(accuracy, **options), 1) == ["mine", "65.0", "55.0", "30.0", "50.0", "90.0"]
    one = table_of(accuracy, sources=["a"], **options)
    assert [cells(one, 0)[1:4], cells(one, 1)[1:4]] == [["bb", "cccc", "average"], ["40.0", "90.0", "65.0"]]


def test_the_validation_table_shows_no_target_score():
    table = table_of(recipe="dac", metric="validation")
    assert cells(table, 1) == ["dac", *["90.0"] * 5]
    assert table.rows[0].paper is None


DOMAIN_NET = {"domains": ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"], "classes": 345}
DIGITS = {"domains": ["MNIST", "MNIST-M", "usps"], "classes": 10, "protocol": SINGLE, "sources": ["MNIST"]}


@pytest.mark.parametrize(
    ("options", "line", "caption"),
    [
        ({"recipe": "dac"}, ["paper: DAC-SC", "87.5 ± 0.1"], "(CVPR 2023), table 1"),
        ({"recipe": "dac", "overrides": {"steps": "9"}}, ["paper: DAC-SC", "87.5 ± 0.1"], "not the paper's setup"),
        ({"recipe": "ffm-pacs", "protocol": SINGLE}, ["paper: FFM", "80.5", "77.7", "61.4", "62.1", "70.4"], "table 4"),
        ({"recipe": "ffm-pacs", "protocol": SINGLE, "sources": ["photo"]}, ["paper: FFM", "61.4"], "table 4"),
        ({"recipe": "dac.domainnet", **DOMAIN_NET}, ["paper: DAC-SC", "44.9 ± 0.1"], "table 1"),
        ({"recipe": "ffm-digits", **DIGITS}, ["paper: FFM", "82.3", "83.6", "82.9"], "not one that it prints"),
    ],
)
def test_the_papers_figure_stands_under_ours(options, line, caption):
    table = table_of(**options)
    assert cells(table, 2) == line
    assert caption in render(table)


@pytest.mark.parametrize(
    "options",
    [
        {"built_in": False},
        {"classes": 3},
        {"targets": ["sketch"]},
        {"protocol": SINGLE},
        {"domains": [*PACS, "clipart"]},
        {"recipe": "ffm-pacs-multi", "sources": ["photo", "cartoon"], "targets": ["sketch"]},
        {"recipe": "ffm-pacs", "protocol": SINGLE, "sources": ["photo"], "targets": ["sketch"]},
    ],
)
def test_it_is_not_shown_beside_another_experiment(options):
    assert "paper" not in render(table_of(**{"recipe": "dac"} | options)).lower()


def test_cifar_is_compared_on_the_corruptions_that_the_paper_lists():
    options = {"domains": ["clean", "fog_1", "fog_5", "snow_5"], "protocol": SINGLE, "sources": ["clean"]}
    ten = table_of(lambda _, target, __: 0.9 if target == "fog_1" else 0.7, "ffm-cifar", classes=10, **options)
    assert ten.rows[0].paper.average is None
    assert "ffm-cifar averages 70.0 and the paper's FFM 82.4" in render(ten)
    assert "46.57" in render(table_of(recipe="ffm-cifar", classes=100, **options))


def test_the_papers_rows_are_whole_and_agree_with_their_printed_averages():
    papers = read_papers()
    for table in papers.tables:
        assert {column.data for column in table.columns} <= papers.datasets.keys()
        for row in table.rows.values():
            assert {len(row.means), len(row.errors)} <= {0, len(table.columns)}
            if len(table.columns) == 5 and len({column.data for column in table.columns}) == 1:
                assert fmean(row.means[:-1]) == pytest.approx(row.means[-1], abs=0.06)


def test_the_papers_rows_name_built_in_recipes():
    assert {name for table in read_papers().tables for name in table.rows} <= set(built_in_recipes())


def test_names_stay_text():
    table = table_of(recipe="=cmd|x", domains=["@a_b", "50%&\x1b[2J"], overrides={"weights": r"C:\w"})
    assert [line[0] for line in csv.reader(io.StringIO(render(table, "csv")))] == ["recipe", "'=cmd|x"]
    assert ",'@a_b," in render(table, "csv")
    assert r"| =cmd\|x\* |" in render(table, "markdown")
    assert r"50\%\&\textbackslash{}x1b{[}2J & @a\_b" in render(table, "latex")
    assert r"weights=C:\textbackslash{}w" in render(table, "latex")
    assert not any("\x1b" in render(table, form) for form in ("terminal", "markdown", "csv", "latex"))


@given(st.text("./\\%2E: aé", min_size=1, max_size=4), st.text("./\\%2E: aé", min_size=1, max_size=4))
def test_a_name_becomes_one_visible_folder_of_its_own(name, other):
    assert re.fullmatch(r"[^./\\: ]([^/\\: ]*[^./\\: ])?", folder_name(name))
    assert (folder_name(name) == folder_name(other)) == (name == other)
