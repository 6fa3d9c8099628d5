"""Which classes are taken for which. Only the pairs that occur are kept, since a model may have thousands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgdeploy.evaluation.accuracy.metrics import wilson_interval

Confusion = dict[str, dict[str, int]]  # class -> label that it was given -> images


@dataclass(frozen=True)
class ClassFigures:
    accuracy: float  # the class's recall
    count: int
    interval: tuple[float, float]
    precision: float | None  # None if no image got this label
    f1: float
    taken_for: str | None  # the commonest wrong label


def confusion_of(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> Confusion:
    confusion: Confusion = {}
    for (actual, given), count in sorted(Counter(zip(truth.tolist(), predicted.tolist(), strict=True)).items()):
        confusion.setdefault(classes[actual], {})[classes[given]] = count
    return confusion


def class_figures(confusion: Confusion) -> dict[str, ClassFigures]:
    given: Counter[str] = Counter()
    for row in confusion.values():
        given.update(row)
    figures = {}
    for name, row in confusion.items():
        right, count = row.get(name, 0), sum(row.values())
        figures[name] = ClassFigures(
            accuracy=right / count,
            count=count,
            interval=wilson_interval(right, count),
            precision=right / given[name] if given[name] else None,
            f1=2 * right / (count + given[name]),
            taken_for=max((label for label in row if label != name), key=row.__getitem__, default=None),
        )
    return figures


def names_in(confusion: Confusion) -> list[str]:
    """The classes that have images, then the labels that were only given wrongly."""
    return list(dict.fromkeys([*confusion, *(label for row in confusion.values() for label in row)]))


def commonest_mistakes(confusion: Confusion) -> list[tuple[str, str, int]]:
    """Each class, a wrong label and how many images got it."""
    pairs = [(name, label, count) for name, row in confusion.items() for label, count in row.items() if label != name]
    return sorted(pairs, key=lambda pair: -pair[2])
