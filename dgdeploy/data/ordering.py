"""The order of names, which is also the order of samples."""

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import islice

NUMBER = re.compile(r"(\d{1,600})")  # int() refuses much longer ones
RUN_LENGTH = 4096


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    parts = NUMBER.split(name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def naturally_sorted(names: Iterable[str]) -> Iterator[str]:
    """File names in `natural_order`. They wait as sorted runs of text, which is far smaller than their keys."""
    remaining, runs = iter(names), []
    while run := sorted(islice(remaining, RUN_LENGTH), key=natural_order):
        runs.append(match[0] for match in re.finditer("[^\0]+", "\0".join(run)))
    return heapq.merge(*runs, key=natural_order)
