"""From draws in sampling coordinates to a `Posterior` in natural units."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcode.inference.bayes.diagnostics import failures, figures, mixing
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.posterior import Posterior, build_tree
from jaxcode.inference.density import Density
from jaxcode.inference.estimates import curve_table, with_fixed
from jaxcode.inference.levels import KEY, level_names
from jaxcode.inference.predicting import predict
from jaxcode.inference.problem import Problem
from jaxcode.inference.search import Found
from jaxcode.models.model import describe_prior
from jaxcode.runtime import provenance

CURVE_DRAWS = 400


class Coordinates(NamedTuple):
    group: Float[np.ndarray, "chain draw level"]
    spread: Float[np.ndarray, "chain draw spread"]
    subject: Float[np.ndarray, "chain draw subject position"]


def summarise(
    pooled: Found,
    subjects: Problem,
    hierarchy: Hierarchy,
    coordinates: Coordinates,
    stats: dict[str, np.ndarray],
    seed: int,
    problems: list[str],
    observed: bool = True,
) -> Posterior:
    rows, draws = _natural(pooled.problem, subjects, hierarchy, coordinates)
    flat = draws.reshape(-1, len(rows))
    lower, upper = np.quantile(flat, [0.025, 0.975], axis=0)
    table = rows.assign(
        estimate=flat.mean(0), se=flat.std(0, ddof=1), lower=lower, upper=upper, fixed=False
    ).join(mixing(draws))
    checks = figures(table, stats)
    problems = problems + (failures(table, level_names(table), checks) if observed else [])
    posterior = Posterior(
        model=pooled.model,
        name=pooled.model.title,
        trials=subjects.trials,
        splits=subjects.splits,
        parameters=with_fixed(table, subjects.task).fillna({"level": "group"}),
        curves=_bands(pooled.problem, coordinates.group),
        pointwise=np.full(len(subjects.trials), np.nan),
        converged=not problems,
        warnings=tuple(problems),
        seed=seed,
        provenance=provenance(),
        tree=build_tree(rows, draws, stats, subjects.trials),
        checks={
            "spread_prior": describe_prior(hierarchy.spread_prior.distribution),
            "chains": draws.shape[0],
            "draws": draws.shape[1],
            **checks,
        },
    )
    if not observed or not np.isfinite(stats["energy"]).all():
        return posterior
    return dataclasses.replace(posterior, pointwise=predict(posterior)["log_likelihood"].to_numpy())


def _natural(
    pooled: Problem, subjects: Problem, hierarchy: Hierarchy, coordinates: Coordinates
) -> tuple[pd.DataFrame, np.ndarray]:
    own = subjects.levels.table
    own = own[np.asarray(hierarchy.varies)[own["unit"], own["position"]]]
    spreads = pd.DataFrame({"name": hierarchy.spread_labels, "subject": "", "condition": ""})
    parts = {"group": pooled.levels.table, "spread": spreads, "subject": own}
    rows = pd.concat([part[KEY].assign(level=level) for level, part in parts.items()])
    by_subject = coordinates.subject[:, :, own["unit"], own["position"]]
    draws = np.concatenate([coordinates.group, coordinates.spread, by_subject], axis=2)
    is_spread, steps = (rows["level"] == "spread").to_numpy(), {}
    for site in hierarchy.sites:
        element, named = hierarchy.element(site), (rows["name"] == site.label).to_numpy()
        draws[..., named & ~is_spread] = element.natural(draws[..., named & ~is_spread])
        steps[element.name] = float(np.asarray(element.step))
    draws[..., is_spread] *= [steps[name] for name in hierarchy.spread_labels]
    return rows.reset_index(drop=True).astype(object), draws


def _bands(pooled: Problem, group: Float[np.ndarray, "chain draw level"]) -> pd.DataFrame:
    flat, levels, curves = group.reshape(-1, group.shape[2]), pooled.levels, []
    chosen = flat[np.linspace(0, len(flat) - 1, CURVE_DRAWS).astype(int)]
    by_cell = np.stack([levels.spread(draw, 0.0) for draw in chosen], axis=1)
    for condition, coordinates in zip(levels.cells["condition"], by_cell, strict=True):
        for name, (x, y) in jax.device_get(_curves(pooled.density, coordinates)).items():
            curves.append(
                (name, "", condition, x[0], *np.nanquantile(y, [0.5, 0.025, 0.975], axis=0))
            )
    return curve_table(curves)


@jax.jit
def _curves(density: Density, coordinates: Float[Array, "draw slot"]) -> Any:
    return jax.lax.map(lambda u: density.curves(u), coordinates)
