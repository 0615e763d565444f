"""Which of two posterior modes on an interval is the larger.

A mode rises with the measurement, and rests at an end for a whole range of them. A sum over
measurements would jump as each joins that pile. So the sum runs over the modes' cells instead,
whose probabilities follow smoothly from the measurements at which a mode passes their edges.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.numerics.normal import fast_log, inverse_sqrt, lower_tail
from jaxcode.observers.exact import Decoded

Edges = Float[Array, " edge"]
Chances = Float[Array, "edge trial"]
FARTHEST = 12.0
"""In sds. Further out, products of two tails would underflow in single precision."""


def _crossings(decoded: Decoded) -> Edges:
    """The measurement at which the mode passes each edge."""
    cells = np.arange(decoded.code.cells.size)
    code = decoded.code.table[1::2] + 1e3 * jnp.finfo(decoded.variance.dtype).eps * cells

    def tie(i: Array | np.ndarray, j: Array | np.ndarray) -> Array:
        """The measurement that makes two cells equally likely."""
        advantage = decoded.variance * (decoded.log_prior[j] - decoded.log_prior[i])
        return (code[i] + code[j]) / 2 - advantage / (code[j] - code[i])

    # Between two peaks lie cells that are never the best, and the mode leaps over them.
    ties, ordered = jax.lax.stop_gradient(tie(cells[:, None], cells)), cells[:, None] < cells
    reached = jnp.where(ordered, ties, -jnp.inf).max(0) <= jnp.where(ordered, ties, jnp.inf).min(1)
    below = jax.lax.cummax(jnp.where(reached, cells, 0))
    above = jax.lax.cummin(jnp.where(reached, cells, cells[-1]), reverse=True)
    inner = tie(below[:-1], above[1:])
    return jnp.concatenate([2 * inner[:1] - inner[1:2], inner, 2 * inner[-1:] - inner[-2:-1]])


def _beyond(decoded: Decoded, edges: Edges, x: Float[Array, " trial"]) -> tuple[Chances, Chances]:
    """The probabilities that the mode lies below each edge, and above it."""
    crossings = jnp.interp(edges, decoded.code.positions[::2], _crossings(decoded))
    z = (crossings[:, None] - decoded.code(x)) * inverse_sqrt(decoded.variance)
    tail = lower_tail(jnp.maximum(jnp.where(z < 0, z, -z), -FARTHEST))
    return jnp.where(z < 0, tail, 1 - tail), jnp.where(z < 0, 1 - tail, tail)


def log_odds(
    first: Decoded, second: Decoded, x: Float[Array, " trial"], other: Float[Array, " trial"]
) -> Float[Array, " trial"]:
    """That the first mode is the larger. Two that share a cell, or an end, split evenly."""
    edges = first.code.positions[::2]
    chances = (*_beyond(first, edges, x), *_beyond(second, edges, other))

    def wins(below: Chances, above: Chances, other_below: Chances) -> Float[Array, " trial"]:
        mass = jnp.where(below[1:] < 0.5, below[1:] - below[:-1], above[:-1] - above[1:])
        ends = below[0] * other_below[0] + above[-1] * (1 + other_below[-1])
        return ends + jnp.sum(mass * (other_below[1:] + other_below[:-1]), axis=0)

    def odds(a: Chances, b: Chances, c: Chances, d: Chances) -> Float[Array, " trial"]:
        return fast_log(wins(a, b, c) / wins(c, d, a))

    # The error falls as the square of the cells' width, so wider ones show how to remove it.
    wider = np.unique(np.r_[0 : len(edges) : 2, len(edges) - 1])
    return (4 * odds(*chances) - odds(*(each[wider] for each in chances))) / 3
