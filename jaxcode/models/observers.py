"""Named models with an exact observer."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from jaxcode.data.space import Space
from jaxcode.dynamics.laws import observer_law
from jaxcode.dynamics.solve import Dynamics
from jaxcode.errors import InputError, listing
from jaxcode.models.comparison import DecisionSettings, decision
from jaxcode.models.model import Model, named
from jaxcode.observers.decoders import named_decoder
from jaxcode.observers.encoders import EfficientEncoder, Encoding, LinearEncoder, named_encoding
from jaxcode.observers.exact import Observer
from jaxcode.observers.learning import AbstractRule, named_learning
from jaxcode.observers.spaces import space_of
from jaxcode.parameters import lapse_rate, positive, real
from jaxcode.tasks.estimates import Binning, Readout
from jaxcode.tasks.estimation import Estimation
from jaxcode.tasks.exact_comparison import ExactComparison

OWN_PARTS = {
    "weber": {"encoder": "log"},
    "flat": {"prior": "uniform", "encoder": "linear"},
    "free": {"prior": "free", "encoder": "free"},
}
MOST_EVEN = 128
DEFAULT_PRIORS = {"linear": "normal", "log": "power", "circular": "cardinal"}


class ObserverSettings(TypedDict, total=False):
    """A part is a built-in one's name, or a part of your own."""

    prior: Any
    encoder: Any
    decoder: Any
    precision: Any
    smoothness: float
    grid: int
    even: bool
    loss_scale: str
    stimulus_noise: bool
    learning: str | AbstractRule | Mapping[str, AbstractRule] | None
    times: Sequence[float]


class EstimationSettings(ObserverSettings, total=False):
    lapse: bool
    response_gain: bool
    response_shift: bool
    resolution: float | None
    origin: float
    ends: Sequence[float] | None
    binning: Binning
    wild_share: float


class ComparisonSettings(ObserverSettings, DecisionSettings, total=False):
    options: Sequence[str]


def _with_parts(name: str, settings: Any) -> Any:
    return OWN_PARTS.get(name, {}) | settings


def parts_of(model: Model) -> dict[str, Any]:
    """Of a named observer, with the defaults spelt out."""
    usual = _usual_parts(Space(*model.settings["space"]))
    return {key: _with_parts(model.name, model.settings).get(key, x) for key, x in usual.items()}


def _usual_parts(space: Space) -> dict[str, str]:
    prior = DEFAULT_PRIORS[space.scale]
    return {"prior": prior, "encoder": "efficient", "decoder": "mean", "precision": "constant"}


def _encoding(space: Space, settings: ObserverSettings, fit_p: bool) -> Encoding:
    place, parts = space_of(space), {**_usual_parts(space), **settings}
    encoding = named_encoding(
        place,
        parts["prior"],
        parts["encoder"],
        settings.get("smoothness", 2.0),
        settings.get("grid", 64),
        fit_p,
    )
    if settings.get("stimulus_noise"):
        noise = positive("stimulus_noise", place.length / 25)
        encoding = dataclasses.replace(encoding, stimulus_noise=noise)
    flat = isinstance(encoding.encoder, LinearEncoder)
    if space.scale == "circular" or flat or settings.get("even"):
        return encoding
    peaked = parts["prior"] == "offset-power" or parts["decoder"] == "mode"
    most_even = 0 if peaked and space.scale == "linear" else MOST_EVEN
    return dataclasses.replace(encoding, most_even=most_even)


def observer(space: Space, settings: ObserverSettings, fit_p: bool) -> Observer:
    space, times = Space(*space), tuple(settings.get("times", (1.0,)))
    encoding, typical = _encoding(space, settings, fit_p), 10 if space.scale == "circular" else 100
    parts: Any = {**_usual_parts(space), **settings}
    scales = [space.scale, "linear"] if space.scale == "log" else [space.scale]
    if (loss_scale := settings.get("loss_scale", space.scale)) not in scales:
        raise InputError(f"The loss's scale is one of {listing(scales)} here, not '{loss_scale}'.")
    rules = settings.get("learning")
    learning = named_learning(rules, encoding.space) if rules else None
    if learning and learning.encoder and not isinstance(encoding.encoder, EfficientEncoder):
        raise InputError("Only the efficient encoder can learn. Give --encoder efficient.")
    return Observer(
        encoding,
        named_decoder(parts["decoder"]),
        Dynamics(observer_law(parts["precision"], typical, times)),
        times,
        linear_loss=loss_scale != space.scale,
        learning=learning,
    )


