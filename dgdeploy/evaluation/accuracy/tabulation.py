"""An evaluation as tables of text. The terminal prints them, and the page adds bars and badges."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from dgdeploy.data.corruptions import SEVERITIES
from dgdeploy.evaluation.accuracy.confusion import commonest_mistakes, names_in
from dgdeploy.evaluation.accuracy.robustness import Robustness
from dgdeploy.evaluation.accuracy.summary import Evaluation
from dgdeploy.evaluation.accuracy.verdict import span


class Rows(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | int]]


def domains(result: Evaluation) -> Rows:
    header = ["domain", "images", "accuracy", "95% interval", "balanced", "calibration error"]
    header += ["shift (distance / limit)"] * any(one.shift for one in result.domains.values())
    rows = []
    for name, one in result.domains.items():
        row: list[str | int] = [name, one.count, share(one.accuracy), span(one.interval)]
        row += [share(one.balanced_accuracy), share(one.calibration_error)]
        row += [f"{one.shift.verdict} ({one.shift.distance:.2f} / {one.shift.limit:.2f})"] if one.shift else []
        rows.append([*row, "yes" if one.seen else "no"])
    return Rows([*header, "seen"], rows)


def classes(result: Evaluation, most: int) -> Rows:
    """The worst first."""
    worst = sorted(result.classes.items(), key=lambda entry: entry[1].accuracy)[:most]
    return Rows(
        ["class", "most often taken for", "images", "accuracy", "95% interval", "precision", "F1"],
        [
            [name, c.taken_for or "-", c.count, share(c.accuracy), span(c.interval), share(c.precision), share(c.f1)]
            for name, c in worst
        ],
    )


def confusion(result: Evaluation) -> Rows:
    names = names_in(result.confusion)
    return Rows(["class", *names], [[name, *(row.get(n, 0) for n in names)] for name, row in result.confusion.items()])


def mistakes(result: Evaluation, most: int) -> Rows:
    return Rows(
        ["class", "taken for", "confidence", "image"],
        [[one.label, one.predicted, share(one.confidence), one.image] for one in result.mistakes[:most]],
    )


def confused_pairs(result: Evaluation, most: int) -> Rows:
    return Rows(
        ["class", "taken for", "images", "share of the class"],
        [
            [name, label, count, share(count / result.classes[name].count)]
            for name, label, count in commonest_mistakes(result.confusion)[:most]
        ],
    )


def coverage(result: Evaluation, every: int = 1) -> Rows:
    return Rows(
        ["threshold", "labelled", "images", "accuracy", "95% interval"],
        [
            [str(one.min_confidence), f"{one.coverage:.0%}", one.count, share(one.accuracy), span(one.interval)]
            for one in result.coverage[::every]
        ],
    )


def corruptions(robustness: Robustness) -> Rows:
    curves = robustness.by_corruption | {"all": robustness.by_severity}
    return Rows(
        ["corruption", "clean", *(f"severity {severity}" for severity in SEVERITIES), "mean"],
        [
            [name.replace("_", " "), *map(share, [robustness.clean_accuracy, *curve, fmean(curve)])]
            for name, curve in curves.items()
        ],
    )


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
