"""Work shared between a machine's cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def count_cores() -> int:
    """The cores this process may use, which on a cluster is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def across_cores(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map`, on one thread a core. Compiled code releases the interpreter's lock."""
    pool = ThreadPoolExecutor(count_cores())
    try:
        yield from pool.map(work, jobs)
    finally:
        # Compiled code cannot be interrupted, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)


def after_the_first(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """The first job compiles for all. The others overlap their Python with each other's XLA."""
    yield from map(work, jobs[:1])
    yield from across_cores(work, jobs[1:])
