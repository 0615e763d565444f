"""The slopes of log-likelihoods and curves, by differences, which need no program of their own."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcode.execution.compiling import compiled
from jaxcode.likelihood import programs
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.runtime import single_precision


class Scores(NamedTuple):
    """`information` sums the squares of the trials' slopes."""

    pointwise: Float[np.ndarray, " trial"]
    status: Int[np.ndarray, " trial"]
    by_subject: Float[np.ndarray, "subject position"]
    information: Float[np.ndarray, "unit position position"]


def scores_at(bound: BoundModel, points: Points, calls: int = 1, one_sided: bool = False) -> Scores:
    """`calls` is how often they will be needed."""
    return next(scores_by_draw(bound, points[None], calls, one_sided))


def slopes(bound: BoundModel, points: Points) -> Points:
    """Of each unit's log-likelihood, roughly. The difference of two grids' is accurate."""
    by_subject = scores_at(bound, points, 3, one_sided=True).by_subject
    return by_subject if bound.per_subject else by_subject.sum(0, keepdims=True)


def scores_by_draw(
    bound: BoundModel, draws: Float[np.ndarray, "draw unit position"], calls: int, one_sided: bool
) -> Iterator[Scores]:
    blocks, moving, weights = bound.blocks, bound.linked.moving, bound.blocks.weights()
    step, sides = _step(), (1,) if one_sided else (1, -1)
    axes = step * np.eye(bound.position.shape[1])[moving]
    moves = np.array([np.zeros(axes.shape[1]), *(side * axis for axis in axes for side in sides)])

    def moved(points: Points) -> Float[np.ndarray, "move block entry"]:
        here = points[bound.unit_of_block[:, None], bound.position]
        return np.asarray(compiled(programs.estimates_at, 0)(bound.linked, here + moves[:, None]))

    entries = itertools.chain.from_iterable(map(moved, draws))
    values = bound.log_likelihoods(entries, calls * len(moves))
    for _ in draws:
        (pointwise, status), scores = next(values), np.zeros((len(moving), *weights.shape))
        with np.errstate(invalid="ignore"):
            for entry in range(len(moving)):
                rise = next(values)[0] - (pointwise if one_sided else next(values)[0])
                scores[entry] = np.where(weights > 0, rise / (len(sides) * step), 0)
            sums = _sums(bound, np.moveaxis(scores, 0, 1), weights)
        yield Scores(blocks.total(pointwise), blocks.unpack(status), *sums)


def curve_slopes(
    bound: BoundModel, points: Points
) -> Iterator[tuple[int, str, np.ndarray, np.ndarray, Float[np.ndarray, "point position"]]]:
    """Each cell's curves by name, with x, y and y's slopes in its unit's coordinates."""
    coefficients, step = bound.coefficients, _step()
    axes = step * np.eye(max(1, coefficients.sizes.max()), bound.width)[:, None]
    here, up, down = (bound.estimates(points + move) for move in (0 * axes[:1], axes, -axes))
    for cell, unit in enumerate(coefficients.cells.unit):
        # One move for each entry, even if it repeats, lets models of a family share a program.
        own = coefficients.by_cell(coefficients.column("position"), 0, cell)
        own = own[bound.linked_alone.moving].astype(int)
        for name, (x, y) in bound.curves(cell, np.vstack([here, up[own], down[own]])).items():
            slopes = np.zeros((y.shape[1], len(axes)))
            with np.errstate(invalid="ignore"):
                slopes[:, own] = np.subtract(*np.split(y[1:], 2)).T / (2 * step)
            yield (
                cell,
                name,
                np.asarray(x[0]),
                np.asarray(y[0]),
                slopes[:, : coefficients.sizes[unit]],
            )


def _step() -> float:
    """Long enough for rounding and an adaptive solver's error not to show."""
    return 5e-3 if single_precision() else 1e-4


def _sums(
    bound: BoundModel,
    scores: Float[np.ndarray, "block entry place"],
    weights: Float[np.ndarray, "block place"],
) -> tuple[Float[np.ndarray, "subject position"], Float[np.ndarray, "unit position position"]]:
    blocks, unit, width = bound.blocks, bound.unit_of_block, bound.width
    position, weighted = bound.position[:, bound.linked.moving], scores * weights[:, None]
    information = np.zeros((len(bound.reach), width, width))
    pairs = (unit[:, None, None], position[:, :, None], position[:, None])
    np.add.at(information, pairs, weighted @ scores.mT)
    by_subject = np.zeros((len(bound.trials.subjects), width))
    if bound.per_subject:
        np.add.at(by_subject, (unit[:, None], position), weighted.sum(2))
    else:
        rows = (bound.trials.subject_index[:, None], position[blocks.place[0] // blocks.size])
        np.add.at(by_subject, rows, blocks.total(scores.mT))
    return by_subject, information
