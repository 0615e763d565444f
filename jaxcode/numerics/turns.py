"""The cosine and sine of an angle in whole turns.

On a CPU, XLA's own are scalar library calls, which it repeats for every use of the result.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcode.execution.devices import series_pay
from jaxcode.numerics.polynomials import power_series

TURN = 2 * math.pi
Values = Float[Array, "..."]
TERMS = 9


@jax.custom_jvp
@jax.jit
def cosine_and_sine(turns: Values) -> tuple[Values, Values]:
    quarter = (turns - jnp.round(turns)) * (TURN / 4)
    if not series_pay():
        return jnp.cos(4 * quarter), jnp.sin(4 * quarter)
    x, y = (
        power_series([1 / math.factorial(2 * k + odd) for k in range(TERMS)], -(quarter**2))
        for odd in (0, 1)
    )
    x, y = x**2 - (y * quarter) ** 2, 2 * x * y * quarter
    # Ending on a division makes XLA store the results.
    return (x**2 - y**2) / (x**2 + y**2), 2 * x * y / (x**2 + y**2)


@cosine_and_sine.defjvp
def _jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple:
    (cosine, sine), change = cosine_and_sine(*primals), TURN * tangents[0]
    return (cosine, sine), (-sine * change, cosine * change)
