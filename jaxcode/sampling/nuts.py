"""One transition of the No-U-Turn sampler on any potential, with a unit mass matrix.

As in Stan, a path doubles until it turns, and the draw is one of its points, chosen by weight.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcode.results.diagnostics import DEEPEST
from jaxcode.sampling.leapfrog import Point, Potential, Scalar, Vector, step

Span = Float[Array, "3 position"]
"""Of a run of points: the first momentum, the last, and the sum of all."""
Depths = tuple[int | Array, int | Array]
"""Of a tree of `2**depth` points: the least at which a turn counts, and the most."""


class Statistics(NamedTuple):
    """A step that had to be shortened counts as not accepted, so tuning keeps such steps rare."""

    n_steps: Int[Array, ""]
    shortened_steps: Int[Array, ""]
    acceptance_rate: Scalar
    diverging: Bool[Array, ""]
    failed_solves: Int[Array, ""]


class _Path(NamedTuple):
    """`span` runs toward the `tip`. A path has `ended` once it turns or a step fails."""

    tip: Point
    span: Span
    chosen: Point
    log_weight: Scalar
    ended: Bool[Array, ""]
    totals: Statistics


def transition(
    potential: Potential, position: Vector, step_size: Scalar, depths: Depths, key: PRNGKeyArray
) -> tuple[Point, Statistics]:
    """The next draw, from a path whose length the `depths` bound."""
    (least, most), (first, second) = depths, jax.random.split(key)
    start = Point(position, jax.random.normal(first, position.shape), 0 * position, 0 * step_size)

    # Depth -1 is a step of size 0, which finds the start's energy and gradient.
    def double(carry: tuple[_Path, Point, Array, Array, Array]) -> tuple:
        path, tail, size, energy, depth = carry
        third, fourth = jax.random.split(jax.random.fold_in(second, depth + 1))
        turn, chance = jax.random.uniform(third, (2,))
        flip, begun = turn < 0.5, depth >= 0
        tip, tail = optax.tree.where(flip, (tail, path.tip), (path.tip, tail))
        span = jnp.where(flip, path.span[jnp.array([1, 0, 2])], path.span)
        size = jnp.where(flip, -size, size)
        old = path._replace(tip=tip)
        new = _grow(potential, old, size * begun, (least, depth.clip(0)), energy, fourth)
        # The new half is favoured, which moves the draw further from the start.
        taken = ~new.ended & (jnp.log(chance) < new.log_weight - path.log_weight)
        span, turned = _join(span, new.span)
        joined = new._replace(
            span=span,
            chosen=optax.tree.where(taken, new.chosen, path.chosen),
            log_weight=jnp.logaddexp(path.log_weight, new.log_weight),
            ended=new.ended | (turned & (depth + 1 >= least)),
        )
        begins = (new, new.tip, size, new.tip.energy)
        return *optax.tree.where(begun, (joined, tail, size, energy), begins), depth + 1

    none, no = jnp.array(0), jnp.array(False)
    totals = Statistics(none, none, start.energy, no, none)
    unsolved = start._replace(energy=start.energy + jnp.inf)
    empty = _Path(start, jnp.zeros((3, len(position))), unsolved, start.energy, no, totals)
    path, *_ = jax.lax.while_loop(
        lambda carry: ~carry[0].ended & (carry[4] < most),
        double,
        (empty, start, step_size, start.energy, none - 1),
    )
    rate = path.totals.acceptance_rate / path.totals.n_steps.clip(1)
    return path.chosen, path.totals._replace(acceptance_rate=rate)


def _grow(
    potential: Potential,
    old: _Path,
    size: Scalar,
    depths: Depths,
    energy: Scalar,
    key: PRNGKeyArray,
) -> _Path:
    """`2**depth` more points beyond the tip. `energy` is the start's."""
    least, depth = depths

    def extend(carry: tuple[_Path, Array, Array]) -> tuple[_Path, Array, Array]:
        path, waiting, count = carry
        end, halvings, reversible, diverged = step(potential, path.tip, size)
        log_weight = jnp.logaddexp(path.log_weight, -end.energy)
        taken = jax.random.exponential(jax.random.fold_in(key, count)) >= log_weight + end.energy

        # As in counting in binary, each finished run joins the waiting run of its own length.
        def carry_over(run: tuple[Span, Array, Array]) -> tuple[Span, Array, Array]:
            span, turned = _join(waiting[run[2]], run[0])
            return span, turned & (run[2] + 1 >= least), run[2] + 1

        span, turned, level = jax.lax.while_loop(
            lambda run: ~run[1] & ((count >> run[2]) % 2 == 1),
            carry_over,
            (jnp.stack([end.momentum] * 3), jnp.array(False), 0 * count),
        )
        whole = (halvings == 0) & (size != 0)
        accepted = jnp.where(whole, jnp.exp(jnp.minimum(energy - end.energy, 0)), 0)
        failed = diverged & ~jnp.isfinite(end.energy)
        counts = Statistics(size != 0, halvings > 0, accepted, diverged, failed)
        return (
            _Path(
                end,
                span,
                optax.tree.where(taken, end, path.chosen),
                log_weight,
                turned | diverged | ~reversible,
                jax.tree.map(jnp.add, path.totals, counts),
            ),
            waiting.at[level].set(span),
            count + 1,
        )

    return jax.lax.while_loop(
        lambda carry: ~carry[0].ended & (carry[2] < 1 << depth),
        extend,
        (
            old._replace(log_weight=0 * size - jnp.inf),
            jnp.zeros((DEEPEST, *old.span.shape)),
            jnp.zeros_like(depth),
        ),
    )[0]


def _join(one: Span, other: Span) -> tuple[Span, Bool[Array, ""]]:
    """Two runs as one, and whether it turns: as a whole, or either run with the other's nearest."""
    firsts = jnp.stack([one[0], one[0], one[1]])
    lasts = jnp.stack([other[1], other[0], other[1]])
    sums = jnp.stack([one[2] + other[2], one[2] + other[0], one[1] + other[2]])
    turned = jnp.any((jnp.sum(sums * firsts, 1) <= 0) | (jnp.sum(sums * lasts, 1) <= 0))
    return jnp.stack([one[0], other[1], sums[0]]), turned
