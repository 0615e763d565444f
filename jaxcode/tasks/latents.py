"""What an exact observer makes of each trial's stimuli."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcode.observers.curves import bias_and_variability
from jaxcode.observers.exact import LASTING, Learned, Observer
from jaxcode.tasks.each_trial import map_trials, seen_in


def observer_latents(
    observer: Observer,
    inputs: Mapping[str, Array],
    stimuli: Float[Array, "*item trial"],
    time: Float[Array, " trial"],
) -> dict[str, Float[Array, "*item trial"]]:
    observer, space = observer.in_context(inputs["context"][0]), observer.space
    precision = observer.precision(time)[0]
    learned = observer.learned(seen_in(inputs)) if observer.learning else LASTING

    def one(trial: tuple[Array, Learned, Array]) -> dict[str, Array]:
        # Without nodes a block's trials share their precision, and so one table.
        own, x = trial[0] if observer.nodes else precision[0], trial[2]
        decoded = observer.decode(own, trial[1])
        bias, sd = bias_and_variability(decoded, x)
        return {
            "precision": own + 0 * x,
            "fisher_information": space.information(own) * decoded.code.slope(x) ** 2,
            "expected_estimate": x + bias,
            "estimate_sd": sd,
        }

    values = map_trials(one, (precision, learned, jnp.moveaxis(stimuli, -1, 0)), 64)
    return {name: jnp.moveaxis(x, 0, -1) for name, x in values.items()}
