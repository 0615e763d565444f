"""From draws in coordinates to a `Posterior` of estimates."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.effects.coefficients import KEY, Estimates
from jaxcode.effects.population import Population, Scales
from jaxcode.execution.devices import provenance
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model, describe_prior
from jaxcode.results.diagnostics import Statistics, count_superchains, failures, figures
from jaxcode.results.posterior import Posterior, evenly
from jaxcode.results.predicting import predict
from jaxcode.results.tables import curve_table, with_fixed
from jaxcode.results.tree import build_tree
from jaxcode.sampling.hierarchy import Hierarchy

CURVE_DRAWS = 400


class HierarchicalModel(NamedTuple):
    """One model, bound for the group and for each subject, with the population between them."""

    model: Model
    pooled: BoundModel
    subjects: BoundModel
    population: Population
    hierarchy: Hierarchy

    def quantities(
        self,
        group: Float[np.ndarray, "chain draw coefficient"],
        scales: Scales,
        subjects: Float[np.ndarray, "chain draw subject position"],
    ) -> tuple[pd.DataFrame, Float[np.ndarray, "chain draw row"]]:
        """Everything that is reported, and its draws. What no deviation moves is the group's."""
        pooled, each = self.pooled.coefficients, self.subjects.coefficients
        loadings = self.population.stacked(each, user_units=True).weights
        varies = self.subjects.gather(np.count_nonzero(np.asarray(loadings), axis=2)) > 0
        tables = [
            pooled.table.assign(level="group"),
            self.population.table,
            each.table[varies].assign(level="subject"),
        ]
        draws = [
            pooled.estimates(group),
            self.population.reported(scales),
            self.subjects.estimates(subjects)[..., varies],
        ]
        rows = pd.concat([table[[*KEY, "level"]] for table in tables], ignore_index=True)
        return rows.astype(object), np.concatenate(draws, axis=2)


def summarise(
    sampled: HierarchicalModel,
    rows: pd.DataFrame,
    draws: Float[np.ndarray, "chain draw row"],
    mixing: pd.DataFrame,
    stats: Statistics,
    seed: int,
    problems: list[str],
) -> Posterior:
    """With no `stats` the draws are the prior's, and there is nothing to check."""
    model, pooled, trials = sampled.model, sampled.pooled, sampled.pooled.trials
    flat = draws.reshape(-1, len(rows))
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    table = rows.assign(
        estimate=flat.mean(0), se=flat.std(0, ddof=1), lower=lower, upper=upper, fixed=False
    ).join(mixing)
    checks = figures(table, stats)
    problems = problems + (failures(table, checks) if stats else [])
    chosen = evenly(flat, CURVE_DRAWS)[:, : len(pooled.coefficients)]
    posterior = Posterior(
        model=model,
        name=model.title,
        trials=trials,
        predictors=pooled.predictors,
        parameters=with_fixed(table, pooled.task).fillna({"level": "group"}),
        curves=curve_table(list(_bands(pooled, chosen))),
        pointwise=np.full(len(trials), np.nan),
        converged=not problems,
        warnings=tuple(problems),
        seed=seed,
        provenance=provenance(),
        tree=build_tree(rows, draws, stats, trials),
        checks={
            "spread_prior": describe_prior(sampled.hierarchy.spread_prior.distribution),
            "chains": draws.shape[0],
            "superchains": count_superchains(len(draws)),
            "draws": draws.shape[1],
            **checks,
        },
    )
    if not stats or not np.isfinite(stats["energy"]).all():
        return posterior
    return dataclasses.replace(posterior, pointwise=predict(posterior)["log_likelihood"].to_numpy())


def _bands(pooled: BoundModel, draws: Estimates) -> Iterator[tuple]:
    for cell, condition in enumerate(pooled.coefficients.cells.condition):
        for name, (x, y) in pooled.curves(cell, draws).items():
            yield name, "", condition, x[0], *np.nanquantile(y, [0.5, 0.025, 0.975], axis=0)
