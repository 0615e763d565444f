"""Simulate and refit. Each simulated experiment stands in as one subject of a batched fit."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxcode.analysis.conditions import typical
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.inference.fitting import conclude
from jaxcode.inference.levels import By, resolve_splits
from jaxcode.inference.pieces import Arrays, Pieces, fingerprint
from jaxcode.inference.predicting import Source, draw_responses, trials_of
from jaxcode.inference.problem import Problem
from jaxcode.inference.results import Fit, Result
from jaxcode.inference.search import Search
from jaxcode.models.model import Model, as_model

TRIALS_A_BATCH = 100_000
MOST_RUNS = 100_000
STARTS = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recovery:
    """`summary` counts only the runs that converged, and `runs` holds them all."""

    runs: pd.DataFrame

    @property
    def summary(self) -> pd.DataFrame:
        runs, key = self.runs, ["name", "condition"]
        error = (runs["estimate"] - runs["truth"]).where(runs["converged"])
        covered = runs["truth"].between(runs["lower"], runs["upper"]).where(runs["converged"])
        parts = runs.assign(error=error, square=error**2, covered=covered.astype(float))
        table = (
            parts.assign(se=runs["se"].where(runs["converged"]))
            .groupby(key, sort=False)
            .agg(
                truth=("truth", "first"),
                bias=("error", "mean"),
                sd=("error", "std"),
                rmse=("square", "mean"),
                median_se=("se", "median"),
                coverage=("covered", "mean"),
                converged=("converged", "mean"),
            )
        )
        return table.assign(rmse=np.sqrt(table["rmse"])).reset_index()

    def __repr__(self) -> str:
        return self.summary.to_string(index=False, float_format="{:.4g}".format)


@dataclasses.dataclass(frozen=True)
class _Subject:
    """A source as a truth to simulate and as a model to refit."""

    source: Source
    trials: Trials
    by: By

    @property
    def model(self) -> Model:
        if isinstance(self.source, Result):
            return self.source.require_model().sharing(4)
        return as_model(self.source).with_default_orders(self.trials)

    @property
    def splits(self) -> By:
        if isinstance(self.source, Result):
            return self.source.splits
        return resolve_splits(self.model.task, self.trials, self.by)

    def __post_init__(self) -> None:
        if not isinstance(self.source, Result):
            return
        read = self.source.trials.inputs
        if set(read) != set(self.trials.inputs) or (
            np.ptp(read.get("time", 1)) and not np.ptp(self.trials.inputs["time"])
        ):
            raise InputError(
                f"'{self.source.label}' was fitted to trials that were read differently."
            )

    def truth(self) -> Any:
        source = (
            self.source if isinstance(self.source, Result) else self.model.at_values(self.trials)
        )
        return typical(source, self.trials, self.by)

    def identity(self) -> tuple[str, bytes]:
        return fingerprint(Problem(self.model.task, self.trials, self.splits)), self.truth()[
            2
        ].tobytes()


def recover(
    source: Source,
    trials: Trials | None = None,
    by: By = None,
    *,
    runs: int = 200,
    priors: bool = False,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Any = None,
) -> Recovery:
    """Simulate these trials `runs` times from the source's typical values, and refit each run."""
    own, pieces = _Subject(source, trials_of(source, trials), by), Pieces(client, resume)
    if isinstance(source, Result) and not _same_meaning(
        source.task, source.require_model().task.adapt(own.trials)
    ):
        raise InputError(
            "This model's weights are defined over the stimuli that it was fitted to, so they "
            "cannot be recovered on others. Give a model with --set values for that design."
        )
    pieces.claim("recover", lambda: (own.identity(), runs, priors, seed))
    found = _refit(pieces, "parameters", own, [own], runs, priors, seed)
    _, levels, values = own.truth()
    truth = levels.table[["name", "condition"]].assign(truth=levels.gather(values))
    table = pd.concat([truth] * runs, ignore_index=True).assign(
        run=np.repeat(np.arange(runs), len(truth)),
        **{column: found[column].ravel() for column in ("estimate", "se", "lower", "upper")},
        converged=np.repeat(found["converged"][:, 0], len(truth)),
    )
    return Recovery(table)


def _same_meaning(one: Any, other: Any) -> bool:
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return all(np.allclose(a, b, equal_nan=True) for a, b in pairs)


def confusion(
    sources: Mapping[str, Source],
    trials: Trials | None = None,
    by: By = None,
    *,
    runs: int = 100,
    priors: bool = False,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """How often each model (column) has the lowest BIC on runs simulated from each (row)."""
    trials, pieces = trials_of(next(iter(sources.values())), trials), Pieces(client, resume)
    candidates = [_Subject(source, trials, by) for source in sources.values()]
    pieces.claim(
        "confusion", lambda: ([each.identity() for each in candidates], runs, priors, seed)
    )
    rows = []
    for number, truth in enumerate(candidates):
        bic = _refit(pieces, f"model{number}", truth, candidates, runs, priors, seed + number)[
            "bic"
        ]
        rows.append(np.bincount(np.nanargmin(bic, axis=1), minlength=len(candidates)) / runs)
    return pd.DataFrame(rows, pd.Index(list(sources), name="simulated"), list(sources))


def _refit(
    pieces: Pieces,
    name: str,
    truth: _Subject,
    fitted: list[_Subject],
    runs: int,
    priors: bool,
    seed: int,
) -> Arrays:
    if not 2 <= runs <= MOST_RUNS:
        raise InputError(f"A recovery study has from 2 to {MOST_RUNS:,} runs.")
    batches = -(-runs // max(1, TRIALS_A_BATCH // len(truth.trials)))
    size = -(-runs // batches)
    seeds = np.random.default_rng(seed).integers(2**31, size=batches).tolist()
    jobs = [(truth, fitted, size, priors, each) for each in seeds]
    parts = pieces.map(name, _batch, jobs, label="Refitting")
    return {key: np.concatenate([part[key] for part in parts])[:runs] for key in parts[0]}


def stack_runs(trials: Trials, responses: np.ndarray) -> Trials:
    """The trials once for each row of responses, with the row's number as the subject."""
    tiled = trials[np.tile(np.arange(len(trials)), len(responses))]
    numbers = np.repeat(np.arange(len(responses)).astype(str).astype(object), len(trials))
    return dataclasses.replace(tiled, response=responses.ravel(), subject=numbers)


def _batch(truth: _Subject, fitted: list[_Subject], runs: int, priors: bool, seed: int) -> Arrays:
    task, levels, values = truth.truth()
    responses = draw_responses(task, truth.trials, levels, values[None], runs, seed)
    stacked = stack_runs(truth.trials, np.array(list(responses)))
    fits: list[Fit] = []
    for each in fitted:
        search = Search(stacked, each.splits, True, priors, STARTS, seed, merge=False)
        fits.append(conclude(*search.run(each.model), seed, [], with_curves=False))
    free = fits[0].parameters[~fits[0].parameters["fixed"]]
    found = {
        k: free[k].to_numpy(float).reshape(runs, -1) for k in ("estimate", "se", "lower", "upper")
    }
    return found | {k: np.column_stack([f.units[k] for f in fits]) for k in ("bic", "converged")}
