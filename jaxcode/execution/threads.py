"""Work shared between a machine's cores."""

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
    pool, device = ThreadPoolExecutor(count_cores()), jax.config.jax_default_device

    def on_device(job: Job) -> Result:
        with jax.default_device(device):
            return work(job)

    try:
        yield from pool.map(on_device, jobs)
    finally:
        # Compiled code cannot be interrupted, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)


def after_the_first[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job]
) -> Iterator[Result]:
    """The first job compiles for all. The others overlap their Python with each other's XLA."""
    yield from map(work, jobs[:1])
    yield from across_cores(work, jobs[1:])
