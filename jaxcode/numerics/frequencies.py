"""The posterior of mixture frequencies under a flat Dirichlet prior."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float
from scipy.special import digamma, gammainc, gammaln, softmax, xlogy

Evidence = Float[np.ndarray, "subject model"]
DRAWS = 400_000
WALKERS = 2_000


class Frequencies(NamedTuple):
    """`exceedance` is each frequency's probability of being the largest."""

    mean: Float[np.ndarray, " model"]
    exceedance: Float[np.ndarray, " model"]
    draws: Float[np.ndarray, "draw model"]
    log_evidence: float


def variational(evidence: Evidence, random: np.random.Generator) -> Frequencies:
    """The Dirichlet approximation, whose log evidence is its free energy."""
    alpha, change, shares = np.ones(evidence.shape[1]), np.inf, evidence
    while change > 1e-10 * len(evidence):
        shares = softmax(evidence + digamma(alpha), axis=1)
        change, alpha = np.abs(1 + shares.sum(0) - alpha).max(), 1 + shares.sum(0)
    fit = np.sum(shares * np.where(shares > 0, evidence, 0) - xlogy(shares, shares))
    free_energy = fit + gammaln(alpha).sum() - gammaln(alpha.sum()) + gammaln(len(alpha))
    draws = random.dirichlet(alpha, _draw_count(len(alpha)))
    return Frequencies(alpha / alpha.sum(), dirichlet_exceedance(alpha), draws, float(free_energy))


def dirichlet_exceedance(alpha: Float[np.ndarray, " model"]) -> Float[np.ndarray, " model"]:
    """A Dirichlet variable's largest element is the largest of independent gamma variables."""
    x = np.linspace(1e-4, np.sqrt(alpha.max()) + 8, 8001) ** 2
    log_below = np.log(np.maximum(gammainc(alpha[:, None], x), 1e-300))
    density = scipy.stats.gamma.logpdf(x, alpha[:, None]) + log_below.sum(0) - log_below
    return scipy.integrate.simpson(np.exp(density), x=x).clip(0, 1)


def exact(evidence: Evidence, random: np.random.Generator) -> Frequencies:
    """Given the count of subjects with each model, the frequencies are Dirichlet."""
    # Sorting first makes the result independent of the rows' order.
    likelihood = np.exp(random.permutation(evidence[np.lexsort(evidence.T)]))
    counts, weights, log_evidence, thinned = _counts(likelihood, random)
    alpha = 1 + counts[random.choice(len(counts), _draw_count(evidence.shape[1]), p=weights)]
    draws = random.standard_gamma(alpha)
    draws /= draws.sum(1, keepdims=True)
    mean = weights @ (1 + counts) / sum(evidence.shape)
    if thinned > 1:
        draws = _walk(draws[:WALKERS], likelihood, len(draws), random)
        mean = draws.mean(0)
    exceedance = np.bincount(draws.argmax(1), minlength=len(mean)) / len(draws)
    return Frequencies(mean, exceedance, draws, log_evidence)


def _draw_count(models: int) -> int:
    return min(DRAWS, 10 * DRAWS // models)


def _counts(likelihood: Evidence, random: np.random.Generator) -> tuple:
    """Add the subjects one at a time, merging equal counts.

    This enumerates while the counts are few. Beyond that it thins them without bias (Fearnhead
    and Clifford, 2003), and also returns the total weight that was subject to thinning.
    """
    models = likelihood.shape[1]
    most = int(np.clip(20_000_000 // likelihood.size, 1_000, 20_000))
    marks = random.integers(0, 2**63, models, dtype=np.uint64)
    counts, keys = np.zeros((1, models), np.int32), np.zeros(1, np.uint64)
    weights, log_evidence, thinned = np.ones(1), 0.0, 0.0
    for seen, own in enumerate(likelihood):
        grown = (weights[:, None] * (counts + 1) * own / (seen + models)).ravel()
        log_evidence += np.log(grown.sum())
        merged, keys = pd.factorize((keys[:, None] + marks).ravel())
        weights = np.bincount(merged, grown) / grown.sum()
        least = 1e-15 if len(weights) <= most else 1 / most
        thinned += weights[weights < least].sum()
        steps = np.floor(np.cumsum(np.minimum(weights / least, 1)) + random.random())
        kept = np.flatnonzero(np.diff(steps, prepend=0))
        example = np.empty(len(keys), int)
        example[merged] = np.arange(len(merged))
        parent, model = np.divmod(example[kept], models)
        counts, keys, weights = counts[parent], keys[kept], np.maximum(weights[kept], least)
        counts[np.arange(len(kept)), model] += 1
    return counts, weights / weights.sum(), log_evidence, thinned


def _walk(
    walkers: np.ndarray, likelihood: Evidence, wanted: int, random: np.random.Generator
) -> np.ndarray:
    """Metropolis steps along differences between walkers, which undo the thinning's clumps."""

    def log_density(logs: np.ndarray) -> np.ndarray:
        shares = softmax(logs, axis=1)
        return np.log(shares @ likelihood.T).sum(1) + np.log(shares).sum(1)

    logs, kept = np.log(walkers) - np.log(walkers).mean(1, keepdims=True), []
    current, scale = log_density(logs), 1.4 / np.sqrt(logs.shape[1])
    steps = int(np.clip(200_000 // len(likelihood), 200, 1_000))
    for step in range(steps):
        one, other = random.integers(len(logs), size=(2, len(logs)))
        proposal = logs + scale * (logs[one] - logs[other])
        # Frequencies ignore a shift of all the logs, so a walk along one would never stop.
        proposal -= proposal.mean(1, keepdims=True)
        proposed = log_density(proposal)
        accept = random.exponential(size=len(logs)) > current - proposed
        logs[accept], current[accept] = proposal[accept], proposed[accept]
        if step > steps // 5 and step % -(-steps * len(logs) // wanted) == 0:
            kept.append(softmax(logs, axis=1))
    return np.concatenate(kept)
