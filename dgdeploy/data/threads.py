"""Working on images in threads, a little ahead of whoever takes the results."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_groups(
    work: Callable[[Any], Result],
    items: Iterable[Item],
    size: int,
    cores: int,
    take: Callable[[Item], object] = lambda item: item,
) -> Iterator[list[tuple[Item, Result]]]:
    """Each item with its result, in order and `size` at a time. The next group is worked on meanwhile.

    `work` gets what `take` makes of an item, in the caller's thread and before the next item is asked for.
    """
    remaining = iter(items)
    pool = ThreadPoolExecutor(cores, thread_name_prefix="images")

    def start() -> tuple[list[Item], list[Future[list[Result]]]]:
        pairs = [(item, take(item)) for item in islice(remaining, size)]
        group, taken = [item for item, _ in pairs], [one for _, one in pairs]
        # One task for each thread, since a task for each small image costs a tenth as much as decoding it.
        return group, [pool.submit(list, map(work, taken[first::cores])) for first in range(min(cores, len(group)))]

    try:
        group, tasks = start()
        while group:
            following, shares = start(), [task.result() for task in tasks]
            yield [(item, shares[index % cores][index // cores]) for index, item in enumerate(group)]
            group, tasks = following
    finally:
        pool.shutdown(cancel_futures=True)
