"""What a chain's earlier draws say about the shape of the posterior."""

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from jaxcode.results.posterior import evenly

MOST_GROWTH = 6.0
"""Of a variance, in one stage of warm-up."""
TAIL = 0.05
Root = Float[np.ndarray, "hyper hyper"]


def updated_root(root: Root, draws: Float[np.ndarray, "draw hyper"]) -> Root:
    """Of the inverse mass matrix. Few draws give a noisy covariance, so it leans on the last."""
    covariance = np.atleast_2d(np.cov(draws.T))
    # Chains that are still on their way to the posterior spread far wider than it is.
    growth, directions = scipy.linalg.eigh(covariance, root @ root.T)
    axes = root @ root.T @ directions
    covariance -= axes * (growth - MOST_GROWTH).clip(0) @ axes.T
    trust = len(draws) / (len(draws) + 4 * len(root))
    return np.linalg.cholesky(trust * covariance + (1 - trust) * root @ root.T)


def half_lingering(
    draws: Float[np.ndarray, "chain draw position"], count: int
) -> Int[np.ndarray, " chosen"]:
    """Places among all the draws, of which half are in the tail that chains are slowest to leave.

    A geometry that suits both halves shortens the way there and back.
    """
    low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=(0, 1))
    in_tail = np.concatenate([draws <= low, draws >= high], axis=2)
    stays = in_tail[:, 1:] & in_tail[:, :-1]
    slowest = stays[..., stays.sum((0, 1)).argmax()]
    places = np.arange(draws.shape[0] * draws.shape[1]).reshape(draws.shape[:2])
    parts = (places[:, 1:][slowest] if slowest.any() else places.ravel(), places.ravel())
    return np.concatenate([evenly(part, count // 2) for part in parts])
