"""Progress on standard error: bars in a terminal, and in a log a line now and then."""

import contextlib
import dataclasses
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import rich.console
import rich.progress

SECONDS_A_LINE = 30.0


@dataclasses.dataclass
class _Stage:
    description: str
    total: int | None
    note: Callable[[], str] | None
    done: int = 0
    began: float = dataclasses.field(default_factory=time.monotonic)

    def __str__(self) -> str:
        parts = [self.description, *filter(None, [self.note and self.note()])]
        if self.total:
            parts.insert(1, f"{self.done} of {self.total}")
        if self.total and self.done:
            left = (time.monotonic() - self.began) * (self.total / self.done - 1)
            parts.append(f"about {left / 60:.1f} min left")
        return ", ".join(parts)


_stages: list[_Stage] = []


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
def working(
    description: str, total: int | None = None, note: Callable[[], str] | None = None
) -> Iterator[Callable[[], None]]:
    """A stage for as long as the block runs, and the function that advances it.

    A log's lines also have the `note`, which is worked out only for them.
    """
    # Work inside a worker thread is one step of a stage that the main thread already shows.
    if threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    shown = _bar if _bars().console.is_terminal else _lines
    with shown(_Stage(description, total, note)) as advance:
        yield advance


@contextlib.contextmanager
def _bar(stage: _Stage) -> Iterator[Callable[[], None]]:
    bars = _bars()
    task = bars.add_task(stage.description, total=stage.total)
    bars.start()
    try:
        yield functools.partial(bars.advance, task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextlib.contextmanager
def _lines(stage: _Stage) -> Iterator[Callable[[], None]]:
    """The outermost stage keeps the time for all."""
    ended = threading.Event()

    def report() -> None:
        while not ended.wait(SECONDS_A_LINE):
            minutes = (time.monotonic() - stage.began) / 60
            print(
                f"[{minutes:.1f} min]", ": ".join(map(str, _stages[:])), file=sys.stderr, flush=True
            )

    def advance() -> None:
        stage.done += 1

    reporter = threading.Thread(target=report, daemon=True) if not _stages else None
    _stages.append(stage)
    if reporter:
        reporter.start()
    try:
        yield advance
    finally:
        ended.set()
        _stages.remove(stage)


def track[Step](
    steps: Iterable[Step], description: str, total: int, note: Callable[[], str] | None = None
) -> Iterator[Step]:
    with working(description, total, note) as advance:
        for step in steps:
            yield step
            advance()