def _estimation(space: Space, settings: EstimationSettings) -> Estimation:
    low, high, scale = Space(*space)
    if settings.get("response_gain") and scale == "circular":
        raise InputError("Responses on a circle can have a shift, but no gain.")
    gain = positive("response_gain", 1.0, 0.3, split_by_default=False)
    shift = real(
        "response_shift", 0.0, math.sqrt(low * high) / 5 if scale == "log" else (high - low) / 10
    )
    return Estimation(
        observer(space, settings, fit_p=True),
        positive("motor_noise", space_of(space).length / 40, split_by_default=False),
        lapse_rate().replace(split_by_default=False) if settings.get("lapse", True) else None,
        _readout(space, settings),
        gain if settings.get("response_gain") else None,
        shift.replace(split_by_default=False) if settings.get("response_shift") else None,
    )


def _readout(space: Space, settings: EstimationSettings) -> Readout:
    circular, (low, high) = Space(*space).scale == "circular", settings.get("ends") or Readout.ends
    allowed = ("quadrature", "variance") if circular else ("exact", "variance", "quadrature")
    if (binning := settings.get("binning", allowed[0])) not in allowed:
        raise InputError(f"The binning is one of {listing(allowed)} here, not '{binning}'.")
    return Readout(
        float(settings.get("resolution") or 0),
        settings.get("origin", Readout.origin),
        (low, high),
        binning,
        settings.get("wild_share", Readout.wild_share),
    )


@named("estimation")
def bayesian(space: Space, **settings: Unpack[EstimationSettings]) -> Estimation:
    """A fitted prior of the space's usual family, its efficient encoder, and the posterior mean.

    Args:
        space: The lowest and highest stimulus, and 'linear', 'log' or 'circular'.
        settings: `prior`, `encoder`, `decoder` and `precision`, each a built-in part's name or a
            part of your own; `learning`, `loss_scale`, `stimulus_noise`, `response_gain`,
            `response_shift`, `lapse`, `smoothness` and `grid`.

    Returns:
        A `Model` of estimates.

    Example:
        >>> model = jc.models.bayesian((1, 100, "log"), precision="linear")
    """
    return _estimation(space, settings)


@named("estimation")
def weber(space: Space, **settings: Unpack[EstimationSettings]) -> Estimation:
    """A logarithmic encoder, whatever the prior.

    Args:
        space, settings: As for `bayesian`.

    Returns:
        A `Model` of estimates.

    Example:
        >>> model = jc.models.weber((1, 100, "log"))
    """
    return _estimation(space, _with_parts("weber", settings))


@named("estimation")
def flat(space: Space, **settings: Unpack[EstimationSettings]) -> Estimation:
    """A uniform prior and a linear encoder: the baseline with no bias away from the ends.

    Args:
        space, settings: As for `bayesian`.

    Returns:
        A `Model` of estimates.

    Example:
        >>> model = jc.models.flat((0, 180, "circular"))
    """
    return _estimation(space, _with_parts("flat", settings))


@named("estimation")
def free(space: Space, **settings: Unpack[EstimationSettings]) -> Estimation:
    """A prior and an encoder that are both free smooth curves.

    Args:
        space, settings: As for `bayesian`.

    Returns:
        A `Model` of estimates.

    Example:
        >>> model = jc.models.free((0, 180, "circular"), smoothness=4)
    """
    return _estimation(space, _with_parts("free", settings))


@named("comparison", alias="bayesian")
def bayesian_comparison(space: Space, **settings: Unpack[ComparisonSettings]) -> ExactComparison:
    """The exact observer. Choices between equally precise options show only the encoder.

    Args:
        space: The lowest and highest stimulus, and 'linear', 'log' or 'circular'.
        settings: The observer's, as for `bayesian`, and the decision's, as for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.bayesian_comparison((1, 100, "log"), lapse=True)
    """
    # One item against one is decided on the space's own scale.
    choice = decision((0, space_of(space).length), settings)
    return ExactComparison(
        observer(space, settings, fit_p=False),
        choice,
        settings.get("options", ("first", "second")),
    )
