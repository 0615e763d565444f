"""The six small-noise models of comparison."""

from typing import TypedDict, Unpack

from jaxcode.data.timing import Timing
from jaxcode.diffusion.part import named_diffusion
from jaxcode.dynamics.laws import AbstractLaw
from jaxcode.models.model import Order, named
from jaxcode.observers.small_noise import (
    MOST_NODES,
    AbstractNoise,
    PolynomialNoise,
    PolynomialTransform,
    PowerNoise,
    Range,
)
from jaxcode.parameters import lapse_rate, positive, real
from jaxcode.tasks.comparison import Comparison, Decision

NOISE_ORDER = Order(range(2, MOST_NODES + 1), default=3)
TRANSFORM_ORDER = Order(range(2, MOST_NODES + 1), default=4)


class DecisionSettings(TypedDict, total=False):
    """All are off by default. With a `timing`, a `bound` or a `clock`, times are fitted too."""

    sums: bool
    bias: bool
    decision_noise: bool
    lapse: bool
    timing: Timing | None
    bound: str
    clock: str | AbstractLaw


class Settings(DecisionSettings, total=False):
    capacity: int
    """The most nodes held. Models of one capacity share their compiled code."""


def decision(range: Range, settings: DecisionSettings) -> Decision:
    scale = (range[1] - range[0]) / 10
    diffusion, timing = None, settings.get("timing")
    if timing or "bound" in settings or "clock" in settings:
        diffusion = named_diffusion(
            Timing._make(timing or Timing()),
            settings.get("bound", "constant"),
            settings.get("clock", "linear"),
            settings.get("lapse", True),
        )
    return Decision(
        bias=real("bias", 0.0, scale) if settings.get("bias") else None,
        noise=positive("decision_noise", scale / 2) if settings.get("decision_noise") else None,
        lapse=lapse_rate() if settings.get("lapse") and not diffusion else None,
        sums=settings.get("sums", False),
        diffusion=diffusion,
    )


def _comparison(
    range: Range,
    settings: Settings,
    noise: int | AbstractNoise = 1,
    transform_nodes: int | None = None,
    efficient: bool = False,
    normalise: bool = True,
) -> Comparison:
    noise_nodes = noise if isinstance(noise, int) else 1
    capacity = min(max(settings.get("capacity", 2), noise_nodes, transform_nodes or 0), MOST_NODES)
    return Comparison(
        transform=PolynomialTransform(range, transform_nodes, capacity, normalise),
        noise=PolynomialNoise(range, noise, capacity) if isinstance(noise, int) else noise,
        p=positive("p", 1.0, 0.75, used=efficient, split_by_default=False),
        decision=decision(range, settings),
    )


@named("comparison")
def constant(range: Range, **settings: Unpack[Settings]) -> Comparison:
    """Unbiased estimates with the same noise everywhere.

    Args:
        range: The lowest and the highest stimulus.
        settings: `sums`, `bias`, `decision_noise` and `lapse`, all off by default. For response
            times, `bound` and `clock`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.constant((10, 100), bias=True)
    """
    return _comparison(range, settings)


@named("comparison", noise_nodes=NOISE_ORDER)
def noise(range: Range, noise_nodes: int | None = None, **settings: Unpack[Settings]) -> Comparison:
    """Unbiased estimates with polynomial noise.

    Args:
        range: The lowest and the highest stimulus.
        noise_nodes: From 2 to 8. By default BIC chooses.
        settings: As for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.noise((10, 100), 3)
    """
    return _comparison(range, settings, noise_nodes or 0)


@named("comparison", transform_nodes=TRANSFORM_ORDER)
def transform(
    range: Range,
    transform_nodes: int | None = None,
    normalise: bool = True,
    **settings: Unpack[Settings],
) -> Comparison:
    """A polynomial transform with constant noise.

    Args:
        range: The lowest and the highest stimulus.
        transform_nodes: From 2 to 8. By default BIC chooses.
        normalise: Fix the scale, which choices cannot determine.
        settings: As for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.transform((10, 100), 4)
    """
    return _comparison(range, settings, 1, transform_nodes, normalise=normalise)


@named("comparison", noise_nodes=NOISE_ORDER, transform_nodes=TRANSFORM_ORDER)
def general(
    range: Range,
    noise_nodes: int | None = None,
    transform_nodes: int | None = None,
    **settings: Unpack[Settings],
) -> Comparison:
    """A polynomial transform with polynomial noise.

    Args:
        range: The lowest and the highest stimulus.
        noise_nodes, transform_nodes: From 2 to 8. By default BIC chooses.
        settings: As for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.general((10, 100), 3, 4)
    """
    return _comparison(range, settings, noise_nodes or 0, transform_nodes)


@named("comparison", noise_nodes=NOISE_ORDER)
def efficient(
    range: Range, noise_nodes: int | None = None, **settings: Unpack[Settings]
) -> Comparison:
    """Polynomial noise, with the bias that efficient coding and Bayesian decoding give it.

    Args:
        range: The lowest and the highest stimulus.
        noise_nodes: From 2 to 8. By default BIC chooses.
        settings: As for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.efficient((10, 100), 3).fix(p=0.7)
    """
    return _comparison(range, settings, noise_nodes or 0, efficient=True)


@named("comparison")
def efficient_power(range: Range, **settings: Unpack[DecisionSettings]) -> Comparison:
    """The same bias, with a variance that grows as a power of the distance from one point.

    Args:
        range: The lowest and the highest stimulus.
        settings: As for `constant`.

    Returns:
        A `Model` of comparisons.

    Example:
        >>> model = jc.models.efficient_power((10, 100))
    """
    return _comparison(range, {**settings}, PowerNoise(range), efficient=True)
