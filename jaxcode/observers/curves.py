"""What an exact observer does across its space, in the stimulus's own unit.

On a log scale, means are geometric, and spreads are those of log x, multiplied by x.
"""

import math
import statistics
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxcode.observers.cells import midpoints
from jaxcode.observers.encoders import Encoding
from jaxcode.observers.exact import Decoded, Observer
from jaxcode.observers.learning import Learned
from jaxcode.observers.spaces import Values

POINTS = 100
THRESHOLD = math.sqrt(2) * statistics.NormalDist().inv_cdf(0.75)
"""In sds of an estimate: how far apart two stimuli are told apart three times in four."""
Curves = dict[str, tuple[Values, Values]]


def bias_and_variability(decoded: Decoded, x: Values) -> tuple[Values, Values]:
    space, t = decoded.space, decoded.space.to_unit(x)
    mean, variance = space.moments(decoded.weights(x), decoded.estimates)
    return space.from_unit(t + space.difference(mean, t)) - x, jnp.sqrt(variance) * space.stretch(x)


def slope(encoding: Encoding, t: Values) -> Values:
    """dF/dt."""
    return jnp.exp(encoding.log_slope(t) - encoding.code().log_total)


def prior_density(encoding: Encoding, x: Values) -> Values:
    space, cells = encoding.space, encoding.cells
    log_mean = jax.nn.logsumexp(encoding.log_prior(cells.centres), b=cells.weights / cells.size)
    return jnp.exp(encoding.log_prior(space.to_unit(x)) - log_mean) / space.stretch(x)


def _two_sided_slope(function: Callable[[Values], Values], t: Values) -> Values:
    """At a kink, such as a cardinal prior's peak, the mean of the slopes on its two sides."""
    sides = t + 64 * jnp.finfo(t.dtype).eps * jnp.array([[-1], [1]])
    return jax.jvp(function, (sides.ravel(),), (jnp.ones(sides.size),))[1].reshape(2, -1).mean(0)


def profile(
    observer: Observer, precision: ArrayLike, x: Values, success: float
) -> dict[str, Values]:
    """Repulsion is the bias that the same encoder has under a flat prior."""
    encoding, space, decoded = observer.encoding, observer.space, observer.decode(precision)
    t, stretch, ones = space.to_unit(x), space.stretch(x), jnp.ones_like(x)
    bias, variability = bias_and_variability(decoded, x)
    centres = space.from_unit(encoding.cells.centres)
    flat = Learned(space.stretch(centres) if observer.linear_loss else jnp.ones_like(centres))
    repulsion, _ = bias_and_variability(observer.decode(precision, flat), x)
    gain = 1 + jax.jvp(lambda x: bias_and_variability(decoded, x)[0], (x,), (ones,))[1]
    information = space.information(jnp.asarray(precision)) * slope(encoding, t) ** 2
    toward = _two_sided_slope(encoding.log_prior, t) / information
    away = -2 * _two_sided_slope(encoding.log_slope, t) / information
    if observer.linear_loss:
        # The same formula, with the prior and the information taken per unit of the stimulus.
        # A geometric mean lies a further half of the variance lower.
        toward = toward - 1.5 * space.length / information
        away = away + 2 * space.length / information
    return {
        "prior": prior_density(encoding, x),
        "fisher_information": information / stretch**2,
        "bias": bias,
        "attraction": bias - repulsion,
        "repulsion": repulsion,
        "variability": variability,
        "threshold": jnp.sqrt(2) * jax.scipy.special.ndtri(success) * variability / gain,
        "small_noise_bias": (toward + observer.decoder.repulsion * away) * stretch,
        "small_noise_variability": stretch / jnp.sqrt(information),
    }


def observer_curves(observer: Observer) -> Curves:
    space, t = observer.space, midpoints(POINTS)
    x, timed = space.from_unit(t), len(observer.times) > 1
    span = jnp.linspace(0, max(observer.times), POINTS)
    precisions, _ = observer.precision(jnp.append(span, jnp.array(observer.times)))
    curves = {"precision|": (span, precisions[:POINTS])} if timed else {}
    curves |= observer.learning.curves() if observer.learning else {}
    for where, own in observer.in_each_context():
        curves[f"prior|{where}"] = x, prior_density(own.encoding, x)
        curves[f"encoder slope|{where}"] = x, (steep := slope(own.encoding, t) / space.stretch(x))
        both = jax.lax.map(
            lambda k, own=own: bias_and_variability(own.decode(k), x), precisions[POINTS:]
        )
        information = space.information(precisions[POINTS:])
        for time, fisher, bias, variability in zip(observer.times, information, *both, strict=True):
            when = f"{where}|time {time:g}" if timed else where
            curves[f"bias|{when}"], curves[f"variability|{when}"] = (x, bias), (x, variability)
            gain = jnp.abs(1 + jnp.asarray(jnp.gradient(bias)) / (space.stretch(x) / POINTS))
            curves[f"fisher information|{when}"] = x, fisher * steep**2
            curves[f"threshold|{when}"] = x, THRESHOLD * variability / (gain + 1e-12)
    return curves
