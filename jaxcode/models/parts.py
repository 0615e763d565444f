"""The built-in parts by name, with starts and priors that follow the stimulus space."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np
import numpyro.distributions as dist

from jaxcode.dynamics import beliefs, laws
from jaxcode.errors import InputError, listing
from jaxcode.observers import decoders, encoders, priors
from jaxcode.observers.spaces import AbstractSpace, Circle
from jaxcode.parameters import Parameter, positive, real

Part = TypeVar("Part")
MOST_GRID = 4096


def pick(kind: str, name: Any, choices: Mapping[str, Callable[[], Part]]) -> Part:
    """A built-in part by its name. Anything but a name is the user's own part."""
    if not isinstance(name, str):
        return name
    if name not in choices:
        raise InputError(f"The {kind} is one of {listing(choices)} here, not '{name}'.")
    return choices[name]()


def above(name: str, least: float, typical: float, spread: float, **options: Any) -> Parameter:
    return Parameter(name, typical, dist.TruncatedNormal(typical, spread, low=least), **options)


def prior(name: Any, space: AbstractSpace, smoothness: float) -> priors.AbstractPrior:
    if isinstance(name, Mapping):
        return priors.TablePrior(**name)
    if callable(name) and not isinstance(name, priors.AbstractPrior):
        density: Any = name
        return priors.FunctionPrior(density)
    low, high = space.low, space.high
    middle, span = (low + high) / 2, high - low

    def triangle(peak: float, free: bool) -> priors.AbstractPrior:
        return priors.TriangularPrior(
            Parameter("prior_peak", peak, dist.Uniform(low, high), free=free)
        )

    choices: dict[str, Callable[[], priors.AbstractPrior]] = {
        "uniform": priors.UniformPrior,
        "normal": lambda: priors.NormalPrior(
            real("prior_mean", middle, span / 3), positive("prior_sd", span / 3, 0.75)
        ),
        "free": lambda: priors.FreePrior(priors.SmoothCurve("prior_shape", space, smoothness)),
    }
    if isinstance(space, Circle):
        depth = Parameter("prior_depth", 1.0, dist.Uniform(-2.0, 2.0))
        return pick("prior", name, choices | {"cardinal": lambda: priors.CardinalPrior(depth)})
    choices |= {
        "triangular": lambda: triangle(middle, True),
        "upward": lambda: triangle(high, False),
        "downward": lambda: triangle(low, False),
    }
    if low > 0:
        choices["power"] = lambda: priors.PowerPrior(real("prior_exponent", 1.0, 1.5))
        choices["lognormal"] = lambda: priors.LogNormalPrior(
            positive("prior_median", math.sqrt(low * high), math.log(high / low) / 4),
            positive("prior_log_sd", math.log(high / low) / 4, 0.75),
        )
    return pick("prior", name, choices)


def encoding(
    space: AbstractSpace, prior_name: Any, name: Any, smoothness: float, grid: int, fit_p: bool
) -> encoders.Encoding:
    if not (16 <= grid <= MOST_GRID and smoothness > 0):
        raise InputError(f"A grid has 16 to {MOST_GRID:,} cells, and smoothness is above 0.")
    choices: dict[str, Callable[[], encoders.AbstractEncoder]] = {
        "efficient": lambda: encoders.EfficientEncoder(
            positive("p", 1.0, 0.75, usual=False).replace(value=float(fit_p), free=fit_p)
        ),
        "linear": encoders.LinearEncoder,
        "free": lambda: encoders.FreeEncoder(
            priors.SmoothCurve("encoder_shape", space, smoothness)
        ),
    }
    if space.low > 0 and not isinstance(space, Circle):
        choices["log"] = encoders.LogEncoder
    chosen = prior(prior_name, space, smoothness)
    return encoders.Encoding(space, chosen, pick("encoder", name, choices), grid)


def decoder(name: Any) -> decoders.AbstractDecoder:
    q = above("q", 1.0, 2.0, 2.0, usual=False)
    choices: dict[str, Callable[[], decoders.AbstractDecoder]] = {
        "mean": decoders.MeanDecoder,
        "median": lambda: decoders.LossDecoder(q.replace(value=1.0, free=False)),
        "mode": decoders.ModeDecoder,
        "loss": lambda: decoders.LossDecoder(q),
    }
    return pick("decoder", name, choices)


