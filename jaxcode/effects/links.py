"""The link between a parameter's own range and the whole real line."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

Values = Float[np.ndarray, "..."]


class Link(NamedTuple):
    """The log of the distance from one bound, the logit between two, or else the identity.

    Bounds may be arrays, to link many values at once.
    """

    low: Values | float = -np.inf
    high: Values | float = np.inf

    @property
    def name(self) -> str:
        return ("identity", "log", "logit")[int(np.isfinite(np.array(self)).sum())]

    @np.errstate(all="ignore")
    def __call__(self, value: Values) -> Values:
        above, below = np.log(value - self.low), np.log(self.high - value)
        return self._choose(above - below, above, below, value)

    @np.errstate(all="ignore")
    def inverse(self, linked: Values) -> Values:
        between, growth = self.low + (self.high - self.low) * expit(linked), np.exp(linked)
        return self._choose(between, self.low + growth, self.high - growth, linked)

    @np.errstate(all="ignore")
    def slope(self, linked: Values) -> Values:
        """The derivative of `inverse`."""
        between = (self.high - self.low) * expit(linked) * expit(-linked)
        return self._choose(between, np.exp(linked), -np.exp(linked), np.ones_like(linked))

    def _choose(self, both: Values, low: Values, high: Values, neither: Values) -> Values:
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        return np.select([has_low & has_high, has_low, has_high], [both, low, high], neither)
