"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many trials at once.

ArviZ gives the same values, but takes one trial at a time and refuses a flat tail.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import exprel, logsumexp, softmax

ByTrial = Float[np.ndarray, " trial"]
SHORTEST_TAIL, FLAT = 5, 1e-6


def leave_one_out(log_likelihood: Float[np.ndarray, "trial draw"]) -> tuple[ByTrial, ByTrial]:
    """Each trial's log predictive density, and its Pareto k, which is inf if none can be fitted."""
    count, lowest = log_likelihood.shape[1], log_likelihood.min(1, keepdims=True)
    length = max(1, int(min(count / 5, 3 * np.sqrt(count))))
    with np.errstate(all="ignore"):
        log_weights = np.sort(lowest - log_likelihood, axis=1)
        weights = np.exp(log_weights)
        body, tail = weights[:, :-length], weights[:, -length:]
        k, scale = _fit(tail - body[:, -1:])
        rarity = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = np.minimum(body[:, -1:] + scale * rarity * exprel(k * rarity), 1)
        # Weights that level off, as under a lapse rate, have no tail to smooth or to fear.
        flat = body[:, -1:] > 1 - FLAT
        fitted = (scale > 0) & ~flat & (length >= SHORTEST_TAIL)
        # A raw weight times its draw's likelihood is the same for every draw.
        gains = np.where(fitted, np.log(quantiles) - log_weights[:, -length:], 0)
        above = np.logaddexp(np.log(count - length), logsumexp(gains, axis=1))
        below = np.log(body.sum(1) + np.where(fitted, quantiles, tail).sum(1))
    return lowest[:, 0] + above - below, np.select([fitted, flat], [k, 0], np.inf)[:, 0]


def _fit(excess: Float[np.ndarray, "trial tail"]) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens' (2009) generalised Pareto fit, with the shape drawn a little to ½."""
    length = excess.shape[1]
    points = 30 + int(np.sqrt(length))
    quartile = excess[:, [int(length / 4 + 0.5) - 1]]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)

    def shape(rate: ByTrial) -> ByTrial:
        return np.log1p(-rate[:, None] * excess).mean(1)

    shapes = np.column_stack([shape(each) for each in rates.T])
    rate = np.sum(rates * softmax(length * (np.log(-rates / shapes) - shapes), axis=1), axis=1)
    k = shape(rate)
    return (length * k[:, None] + 5) / (length + 10), (-k / rate)[:, None]
