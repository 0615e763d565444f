"""A program is compiled only as carefully as its running time repays."""

import functools
import math
from collections.abc import Callable

import jax

from jaxcode.execution.devices import on_cpu
from jaxcode.execution.tracing import kept

QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
BRIEF, MODERATE = 100.0, 2000.0
EFFORTS = {BRIEF: QUICK | {"xla_backend_optimization_level": 0}, MODERATE: QUICK, math.inf: {}}
"""XLA's options, by the most milliseconds of running that they suit.

The first compile in a third of the time, and run five times as long. The second save a third of
the compiling, and run up to half as long again.
"""


def compiled(
    function: Callable, milliseconds: float = math.inf, static: tuple[int, ...] = ()
) -> Callable:
    """`jax.jit`, for a function whose calls will take roughly this long in all.

    The time is estimated and never measured, so that a rerun gives the same digits.
    """
    most = min(most for most in EFFORTS if milliseconds <= most) if on_cpu() else math.inf
    return _jit(function, static, most)


@functools.cache
def _jit(function: Callable, static: tuple[int, ...], most: float) -> Callable:
    options = EFFORTS[most] or None
    return jax.jit(kept(function, static), static_argnums=static, compiler_options=options)
