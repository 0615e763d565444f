"""Random-effects model selection: each subject's model is drawn from unknown frequencies."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import scipy.stats
from jaxtyping import Float
from scipy.special import digamma, expit, gammainc, gammaln, logsumexp, softmax, xlogy

from jaxcode.errors import InputError, listing

PARTICLES = 100_000
MOST_MODELS, MOST_SUBJECTS = 200, 20_000
Evidence = Float[np.ndarray, "subject model"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`omnibus_risk` is the probability that all the models are equally frequent."""

    method: str
    models: pd.DataFrame
    families: pd.DataFrame
    omnibus_risk: float

    def __repr__(self) -> str:
        table = self.models.to_string(index=False, float_format="{:.4f}".format)
        return f"{table}\nOmnibus risk ({self.method}): {self.omnibus_risk:.3g}"


def select(
    evidence: pd.DataFrame,
    method: Literal["exact", "variational"] = "exact",
    families: Mapping[str, Sequence[str]] | None = None,
    seed: int = 0,
) -> Selection:
    """`evidence` has a row for each subject and a column of log evidences for each model."""
    evidence = evidence.drop(columns="subject", errors="ignore")
    names, values = list(evidence.columns), evidence.to_numpy(float)
    _check(values, names, method, families or {})
    values = values - values.max(1, keepdims=True)
    random = np.random.default_rng(seed)
    counts, weights, log_evidence = (
        _exact(values, random) if method == "exact" else _variational(values)
    )
    null = np.sum(logsumexp(values, axis=1) - np.log(len(names)))
    risk = float(expit(null - log_evidence))
    alpha = 1 + counts
    exceedance = weights @ exceedances(alpha)
    best = values == 0
    models = pd.DataFrame(
        {
            "model": names,
            "alpha": weights @ alpha,
            "expected_probability": weights @ alpha / alpha[0].sum(),
            "exceedance": exceedance,
            "protected_exceedance": (1 - risk) * exceedance + risk / len(names),
            "share_of_subjects": (best / best.sum(1, keepdims=True)).mean(0),
        }
    )
    rows = []
    for family, members in (families or {}).items():
        own = alpha[:, np.isin(names, members)].sum(1)
        majority = scipy.stats.beta.sf(0.5, own, np.maximum(alpha[0].sum() - own, 1e-300))
        rows.append((family, weights @ own / alpha[0].sum(), weights @ majority))
    columns = ["family", "expected_probability", "probability_of_majority"]
    return Selection(method, models, pd.DataFrame(rows, columns=columns), risk)


def _check(values: Evidence, names: list[str], method: str, families: Mapping) -> None:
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


def _variational(evidence: Evidence) -> tuple[np.ndarray, np.ndarray, float]:
    """The expected count of subjects for each model, a weight of one, and the free energy."""
    alpha, change, shares = np.ones(evidence.shape[1]), np.inf, evidence
    while change > 1e-10:
        shares = softmax(evidence + digamma(alpha), axis=1)
        change, alpha = np.abs(1 + shares.sum(0) - alpha).max(), 1 + shares.sum(0)
    fit = np.sum(shares * np.where(shares > 0, evidence, 0) - xlogy(shares, shares))
    free_energy = fit + gammaln(alpha).sum() - gammaln(alpha.sum()) + gammaln(len(alpha))
    return alpha[None] - 1, np.ones(1), float(free_energy)


def _exact(evidence: Evidence, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """The posterior over counts of subjects for each model, and the log evidence.

    Subjects are added one at a time, and equal counts are merged. This is an enumeration while
    the counts are few. Beyond that they are thinned without bias (Fearnhead and Clifford, 2003).
    """
    models = evidence.shape[1]
    most = max(2_000, min(PARTICLES, 30_000_000 // evidence.size))
    marks = random.integers(0, 2**63, models, dtype=np.uint64)
    counts, keys = np.zeros((1, models), np.int32), np.zeros(1, np.uint64)
    weights, log_evidence = np.ones(1), 0.0
    # In a sorted table the first subjects would thin out counts that the last ones favour.
    order = random.permutation(len(evidence))
    for seen, likelihood in enumerate(np.exp(evidence[np.lexsort(evidence.T)][order])):
        grown = (weights[:, None] * (counts + 1) * likelihood / (seen + models)).ravel()
        log_evidence += np.log(grown.sum())
        merged, keys = pd.factorize((keys[:, None] + marks).ravel())
        example = np.empty(len(keys), int)
        example[merged] = np.arange(len(merged))
        kept, weights = _thin(np.bincount(merged, grown) / grown.sum(), most, random)
        parent, model = np.divmod(example[kept], models)
        counts, keys = counts[parent], keys[kept]
        counts[np.arange(len(kept)), model] += 1
    return counts, weights / weights.sum(), log_evidence


def _thin(weights: np.ndarray, most: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Keep every heavy weight, and a systematic sample of the light ones."""
    threshold = 1e-15 if len(weights) <= most else 1 / most
    steps = np.floor(np.cumsum(np.minimum(weights / threshold, 1)) + random.random())
    kept = np.flatnonzero(np.diff(steps, prepend=0) > 0)
    return kept, np.maximum(weights[kept], threshold)


def exceedances(alpha: Float[np.ndarray, "row model"]) -> Float[np.ndarray, "row model"]:
    """For each Dirichlet distribution, the probability that each element is its largest.

    That is the largest of independent gamma variables. Each step of their joint distribution
    function is shared out by how much each variable's log distribution function rises.
    """
    distinct, index = np.unique(alpha, return_inverse=True)
    ends = max(np.sqrt(alpha.max(1).min()) - 4, 0), np.sqrt(alpha.max()) + 5
    steps = int(np.clip(20_000_000 // alpha.size, 100, 10_000))
    logs = np.log(np.maximum(gammainc(distinct[:, None], np.linspace(*ends, steps) ** 2), 1e-300))
    parts = []
    for part in np.array_split(index.reshape(alpha.shape), -(-alpha.size * steps // 2_000_000)):
        rises, largest = np.diff(logs)[part], np.diff(np.exp(logs[part].sum(1)))
        parts.append(np.einsum("rmx,rx->rm", rises, largest / np.maximum(rises.sum(1), 1e-300)))
    return np.concatenate(parts)
