"""Programs, compiled only as carefully as their running time repays, and fitted into memory."""

import functools
import math
from collections.abc import Callable

import jax
from jaxtyping import PyTree

from jaxcode.execution.devices import device_for, on_cpu, room, with_room
from jaxcode.execution.tracing import kept

BRIEF = 100.0
"""The milliseconds of running below which optimising for a CPU costs more time than it saves."""
MOST_HALVINGS = 6
_halvings: dict[Callable, int] = {}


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
            return jitted(function, static, milliseconds <= BRIEF)(*arguments)

    return run


@functools.cache
def jitted(function: Callable, static: tuple[int, ...], brief: bool) -> Callable:
    options = {"xla_backend_optimization_level": 0} if brief else None
    return jax.jit(kept(function, static), static_argnums=static, compiler_options=options)


def _within_memory(program: Callable, arguments: tuple) -> PyTree:
    """A program that runs out of memory is made again, with half as much side by side."""
    while _halvings.get(program, 0) <= MOST_HALVINGS:
        try:
            with with_room(room() / 2 ** _halvings.get(program, 0)):
                return jax.block_until_ready(program(*arguments))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            _halvings[program] = _halvings.get(program, 0) + 1
    _halvings.pop(program, None)
    raise OSError("The GPU has too little free memory for this job. Free some, or use the CPU.")
