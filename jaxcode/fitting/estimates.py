"""From optima in coordinates to tables of estimates and curves, with 95% intervals."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import scipy.special
from jaxtyping import Float

from jaxcode.effects.clustering import UNCLUSTERED, degrees_of_freedom, subject_shares
from jaxcode.effects.coefficients import KEY
from jaxcode.fitting.identifiability import standard_errors, standard_errors_of_estimates
from jaxcode.fitting.verdicts import Verdict
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.likelihood.scores import curve_slopes
from jaxcode.results.tables import curve_table, with_fixed


def tabulate(
    bound: BoundModel, points: Points, verdicts: Sequence[Verdict], with_curves: bool
) -> tuple[pd.DataFrame, Float[np.ndarray, "coefficient position"], pd.DataFrame]:
    """The parameters, their covariance within each unit, and the curves."""
    coefficients, link = bound.coefficients, bound.coefficients.link
    linked, scaling = coefficients.linked(bound.gather(points)), coefficients.scaling().tocoo()
    # No coefficient is scaled by another unit's.
    within = np.zeros((len(linked), coefficients.sizes.max()))
    within[scaling.row, coefficients.column("position")[scaling.col]] = scaling.data
    slope, step = link.slope(linked), coefficients.column("step")
    sd, covariance = np.zeros(len(linked)), np.full((len(linked), coefficients.sizes.max()), np.nan)
    for (_, root, null, _), end in zip(verdicts, np.cumsum(coefficients.sizes), strict=True):
        rows = slice(end - len(root), end)
        slopes = within[rows, : len(root)] * step[rows]
        sd[rows] = standard_errors_of_estimates(slopes, root, null)
        scaled = slopes @ root * np.where(np.isnan(sd[rows]), np.nan, slope[rows])[:, None]
        covariance[rows, : len(root)] = scaled @ scaled.T
    freedom = UNCLUSTERED if bound.per_subject else degrees_of_freedom(subject_shares(coefficients))
    factors = np.broadcast_to(scipy.special.stdtrit(freedom, 0.975), sd.shape)
    lower, upper = np.sort([link.inverse(linked + side * factors * sd) for side in (-1, 1)], axis=0)
    free = coefficients.table[KEY].assign(
        estimate=link.inverse(linked), se=sd * np.abs(slope), lower=lower, upper=upper, fixed=False
    )
    curves = list(_banded_curves(bound, points, verdicts, factors)) if with_curves else []
    return with_fixed(free, bound.task), covariance, curve_table(curves)


def _banded_curves(
    bound: BoundModel, points: Points, verdicts: Sequence[Verdict], factors: np.ndarray
) -> Iterator[tuple]:
    cells, widest = bound.coefficients.cells, bound.coefficients.by_cell(factors, 0.0).max(1)
    for cell, name, x, y, slopes in curve_slopes(bound, points):
        verdict = verdicts[cells.unit[cell]]
        reach = widest[cell] * standard_errors(slopes, verdict.root, verdict.null)
        yield name, cells.subject[cell], cells.condition[cell], x, y, y - reach, y + reach
