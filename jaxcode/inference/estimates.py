"""From optima in fitting coordinates to tables of parameters and curves in natural units."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcode.inference.density import Density
from jaxcode.inference.identifiability import standard_errors
from jaxcode.inference.levels import KEY
from jaxcode.inference.problem import Problem
from jaxcode.inference.verdicts import Verdict
from jaxcode.parameters import parameters_of
from jaxcode.tasks.task import AbstractTask

Z95 = 1.959963984540054
CURVE_COLUMNS = ["curve", "subject", "condition", "x", "value", "lower", "upper"]


def tabulate(
    problem: Problem, points: Float[np.ndarray, "unit position"], verdicts: Sequence[Verdict]
) -> tuple[pd.DataFrame, Float[np.ndarray, "level position"], pd.DataFrame]:
    """The parameters, their covariance and the curves, with 95% intervals."""
    levels, table = problem.levels, problem.levels.table
    sd = np.concatenate([standard_errors(np.eye(len(v.root)), v.root, v.null) for v in verdicts])
    centres = levels.spread(problem.gather(points), 0.0)
    reaches = levels.spread(Z95 * np.nan_to_num(sd), 0.0)
    positions = levels.spread(table["position"], 0)
    natural, curves = [], []
    for cell, (unit, subject, condition, _) in enumerate(levels.cells.itertuples(index=False)):
        found, shapes, slopes = jax.device_get(
            _describe(problem.density, centres[cell], reaches[cell])
        )
        natural.append(found)
        root, null = verdicts[unit].root, verdicts[unit].null
        to_unit = positions[cell][:, None] == np.arange(len(root))
        for name, (x, y) in shapes.items():
            reach = Z95 * standard_errors(slopes[name][1] @ to_unit, root, null)
            curves.append((name, subject, condition, x, y, y - reach, y + reach))

    value, slope, lower, upper = np.array(natural)[table["cell"], :, table["slot"]].T
    known = np.where(np.isnan(sd), np.nan, 1)
    free = table[KEY].assign(
        estimate=value, se=sd * slope, lower=lower * known, upper=upper * known, fixed=False
    )
    covariance = np.full((len(table), problem.sizes.max()), np.nan)
    for verdict, end in zip(verdicts, np.cumsum(problem.sizes), strict=True):
        rows = slice(end - len(verdict.root), end)
        scaled = verdict.root * (slope * known)[rows, None]
        covariance[rows, : len(scaled)] = scaled @ scaled.T
    return with_fixed(free, problem.task), covariance, curve_table(curves)


def with_fixed(free: pd.DataFrame, task: AbstractTask) -> pd.DataFrame:
    fixed = {
        label: {"name": label, "subject": "", "condition": "", "estimate": value, "fixed": True}
        for p in parameters_of(task)
        for label, value, held in zip(
            p.labels, np.ravel(p.value), np.ravel(p.used & ~p.free), strict=True
        )
        if held
    }
    return pd.DataFrame([*free.to_dict("records"), *fixed.values()], columns=free.columns)


def curve_table(curves: Sequence[tuple[Any, ...]]) -> pd.DataFrame:
    """One long table from tuples of three labels and four arrays."""
    if not curves:
        return pd.DataFrame(columns=CURVE_COLUMNS)
    columns: list[Any] = list(zip(*curves, strict=True))
    # What follows a bar in a curve's name belongs with its condition.
    parts = [name.split("|") for name in columns[0]]
    columns[0] = [name for name, *_ in parts]
    columns[2] = [
        ", ".join(filter(None, [c, *p[1:]])) for c, p in zip(columns[2], parts, strict=True)
    ]
    labels = [np.repeat(np.array(c, object), [len(x) for x in columns[3]]) for c in columns[:3]]
    values = [*labels, *map(np.concatenate, columns[3:])]
    return pd.DataFrame(dict(zip(CURVE_COLUMNS, values, strict=True)))


@jax.jit
def _describe(density: Density, centre: Array, reach: Array) -> Any:
    def natural(coordinates: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda u: density.constrain(u)[0], (coordinates,), (jnp.ones_like(centre),))

    def curves(coordinates: Array) -> Any:
        found = density.at(density.constrain(coordinates)[0]).curves()
        return found, found

    values, slopes = jax.vmap(natural)(centre + jnp.array([[0], [-1], [1]]) * reach)
    curve_slopes, shapes = jax.jacfwd(curves, has_aux=True)(centre)
    return jnp.stack([values[0], slopes[0], values[1], values[2]]), shapes, curve_slopes
