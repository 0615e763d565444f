"""Programs that run only briefly are compiled in haste."""

import functools
from collections.abc import Callable

import jax

from jaxcode.execution.devices import on_cpu

BRIEF = 100.0
"""In milliseconds. A hasty program compiles in a third of the time, and runs five times as long."""
HASTE = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    HASTE["xla_cpu_use_fusion_emitters"] = False


def compiled(function: Callable, milliseconds: float, static: tuple[int, ...] = ()) -> Callable:
    """`jax.jit`, for a function whose calls will take roughly this long in all.

    The time is estimated and never measured, so that a rerun gives the same digits.
    """
    return _jit(function, static, on_cpu() and milliseconds < BRIEF)


@functools.cache
def _jit(function: Callable, static: tuple[int, ...], hasty: bool) -> Callable:
    return jax.jit(function, static_argnums=static, compiler_options=HASTE if hasty else None)
