"""Several models on the same trials: BIC, held-out scores, and selection across subjects."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxcode.comparing.crossvalidation import cross_validate
from jaxcode.comparing.loo import loo, loo_warnings
from jaxcode.comparing.selection import Selection, select
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.execution.checkpoints import Arrays, Checkpoints, Client
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model
from jaxcode.parameters import parameters_of
from jaxcode.results.fit import Fit
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result

FOLD_CAPACITY = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`evidence` has each subject's held-out score under each model.

    `selections` has group selection by both methods, or nothing for a single subject or model.
    `against_bic` says why BIC would mislead here, if it would.
    """

    results: dict[str, Result]
    models: pd.DataFrame
    evidence: pd.DataFrame
    differences: pd.DataFrame
    selections: dict[str, Selection]
    warnings: tuple[str, ...]
    against_bic: str

    @property
    def criterion(self) -> Literal["bic", "held_out"]:
        return "bic" if "bic" in self.models and not self.against_bic else "held_out"

    @property
    def best(self) -> str:
        """The label of the model with the best score by the `criterion`."""
        score = self.models[self.criterion]
        return list(self.results)[
            int(score.argmin() if self.criterion == "bic" else score.argmax())
        ]

    @property
    def disagreement(self) -> list[str]:
        """Why BIC and the held-out scores name different models, if they do."""
        if "bic" not in self.models:
            return []
        labels = self.models["label"]
        by_bic = labels[self.models["bic"].argmin()]
        held_out = labels[self.models["held_out"].argmax()]
        why = self.against_bic or "they charge for parameters in different ways"
        verdict = "BIC" if self.criterion == "bic" else "the held-out scores"
        text = f"BIC favours '{by_bic}' and the held-out scores '{held_out}', because {why}"
        return [f"{text}; the verdict follows {verdict}."] * (by_bic != held_out)

    @property
    def summary(self) -> dict[str, Any]:
        verdict = {"best": self.best, "criterion": self.criterion}
        return verdict | self.results[self.best].summary | {"warnings": list(self.warnings)}

    def __repr__(self) -> str:
        shown = self.models.drop(columns=["label", "notes", "orders_in_folds"], errors="ignore")
        table = shown.to_string(index=False, na_rep="", float_format="{:.7g}".format)
        return "\n".join([*self.warnings, table, *self.disagreement])


def compare(
    results: Sequence[Result] | Mapping[str, Result],
    *,
    families: Mapping[str, Sequence[str]] | None = None,
    resume: str | Path | None = None,
    client: Client | None = None,
    **options: Any,
) -> Comparison:
    """Compare fits by BIC and held-out scores, or posteriors by leave-one-out scores.

    Args:
        results: Of the same trials, as a list or by name.
        families: Lists of models' names, to sum their probabilities.
        resume: A folder for checkpoints, from which a rerun goes on.
        client: A Dask client to run the work on.
        options: For `cross_validate`.

    Returns:
        A `Comparison`, with the table of `models`, the `best`, and `selections` across subjects.

    Example:
        >>> plain = jc.fit(jc.models.constant(trials.range), trials)
        >>> jc.compare([fit, plain]).best
        'efficient by prior'
    """
    named = dict(results) if isinstance(results, Mapping) else {r.label: r for r in results}
    if len(named) < len(results):
        raise InputError("Two models have one label. Pass a dictionary that names them apart.")
    trials = _common_trials(named)
    if all(isinstance(result, Posterior) for result in named.values()):
        held_out = [_loo(result) for result in named.values()]
    else:
        checkpoints = Checkpoints(client, resume)
        jobs = [
            (_unchosen(r), r.trials, {"by": r.splits, "formulas": r.formulas, **options})
            for r in named.values()
        ]
        checkpoints.claim("compare", lambda: ([_fingerprint(r) for r in named.values()], options))
        held_out = checkpoints.map("model", _cross_validated, jobs, label="Cross-validating")

    rows, warnings = [], []
    kinds = collections.Counter(result.label for result in named.values())
    for (label, result), scores in zip(named.items(), held_out, strict=True):
        name = label if kinds[result.label] > 1 else result.name
        row = {"model": name, "by": result.by, "label": label}
        if any(each.formulas for each in named.values()):
            row["formulas"] = "; ".join(result.formulas)
        if isinstance(result, Fit):
            row |= {"n_parameters": result.n_parameters, "bic": result.bic}
        row |= {"log_likelihood": result.log_likelihood, "held_out": scores["pointwise"].sum()}
        rows.append(
            row
            | {"converged": result.converged}
            | _orders(result, scores)
            | {"notes": " ".join(result.warnings[:3])}
        )
        failure = result.warnings[:1] * (not result.converged)
        warnings += [f"{label}: {text}" for text in [*failure, *scores["warnings"]]]
    pointwise = pd.DataFrame({k: x["pointwise"] for k, x in zip(named, held_out, strict=True)})
    evidence = trials.totals(pointwise)
    methods: Any = ("exact", "variational") if len(named) > 1 else ()
    selections = {m: select(evidence, m, families, options.get("seed", 0)) for m in methods}
    differences = pairwise_differences(evidence if len(evidence) > 1 else pointwise)
    against = _against_bic(list(named.values()), options)
    return Comparison(
        named, pd.DataFrame(rows), evidence, differences, selections, tuple(warnings), against
    )


