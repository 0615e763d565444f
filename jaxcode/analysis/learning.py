"""A learned prior as it moves through a sequence."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxcode.analysis.observers import observers_of
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import place
from jaxcode.observers.exact import Observer
from jaxcode.observers.learning import Seen
from jaxcode.results.predicting import Source, bind_typical
from jaxcode.tasks.each_trial import histories_of


def learned_priors(source: Source, trials: Trials | None = None, most: int = 200) -> pd.DataFrame:
    """The priors that the first sequence of some trials is met with, at the typical values.

    Args:
        source: A result, or a model at its own values.
        trials: By default the result's own. To see another sequence, pass its trials.
        most: The most steps.

    Returns:
        The `density` at each `step` and `x`, for each `part` that learns, and the `stimulus` seen.

    Example:
        >>> frame = pd.DataFrame({"stimulus": [3, 9, 4, 7]})
        >>> design = jc.read_trials(frame, task="estimation", responses=False)
        >>> model = jc.models.for_trials("bayesian", design, learning="both")
        >>> priors = jc.analysis.learned_priors(model, design)
    """
    bound, estimates = bind_typical(source, trials)
    observers = observers_of(bound.task_in(bound.coefficients.cells.of_trial[0], estimates))
    if not (observers and observers[0].learning):
        raise InputError("This model learns no prior. Give it --learning.")
    arrays, sequence, steps = histories_of(bound.trials)
    steps = np.arange(min(most, steps[sequence == sequence[0]].max() + 1))
    stimuli, shares = (arrays[name][sequence[0], :, : len(steps)] for name in ("seen", "shares"))
    observer = observers[0].in_context(int(observers[0].contexts(bound.trials)[0]))
    seen = Seen(*place((stimuli, shares, steps)))
    x, parts = jax.device_get(compiled(_priors, 0)(observer, seen))
    grid = pd.MultiIndex.from_product([1 + steps, x], names=["step", "x"]).to_frame(index=False)
    grid["stimulus"] = np.repeat(np.sum(stimuli * shares, axis=0), len(x))
    tables = [grid.assign(part=name, density=density.ravel()) for name, density in parts.items()]
    return pd.concat(tables, ignore_index=True)


def _priors(observer: Observer, seen: Seen) -> tuple[Array, dict[str, Array]]:
    x = observer.space.from_unit(observer.encoding.cells.centres)
    # An encoder's prior has four points in each cell.
    parts = {
        name: jnp.reshape(prior.swapaxes(1, -1), (len(prior), len(x), -1)).mean(2)
        for name, prior in observer.learned(seen)._asdict().items()
        if prior is not None
    }
    return x, {name: prior / observer.space.stretch(x) for name, prior in parts.items()}
