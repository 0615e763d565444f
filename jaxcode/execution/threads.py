"""Work shared between a machine's cores."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from jaxcode.execution.devices import count_cores, on_cpu


def across_cores[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job]
) -> Iterator[Result]:
    """`map`, on one thread a core. Compiled code releases the interpreter's lock.

    One thread is enough to drive a GPU.
    """
    if not on_cpu():
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count_cores())
    try:
        yield from pool.map(_on_this_device(work), jobs)
    finally:
        # Compiled code cannot be interrupted, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)


def meanwhile[Result](work: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
    """Begin work on another core, and return the function that waits for it.

    Tracing and drawing use one core, which leaves the others free to compile.
    """
    if not on_cpu() or count_cores() == 1:
        return functools.partial(work, *arguments)
    future = (pool := ThreadPoolExecutor(1)).submit(_on_this_device(work), *arguments)
    pool.shutdown(wait=False)
    return future.result


def _on_this_device[Result](work: Callable[..., Result]) -> Callable[..., Result]:
    """A new thread would forget the job's device."""
    device = jax.config.jax_default_device

    def on_device(*arguments: object) -> Result:
        with jax.default_device(device):
            return work(*arguments)

    return on_device


def after_the_first[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job]
) -> Iterator[Result]:
    """The first job compiles for all. The others overlap their Python with each other's XLA."""
    yield from map(work, jobs[:1])
    yield from across_cores(work, jobs[1:])