def _against_bic(results: list[Result], options: dict[str, Any]) -> str:
    fits = [result for result in results if isinstance(result, Fit)]
    pooled = len(results[0].trials.subjects) > 1 and not all(fit.per_subject for fit in fits)
    own_folds = options.get("per_subject", True) and options.get("hold_out", "trials") == "trials"
    if pooled and own_folds:
        return (
            "BIC comes from one fit to everyone, while the held-out scores let each subject have "
            "their own values"
        )
    smoothed = any(p.smoothing for fit in fits for p in parameters_of(fit.task))
    return "BIC charges in full for each weight of a smoothed curve" * smoothed


def _common_trials(results: Mapping[str, Result]) -> Trials:
    if not results or len({type(result) for result in results.values()}) > 1:
        raise InputError("Compare fits with fits, or posteriors with posteriors.")
    (first, trials), *others = ((label, result.trials) for label, result in results.items())
    for label, other in others:
        if bool(trials.layout.rt) != bool(other.layout.rt):
            raise InputError(
                f"Only one of '{first}' and '{label}' was fitted to response times, so their "
                "likelihoods cannot be compared. Give --rt to both, or to neither."
            )
        mine, theirs = (
            [
                t.response,
                t.weight,
                t.subject,
                t.stimuli,
                t.layout.resolution or 0,
                t.layout.ends or 0,
                t.layout.deadline or 0,
                t.inputs.get("side"),
            ]
            for t in (trials, other)
        )
        if not all(map(np.array_equal, mine, theirs)):
            raise InputError(
                f"'{first}' and '{label}' were fitted to different trials, or in different units, "
                "so their likelihoods cannot be compared."
            )
    return trials


def _unchosen(result: Result) -> Model:
    """Orders that BIC chose from all the trials would carry held-out trials into the folds."""
    model = result.require_model()
    reopened = dict.fromkeys(result.chosen_orders)
    return (model.rebuild(**reopened) if reopened else model).sharing(FOLD_CAPACITY)


def _fingerprint(result: Result) -> str:
    task = _unchosen(result).task.adapt(result.trials)
    return BoundModel(task, result.trials, result.predictors).fingerprint()


def _orders(result: Result, scores: Arrays) -> dict[str, Any]:
    orders = result.model.orders if result.model else {}
    return orders | ({"orders_in_folds": str(scores["orders"])} if "orders" in scores else {})


def _cross_validated(model: Model, trials: Trials, options: dict[str, Any]) -> Arrays:
    scores = cross_validate(model, trials, **options)
    stated = dict.fromkeys(" ".join(f"{k}={n}" for k, n in each.items()) for each in scores.orders)
    failed = [f"{scores.unconverged} of the folds' fits have not converged."] * bool(
        scores.unconverged
    )
    arrays = {"pointwise": scores.pointwise, "warnings": np.array(failed, str)}
    return arrays | ({"orders": np.array("; ".join(stated))} if any(stated) else {})


def _loo(posterior: Any) -> Arrays:
    table = loo(posterior)
    return {"pointwise": table["elpd"].to_numpy(), "warnings": np.array(loo_warnings(table), str)}


def pairwise_differences(scores: pd.DataFrame) -> pd.DataFrame:
    """The total by which one column beats another, with its standard error across rows."""
    rows = []
    for better, worse in itertools.combinations(scores.sum().sort_values(ascending=False).index, 2):
        gain = scores[better] - scores[worse]
        rows.append((better, worse, gain.sum(), gain.std() * np.sqrt(len(gain))))
    return pd.DataFrame(rows, columns=["model", "minus", "difference", "se"])
