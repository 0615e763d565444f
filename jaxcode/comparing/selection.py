"""Random-effects model selection: each subject's model is drawn from unknown frequencies."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit, logsumexp

from jaxcode.errors import InputError, listing
from jaxcode.numerics import frequencies

MOST_MODELS, MOST_SUBJECTS = 200, 20_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`omnibus_risk` is the probability that all the models are equally frequent."""

    method: str
    models: pd.DataFrame
    families: pd.DataFrame
    omnibus_risk: float

    @property
    def table(self) -> pd.DataFrame:
        return self.models.assign(omnibus_risk=self.omnibus_risk, method=self.method)

    def __repr__(self) -> str:
        table = self.models.to_string(index=False, float_format="{:.4f}".format)
        return f"{table}\nOmnibus risk ({self.method}): {self.omnibus_risk:.3g}"


def select(
    evidence: pd.DataFrame,
    method: Literal["exact", "variational"] = "exact",
    families: Mapping[str, Sequence[str]] | None = None,
    seed: int = 0,
) -> Selection:
    """Random-effects selection: how frequent each model is among subjects.

    Args:
        evidence: A row for each subject, and a column of log evidences for each model.
        method: The exact posterior, or its variational approximation.
        families: Lists of models' names, to sum their probabilities.
        seed: For the exact method's draws.

    Returns:
        A `Selection`, with tables of `models` and `families`, and the `omnibus_risk`.

    Example:
        >>> selection = jc.select(pd.DataFrame({"a": [-10, -12, -9], "b": [-14, -13, -15]}))
    """
    evidence, families = evidence.drop(columns="subject", errors="ignore"), families or {}
    names, values = list(evidence.columns), evidence.to_numpy(float)
    _check(values, names, method, families)
    values = values - values.max(1, keepdims=True)
    infer = frequencies.exact if method == "exact" else frequencies.variational
    found = infer(values, np.random.default_rng(seed))
    equal = np.sum(logsumexp(values, axis=1) - np.log(len(names)))
    risk, best = float(expit(equal - found.log_evidence)), values == 0
    models = pd.DataFrame(
        {
            "model": names,
            "alpha": found.mean * sum(values.shape),
            "expected_probability": found.mean,
            "exceedance": found.exceedance,
            "protected_exceedance": (1 - risk) * found.exceedance + risk / len(names),
            "share_of_subjects": (best / best.sum(1, keepdims=True)).mean(0),
        }
    )
    belongs = {family: np.isin(names, members) for family, members in families.items()}
    rows = [(f, found.mean @ own, np.mean(found.draws @ own > 0.5)) for f, own in belongs.items()]
    columns = ["family", "expected_probability", "probability_of_majority"]
    return Selection(method, models, pd.DataFrame(rows, columns=columns), risk)


def _check(
    values: Float[np.ndarray, "subject model"], names: list[str], method: str, families: Mapping
) -> None:
    if method not in ("exact", "variational"):
        raise InputError(f"The method is 'exact' or 'variational', not '{method}'.")
    if not (2 <= len(names) <= MOST_MODELS and 1 <= len(values) <= MOST_SUBJECTS):
        raise InputError(
            f"Group selection takes 2 to {MOST_MODELS} models and 1 to {MOST_SUBJECTS:,} "
            f"subjects, not {len(names):,} and {len(values):,}."
        )
    if (bad := ~np.isfinite(values.max(1))).any():
        raise InputError(
            f"Subject number {np.argmax(bad) + 1} has a log evidence that is missing or +inf, or "
            "none that is finite."
        )
    if unknown := {name for members in families.values() for name in members} - set(names):
        raise InputError(f"A family names {listing(unknown)}, but the models are {listing(names)}.")
