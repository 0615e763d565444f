"""What a design can determine, from its expected Fisher information."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.optimize
from jaxtyping import Float

from jaxcode.analysis.conditions import typical
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError, listing
from jaxcode.inference.curvature import measure
from jaxcode.inference.density import Density
from jaxcode.inference.identifiability import (
    find_weaknesses,
    group_information,
    null_space,
    root_of_inverse,
    standard_errors,
)
from jaxcode.inference.levels import By, group_rows, level_names, resolve_splits
from jaxcode.inference.predicting import Source, draw_responses, trials_of
from jaxcode.inference.problem import Problem
from jaxcode.inference.results import Result
from jaxcode.models.model import as_model

SIMULATED_TRIALS = 300_000
MOST_REPLICATES = 300


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Information:
    """What a design is expected to tell about parameters that have these values.

    `by_subject` is in fitting coordinates, and `slopes` turns those into natural units.
    """

    levels: pd.DataFrame
    by_subject: Float[np.ndarray, "subject position position"]
    level: np.ndarray
    slopes: Float[np.ndarray, " level"]
    trials: float

    def total(self, subjects: float | None = None, trials: float | None = None) -> np.ndarray:
        """About the group values, when subjects differ from them by each level's `spread`."""
        own = self.by_subject * (trials or self.trials) / self.trials
        spread = self.levels["spread"].to_numpy()[self.level]
        total = group_information(own, spread, self.level, len(self.levels))
        return total * (subjects or len(own)) / len(own) + np.diag(self.levels["smoothing"] * 1.0)

    def errors(self, subjects: float | None = None, trials: float | None = None) -> np.ndarray:
        """Standard errors with this many subjects, and this many trials for each."""
        total, null = self.total(subjects, trials), null_space(self.total())
        return standard_errors(np.eye(len(total)), root_of_inverse(total, null), null) * self.slopes

    @property
    def table(self) -> pd.DataFrame:
        return self.levels[["name", "condition", "value"]].assign(se=self.errors())

    @property
    def n_undetermined(self) -> int:
        return null_space(self.total()).shape[1]

    @property
    def statements(self) -> list[str]:
        return [each.describe(level_names(self.levels)) for each in find_weaknesses(self.total())]

    def needed(self, name: str, se: float) -> dict[str, float]:
        """The subjects, or else the trials for each, that give a parameter this standard error."""
        if name not in (names := level_names(self.levels)) or not se > 0:
            raise InputError(f"A target is a standard error above 0 for one of {listing(names)}.")

        def least(what: str) -> float:
            def excess(log_count: float) -> float:
                return self.errors(**{what: np.exp(log_count)})[names.index(name)] - se

            if not excess(16) < 0:
                return np.inf
            return 1.0 if excess(0) < 0 else np.ceil(np.exp(scipy.optimize.brentq(excess, 0, 16)))

        return {"subjects": float(least("subjects")), "trials": float(least("trials"))}

    def __repr__(self) -> str:
        return "\n".join([*self.statements, self.table.to_string(index=False)])


def identifiability(
    source: Source,
    trials: Trials | None = None,
    by: By = None,
    *,
    spread: float | None = None,
    seed: int = 0,
) -> Information:
    """The information in these trials' stimuli, if responses follow the source.

    `spread` is the sd between subjects in fitting coordinates, so for a positive parameter of its
    log. By default it is a posterior's own estimate, and otherwise 0.
    """
    trials = trials_of(source, trials)
    if not isinstance(source, Result):
        source = as_model(source).at_values(trials)
    task, levels, values = typical(source, trials, by)
    splits = source.splits if isinstance(source, Result) else resolve_splits(task, trials, by)
    subjects, table = Problem(task, trials, splits, True, merge=False, adapt=False), levels.table
    centre, slopes, steps = map(levels.gather, _at(subjects.density, values))
    level = group_rows(table, subjects.levels.table)
    count, width = min(MOST_REPLICATES, -(-SIMULATED_TRIALS // len(trials))), subjects.sizes.max()
    information = 0
    for responses in draw_responses(task, trials, levels, values[None], count, seed):
        packed = responses[subjects.blocks.rows]
        information += measure(subjects, subjects.scatter(centre[level]), False, packed).information
    table = table.assign(value=levels.gather(values), spread=spread or 0.0)
    if spread is None and isinstance(source, Result) and "level" in source.parameters:
        estimates = source.parameters.query("level == 'spread'").set_index("name")["estimate"]
        varies = table["name"].isin(source.parameters.query("level == 'subject'")["name"])
        table["spread"] = (
            table["name"].str.partition("[")[0].map(estimates).where(varies, 0) / steps
        )
    return Information(
        table,
        np.asarray(information)[:, :width, :width] / count,
        subjects.scatter(level)[:, :width].astype(int),
        slopes,
        len(trials) / len(trials.subjects),
    )


@jax.jit
def _at(density: Density, values: Any) -> Any:
    """Each slot's coordinate, the slope of its natural value there, and its step."""

    def one(own: jax.Array) -> tuple[jax.Array, ...]:
        centre = density.unconstrain(own)
        return centre, density.natural(centre)[1], density.steps

    return jax.vmap(one)(values)


def plan(
    information: Information,
    subjects: Sequence[int] | None = None,
    trials: Sequence[int] | None = None,
) -> pd.DataFrame:
    """Expected standard errors for each number of subjects and of trials a subject."""
    factors = np.array([0.25, 0.5, 1, 2, 4])
    names = information.levels[["name", "condition"]]
    tables = [
        names.assign(subjects=int(people), trials=int(each), se=information.errors(people, each))
        for people in subjects or np.unique(np.ceil(factors * len(information.by_subject)))
        for each in trials or np.unique(np.ceil(factors * information.trials))
    ]
    return pd.concat(tables, ignore_index=True)


def compare_designs(source: Source, designs: Mapping[str, Trials], **options: Any) -> pd.DataFrame:
    """Each candidate design's expected standard errors. `options` go to `identifiability`."""
    tables = [
        identifiability(source, design, **options).table.assign(design=name, trials=len(design))
        for name, design in designs.items()
    ]
    table = pd.concat(tables, ignore_index=True)
    best = table.groupby(["name", "condition"])["se"].transform("min")
    return table.assign(relative_se=table["se"] / best)
