"""Progress bars, drawn on standard error and only in a terminal."""

import threading
from collections.abc import Iterable
from typing import TypeVar

import rich.console
import rich.progress

Step = TypeVar("Step")


def track(steps: Iterable[Step], description: str, total: int) -> Iterable[Step]:
    console = rich.console.Console(stderr=True)
    # Work inside a worker thread is one step of a bar that the main thread already shows.
    shown = console.is_terminal and threading.current_thread() is threading.main_thread()
    if not shown:
        return steps
    return rich.progress.track(steps, description, total, console=console, transient=True)
