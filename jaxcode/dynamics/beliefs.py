"""From a precision to each item's expected value, and to the spread of those values."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float

from jaxcode.errors import InputError, pick
from jaxcode.numerics.normal import fast_log
from jaxcode.numerics.sphere import log_normaliser
from jaxcode.parameters import Parameter, above, positive, real

ByTrial = Float[Array, " trial"]
ByItem = Float[Array, "item trial"]


class Display(NamedTuple):
    """Each item's cosine similarity to the target. Smaller displays leave places not `shown`."""

    similarity: ByItem
    shown: Bool[Array, "item trial"]

    @property
    def size(self) -> ByTrial:
        return self.shown.sum(0, dtype=self.similarity.dtype)


class AbstractMatch(eqx.Module):
    @abc.abstractmethod
    def probability(self, similarity: ByItem, precision: ByTrial, log_odds: ByTrial) -> ByItem:
        """That each item is a match, at these log odds against."""


class CosineMatch(AbstractMatch):
    dimensions: float | None = eqx.field(static=True, default=3)
    fitted_dimensions: Parameter | None = None

    def log_ratio(self, similarity: ByItem, precision: ByTrial) -> ByItem:
        fitted = self.fitted_dimensions
        dimensions = (self.dimensions or 3) if fitted is None else fitted.value
        return precision * similarity - log_normaliser(dimensions, precision)

    def probability(self, similarity: ByItem, precision: ByTrial, log_odds: ByTrial) -> ByItem:
        return jax.nn.sigmoid(self.log_ratio(similarity, precision) - log_odds)


class FeatureMatch(AbstractMatch):
    """As many features are read as the precision, and each matches by accident with `chance`."""

    chance: Parameter

    def probability(self, similarity: ByItem, precision: ByTrial, log_odds: ByTrial) -> ByItem:
        share = jnp.maximum((1 + similarity) / 2, 1e-12)
        against = log_odds + precision * jnp.log(self.chance.value)
        return jnp.exp(precision * fast_log(share)) * jax.nn.sigmoid(-against)


class AbstractOdds(eqx.Module):
    @abc.abstractmethod
    def __call__(self, time: ByTrial, display: Display) -> ByTrial:
        """The prior odds against a match."""


class ConstantOdds(AbstractOdds):
    odds: Parameter

    def __call__(self, time: ByTrial, display: Display) -> ByTrial:
        return self.odds.value


class SetSizeOdds(AbstractOdds):
    def __call__(self, time: ByTrial, display: Display) -> ByTrial:
        return jnp.maximum(display.size - 1, 1)


class RelaxingOdds(AbstractOdds):
    start: Parameter
    tau: Parameter
    final: AbstractOdds

    def __call__(self, time: ByTrial, display: Display) -> ByTrial:
        final = self.final(time, display)
        return final + (self.start.value - final) * jnp.exp(-time / self.tau.value)


def variance(values: ByItem, shown: Bool[Array, "item trial"]) -> ByTrial:
    """The sample variance, and 0 for one item."""
    # Written out item by item, the sums fuse with the work around them.
    count = sum(shown.astype(values.dtype))
    mean = sum(jnp.where(shown, values, 0)) / jnp.maximum(count, 1)
    return sum(jnp.where(shown, values - mean, 0) ** 2) / jnp.maximum(count - 1, 1)


def standard_deviation(values: ByItem, shown: Bool[Array, "item trial"]) -> ByTrial:
    squared = variance(values, shown)
    return jnp.where(squared > 1e-24, jnp.sqrt(jnp.maximum(squared, 1e-24)), 0)


class Beliefs(eqx.Module):
    """`measure` is any function of the items' values and of which are shown."""

    match: AbstractMatch
    odds: AbstractOdds
    match_value: Parameter
    nonmatch_value: Parameter
    measure: Callable[[ByItem, Array], ByTrial] = eqx.field(static=True, default=variance)

    def values(self, display: Display, precision: ByTrial, time: ByTrial) -> ByItem:
        log_odds = jnp.log(self.odds(time, display))
        probability = self.match.probability(display.similarity, precision, log_odds)
        low, high = self.nonmatch_value.value, self.match_value.value
        return low + probability * (high - low)

    def spread(self, display: Display, precision: ByTrial, time: ByTrial) -> ByTrial:
        return self.measure(self.values(display, precision, time), display.shown)


class BeliefSettings(TypedDict, total=False):
    match: Any
    spread: Any
    odds: Any
    dimensions: float | str


def search_beliefs(settings: BeliefSettings, times: Sequence[float], unit: float) -> Beliefs:
    dimensions, timed = settings.get("dimensions", 3), len(times) > 1
    if dimensions != "free" and (isinstance(dimensions, str) or not 2 <= dimensions <= 4096):
        raise InputError(f"The dimensions are 'free' or lie from 2 to 4096, not {dimensions}.")
    matches: dict[str, Callable[[], AbstractMatch]] = {
        "cosine": lambda: (
            CosineMatch(None, above("dimensions", 2.0, 4.0, 20.0))
            if isinstance(dimensions, str)
            else CosineMatch(dimensions)
        ),
        "features": lambda: FeatureMatch(Parameter("chance", 0.5, dist.Beta(2.0, 2.0))),
    }
    constant = ConstantOdds(positive("prior_odds", 3.0, free=False))
    relaxing = positive("initial_odds", 3.0), positive("odds_tau", unit, free=timed)
    odds: dict[str, Callable[[], AbstractOdds]] = {
        "constant": lambda: constant,
        "set-size": SetSizeOdds,
        "relaxing": lambda: RelaxingOdds(*relaxing, constant),
        "relaxing-to-set-size": lambda: RelaxingOdds(*relaxing, SetSizeOdds()),
    }
    spreads = {"variance": lambda: variance, "sd": lambda: standard_deviation}
    return Beliefs(
        pick("match rule", settings.get("match", "cosine"), matches),
        pick("prior odds", settings.get("odds", "constant"), odds),
        real("match_value", 1.0, 1.0, free=False),
        real("nonmatch_value", 0.0, 1.0, free=False),
        pick("spread", settings.get("spread", "variance"), spreads),
    )
