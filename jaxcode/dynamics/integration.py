"""The one Diffrax solve. All trials form one system, each on its own time rescaled to [0, 1]."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcode.numerics.status import Status

Rows = Float[Array, "row trial"]
"""The states, and then any of their derivatives."""


def integrate(
    velocity: Callable[[Array, Rows], Rows],
    singular: Callable[[Array, Rows], Bool[Array, ""]] | None,
    start: Rows,
    tolerance: ArrayLike,
    max_steps: int,
) -> tuple[Rows, Int[Array, ""]]:
    """The rows at time 1, and the solve's status."""
    tolerance = jnp.maximum(tolerance, 30 * float(jnp.finfo(start.dtype).eps))
    solution: Any = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: velocity(jnp.asarray(t), y)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=1.0,
        dt0=0.02,
        y0=start,
        # The worst trial sets the step, so that no trial's error hides in an average.
        stepsize_controller=diffrax.PIDController(
            tolerance, tolerance / 10, norm=lambda error: jnp.abs(error[0]).max()
        ),
        adjoint=diffrax.ForwardMode(),
        event=singular and diffrax.Event(lambda t, y, args, **_: singular(t, y)),
        max_steps=max_steps,
        throw=False,
    )
    stopped = solution.result == diffrax.RESULTS.event_occurred
    solved = solution.result == diffrax.RESULTS.successful
    status = jnp.select([solved, stopped], [Status.SOLVED, Status.SINGULAR], Status.OUT_OF_STEPS)
    return jnp.where(solved, solution.ys[0], jnp.nan), status.astype(jnp.int32)
