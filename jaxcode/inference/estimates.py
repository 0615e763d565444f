"""From optima in fitting coordinates to tables of parameters and curves in natural units."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcode.inference.clustering import interval_factors
from jaxcode.inference.density import Density
from jaxcode.inference.identifiability import standard_errors
from jaxcode.inference.levels import KEY
from jaxcode.inference.problem import Problem
from jaxcode.inference.verdicts import Verdict
from jaxcode.parameters import parameters_of
from jaxcode.tasks.task import AbstractTask, curve_label

CURVE_COLUMNS = ["curve", "subject", "condition", "x", "value", "lower", "upper"]


def tabulate(
    problem: Problem,
    points: Float[np.ndarray, "unit position"],
    verdicts: Sequence[Verdict],
    with_curves: bool,
) -> tuple[pd.DataFrame, Float[np.ndarray, "level position"], pd.DataFrame]:
    """The parameters, their covariance and the curves, with 95% intervals."""
    levels, table = problem.levels, problem.levels.table
    sd = np.concatenate([standard_errors(np.eye(len(v.root)), v.root, v.null) for v in verdicts])
    centres = levels.spread(problem.gather(points), 0.0)
    factors = interval_factors(problem)
    reaches = levels.spread(factors * np.nan_to_num(sd), 0.0)
    natural = np.asarray(_natural(problem.density, centres, reaches))
    value, slope, lower, upper = natural[table["cell"], :, table["slot"]].T
    known = np.where(np.isnan(sd), np.nan, 1)
    free = table[KEY].assign(
        estimate=value, se=sd * slope, lower=lower * known, upper=upper * known, fixed=False
    )
    covariance = np.full((len(table), problem.sizes.max()), np.nan)
    for verdict, end in zip(verdicts, np.cumsum(problem.sizes), strict=True):
        rows = slice(end - len(verdict.root), end)
        scaled = verdict.root * (slope * known)[rows, None]
        covariance[rows, : len(scaled)] = scaled @ scaled.T
    curves = list(_banded_curves(problem, centres, verdicts, factors)) if with_curves else []
    return with_fixed(free, problem.task), covariance, curve_table(curves)


def _banded_curves(
    problem: Problem, centres: np.ndarray, verdicts: Sequence[Verdict], factors: np.ndarray
) -> Iterator[tuple]:
    levels = problem.levels
    positions = levels.spread(levels.table["position"], 0)
    for cell, (unit, subject, condition, _) in enumerate(levels.cells.itertuples(index=False)):
        slopes, shapes = jax.device_get(_curves(problem.density, centres[cell]))
        root, null = verdicts[unit].root, verdicts[unit].null
        to_unit = positions[cell][:, None] == np.arange(len(root))
        factor = levels.spread(factors, 0.0)[cell].max()
        for name, (x, y) in shapes.items():
            reach = factor * standard_errors(slopes[name][1] @ to_unit, root, null)
            yield name, subject, condition, x, y, y - reach, y + reach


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
    columns[0], columns[2] = zip(*map(curve_label, columns[0], columns[2]), strict=True)
    labels = [np.repeat(np.array(c, object), [len(x) for x in columns[3]]) for c in columns[:3]]
    values = [*labels, *map(np.concatenate, columns[3:])]
    return pd.DataFrame(dict(zip(CURVE_COLUMNS, values, strict=True)))


@jax.jit
def _natural(density: Density, centres: Any, reaches: Any) -> Float[Array, "cell 4 slot"]:
    """Each slot's value, its slope, and the two ends of its interval."""
    points = centres[:, None] + jnp.array([[0], [-1], [1]]) * reaches[:, None]
    values, slopes = jax.vmap(jax.vmap(density.natural))(points)
    return jnp.stack([values[:, 0], slopes[:, 0], values[:, 1], values[:, 2]], axis=1)


@jax.jit
def _curves(density: Density, centre: Array) -> Any:
    return jax.jacfwd(lambda u: (density.curves(u),) * 2, has_aux=True)(centre)
