"""Programs, compiled only as carefully as their running time repays, and fitted into memory."""

import functools
import math
import threading
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from jaxcode.execution.batches import narrowed
from jaxcode.execution.devices import briefly, device_for, on_cpu
from jaxcode.execution.tracing import kept

BRIEF = 100.0
"""The milliseconds of running below which optimising for a CPU costs more time than it saves."""
MOST_HALVINGS = 6
_halvings: dict[tuple, int] = {}
_driving = threading.RLock()


def compiled(
    function: Callable, milliseconds: float = math.inf, static: tuple[int, ...] = ()
) -> Callable:
    """`jax.jit`, for a function whose calls will take one CPU core roughly this long in all.

    The time is estimated and never measured, so that a rerun gives the same digits.
    """

    def run(*arguments: PyTree) -> PyTree:
        with device_for():
            if not on_cpu():
                return _within_memory(jitted(function, static, False), arguments)
            with briefly(milliseconds <= BRIEF):
                return jitted(function, static, briefly.value)(*arguments)

    return run


@functools.cache
def jitted(function: Callable, static: tuple[int, ...], brief: bool) -> Callable:
    options = {"xla_backend_optimization_level": 0} if brief else None
    return jax.jit(kept(function, static), static_argnums=static, compiler_options=options)


def _within_memory(program: Callable, arguments: tuple) -> PyTree:
    """A program that runs out of memory is made again, with half as much side by side."""
    key = (program, *map(np.shape, jax.tree.leaves(arguments)))
    for halvings in range(_halvings.get(key, 0), MOST_HALVINGS + 1):
        try:
            # Threads that ran programs at once would each take all of the room.
            with _driving, narrowed(2**halvings):
                return jax.block_until_ready(program(*arguments))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            _halvings[key] = halvings + 1
    _halvings.pop(key, None)
    raise OSError("The GPU has too little free memory for this job. Free some, or use the CPU.")