def observer_law(name: Any, typical: float, times: Sequence[float]) -> laws.AbstractLaw:
    """One exposure determines one parameter, so the others are then fixed."""
    timed, middle = len(times) > 1, float(np.mean(times)) or 1.0
    start = positive("initial_precision", typical / 2, 2.0)
    start = start if timed else start.replace(value=0.0, free=False)
    choices: dict[str, Callable[[], laws.AbstractLaw]] = {
        "constant": lambda: laws.Constant(positive("precision", typical, 2.0)),
        "linear": lambda: laws.Linear(start, positive("alpha", typical / (2 * middle), 2.0)),
        "saturating": lambda: laws.Saturating(
            start,
            positive("final_precision", 2 * typical, 2.0),
            positive("tau", middle, free=timed),
        ),
    }
    return pick("precision", name, choices)


def time_unit(times: Sequence[float]) -> float:
    """The dynamics' defaults are in seconds. Times this long are taken to be milliseconds."""
    return 1000.0 if max(times) > 60 else 1.0


def search_law(name: Any, times: Sequence[float]) -> laws.AbstractLaw:
    unit, timed = time_unit(times), len(times) > 1
    start = positive("initial_precision", 1.0, 1.5).replace(value=0.0, free=False)
    alpha, tau = positive("alpha", 2 / unit, 1.5), positive("tau", unit, free=False)
    choices: dict[str, Callable[[], laws.AbstractLaw]] = {
        "constant": lambda: laws.Constant(positive("precision", 4.0, 1.5)),
        "linear": lambda: laws.Linear(start, alpha),
        "saturating": lambda: laws.Saturating(
            start, positive("final_precision", 8.0, 1.5), tau.replace(free=timed)
        ),
        "modulated": lambda: laws.Modulated(start, alpha, positive("beta", 100.0, 1.5), tau),
        "printed": lambda: laws.Instantaneous(start, alpha, positive("beta", 2.0, 1.5)),
    }
    return pick("precision", name, choices)


class BeliefSettings(TypedDict, total=False):
    match: Any
    spread: Any
    odds: Any
    dimensions: float | str


def search_beliefs(settings: BeliefSettings, times: Sequence[float]) -> beliefs.Beliefs:
    dimensions, timed = settings.get("dimensions", 3), len(times) > 1
    if dimensions != "free" and (isinstance(dimensions, str) or not 2 <= dimensions <= 4096):
        raise InputError(f"The dimensions are 'free' or lie from 2 to 4096, not {dimensions}.")
    matches: dict[str, Callable[[], beliefs.AbstractMatch]] = {
        "cosine": lambda: (
            beliefs.CosineMatch(None, above("dimensions", 2.0, 4.0, 20.0))
            if isinstance(dimensions, str)
            else beliefs.CosineMatch(dimensions)
        ),
        "features": lambda: beliefs.FeatureMatch(Parameter("chance", 0.5, dist.Beta(2.0, 2.0))),
    }
    constant = beliefs.ConstantOdds(positive("prior_odds", 3.0, free=False))
    relaxing = positive("initial_odds", 3.0), positive("odds_tau", time_unit(times), free=timed)
    odds: dict[str, Callable[[], beliefs.AbstractOdds]] = {
        "constant": lambda: constant,
        "set-size": beliefs.SetSizeOdds,
        "relaxing": lambda: beliefs.RelaxingOdds(*relaxing, constant),
        "relaxing-to-set-size": lambda: beliefs.RelaxingOdds(*relaxing, beliefs.SetSizeOdds()),
    }
    spreads = {"variance": lambda: beliefs.variance, "sd": lambda: beliefs.standard_deviation}
    return beliefs.Beliefs(
        pick("match rule", settings.get("match", "cosine"), matches),
        pick("prior odds", settings.get("odds", "constant"), odds),
        real("match_value", 1.0, 1.0, free=False),
        real("nonmatch_value", 0.0, 1.0, free=False),
        pick("spread", settings.get("spread", "variance"), spreads),
    )
