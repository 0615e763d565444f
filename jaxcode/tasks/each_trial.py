"""Trials that each have an observer of their own, as under a learned prior."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxcode.data.trials import Trials
from jaxcode.execution.batches import blocks_at_once
from jaxcode.observers.learning import RUN, Seen
from jaxcode.tasks.task import Histories, Responses

ByTrial = Float[Array, " trial"]


def histories_of(trials: Trials) -> Histories:
    sequences, rows = trials.history.sequences, trials.place
    used, sequence = np.unique(sequences.sequence[rows], return_inverse=True)
    stimuli = sequences.padded[used, :, : sequences.step[rows].max() + 1]
    padding = ((0, 0), (0, 0), (0, -stimuli.shape[2] % RUN))
    stimuli = np.pad(stimuli, padding, constant_values=np.nan)
    shown = ~np.isnan(stimuli)
    arrays = {
        "seen": np.where(shown, stimuli, np.mean(trials.range)),
        "shares": shown / shown.sum(1, keepdims=True).clip(1),
    }
    return Histories(arrays, sequence, sequences.step[rows])


def seen_in(features: Mapping[str, Array]) -> Seen:
    return Seen(features["seen"], features["shares"], features["step"])


def map_trials(function: Callable[[PyTree], PyTree], trials: PyTree, together: int) -> PyTree:
    """A few at a time. A gradient computes each few again, and so keeps none of their tables."""
    count = len(jax.tree.leaves(trials)[0])
    runs = -(-count // blocks_at_once(1 / together))
    size = -(-count // runs)

    def in_runs(x: Array) -> Array:
        padding = [(0, runs * size - count)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, mode="edge").reshape(runs, size, *x.shape[1:])

    if runs == 1:
        return jax.vmap(function)(trials)
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), jax.tree.map(in_runs, trials))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)


@dataclasses.dataclass(frozen=True)
class EachTrial:
    """`build` makes the distribution of one trial from its row of the `arrays`."""

    build: Callable[[PyTree], Responses]
    arrays: PyTree
    together: int

    def _read(self, read: Callable[[Responses, PyTree], Array], given: PyTree) -> ByTrial:
        def one(pair: tuple[PyTree, PyTree]) -> Array:
            return read(self.build(pair[0]), pair[1])[0]

        return map_trials(one, (self.arrays, given), self.together)

    def log_prob(self, response: ByTrial) -> ByTrial:
        return self._read(lambda responses, y: responses.log_prob(y), response[:, None])

    @property
    def mean(self) -> ByTrial:
        return self._read(lambda responses, _: responses.mean, None)

    def sample(self, key: PRNGKeyArray) -> ByTrial:
        numbers = jnp.arange(len(jax.tree.leaves(self.arrays)[0]))
        return self._read(lambda each, n: each.sample(jax.random.fold_in(key, n)), numbers)
