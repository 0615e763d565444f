"""Progress bars, drawn on standard error and only in a terminal."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import rich.console
import rich.progress

Step = TypeVar("Step")


@functools.cache
def _bars() -> rich.progress.Progress:
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextlib.contextmanager
def working(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar for as long as the block runs, and the function that advances it."""
    bars = _bars()
    # Work inside a worker thread is one step of a bar that the main thread already shows.
    if not bars.console.is_terminal or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    task = bars.add_task(description, total=total)
    bars.start()
    try:
        yield functools.partial(bars.advance, task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


def track(steps: Iterable[Step], description: str, total: int) -> Iterator[Step]:
    with working(description, total) as advance:
        for step in steps:
            yield step
            advance()
