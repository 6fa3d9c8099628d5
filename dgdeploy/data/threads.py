"""Working on images in threads, a little ahead of whoever takes the results."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_groups(
    work: Callable[[Item], Result], items: Iterable[Item], size: int, cores: int
) -> Iterator[list[tuple[Item, Result]]]:
    """Each item with its result, in order and `size` at a time. The next group is worked on meanwhile."""
    remaining = iter(items)
    pool = ThreadPoolExecutor(cores, thread_name_prefix="images")

    def start() -> tuple[list[Item], list[Future[list[Result]]]]:
        # A camera loop may refill its one buffer before a thread has read it.
        group: list = [item.copy() if isinstance(item, np.ndarray) else item for item in islice(remaining, size)]
        # One task for each thread, since a task for each small image costs a tenth as much as decoding it.
        return group, [pool.submit(list, map(work, group[first::cores])) for first in range(min(cores, len(group)))]

    try:
        group, tasks = start()
        while group:
            following, shares = start(), [task.result() for task in tasks]
            yield [(item, shares[index % cores][index // cores]) for index, item in enumerate(group)]
            group, tasks = following
    finally:
        pool.shutdown(cancel_futures=True)
