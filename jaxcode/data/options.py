"""What each item adds to the difference between two options."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float


def item_weights(side: Float[np.ndarray, "item trial"], sums: bool = False) -> np.ndarray:
    """±1 to compare sums, and ±1/n to compare means. Works on NumPy and JAX arrays."""
    if sums:
        return side
    first, second = (side > 0) * 1.0, (side < 0) * 1.0
    return first / first.sum(0).clip(1) - second / second.sum(0).clip(1)


def difference(
    inputs: Mapping[str, np.ndarray], sums: bool = False, period: float | None = None
) -> Float[np.ndarray, " trial"]:
    """How much larger the first option really is."""
    terms = item_weights(inputs["side"], sums) * inputs["items"]
    exact = terms.sum(0) - inputs["criterion"]
    exact = exact - period * np.round(exact / period) if period else exact
    return np.where(np.abs(exact) > 1e-12 * np.abs(terms).sum(0), exact, 0)
