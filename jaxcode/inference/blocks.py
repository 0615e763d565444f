"""Trials packed into blocks of one size, each from one cell, so that memory follows the trials."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.data.trials import Trials
from jaxcode.devices import batch_factor
from jaxcode.tasks.task import AbstractTask


@dataclasses.dataclass(frozen=True)
class Blocks:
    """`place` is each trial's position among the flattened blocks, and `rows` the reverse.

    Spare places repeat a real trial and get no weight, so they cannot produce a NaN.
    """

    features: Any
    response: Float[np.ndarray, "block trial"]
    cell: Int[np.ndarray, " block"]
    place: Int[np.ndarray, " trial"]
    rows: Int[np.ndarray, "block trial"]

    @property
    def size(self) -> int:
        return self.response.shape[1]

    def weights(self, included: Any = slice(None)) -> Float[np.ndarray, "block trial"]:
        """How many of the included trials each place stands for."""
        counts = np.bincount(self.place[included], minlength=self.response.size)
        return counts.reshape(self.response.shape).astype(float)

    def unpack(self, packed: Any) -> np.ndarray:
        """Values by block and place, back in the trials' order."""
        packed = np.asarray(packed)
        return packed[np.divmod(self.place, self.size)]


def pack(
    task: AbstractTask, trials: Trials, cell_of_trial: Int[np.ndarray, " trial"], merge: bool = True
) -> Blocks:
    """With `merge`, identical trials of a cell share a place and are computed once."""
    task.check(trials)
    inputs = task.inputs_of(trials)
    shared = [np.reshape(inputs[name], (-1, len(trials))) for name in task.shared_inputs]
    alike = pd.DataFrame(np.vstack([cell_of_trial, *shared]).T)
    part_of_trial = alike.groupby(list(alike)).ngroup().to_numpy() if shared else cell_of_trial
    kind = trials.kind if merge else np.arange(len(trials))
    keys = part_of_trial.astype(np.int64) * len(trials) + kind
    _, examples, inverse = np.unique(keys, return_index=True, return_inverse=True)
    part = part_of_trial[examples]
    counts = np.bincount(part)
    size = _block_size(counts, task)
    blocks = -(-counts // size)
    first_example, first_block = np.cumsum(counts) - counts, np.cumsum(blocks) - blocks
    place = first_block[part] * size + np.arange(len(part)) - first_example[part]
    part_of_block = np.repeat(np.arange(len(counts)), blocks)
    spare = whole_steps(len(part_of_block), size, task) - len(part_of_block)
    part_of_block = np.pad(part_of_block, (0, spare), mode="edge")
    rows = np.repeat(examples[first_example[part_of_block]], size)
    rows[place] = examples
    rows = rows.reshape(-1, size)
    features = jax.device_get(_prepare(task, by_block(inputs, rows)))
    return Blocks(features, trials.response[rows], cell_of_trial[rows[:, 0]], place[inverse], rows)


def by_block(inputs: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.moveaxis(x[..., rows], -2, 0) for name, x in inputs.items()}


@jax.jit
def _prepare(task: AbstractTask, inputs: dict[str, jax.Array]) -> Any:
    return jax.lax.map(task.prepare, inputs)


def _block_size(counts: Int[np.ndarray, " cell"], task: AbstractTask) -> int:
    fewest = -(-counts.max() // task.batching.largest_block)
    pieces = np.concatenate([fewest + np.arange(8), fewest * 2 ** np.arange(3, 8)])
    sizes = np.unique(-(-counts.max() // (8 * pieces)) * 8)
    cost = [(-(-counts // size)).sum() * (size + task.batching.overhead) for size in sizes]
    return int(sizes[np.argmin(cost)])


def _width(count: int, size: int, task: AbstractTask) -> int:
    _, at_once, overhead = task.batching
    steps = math.ceil(count / max(1, at_once * batch_factor() // (size + overhead)))
    return math.ceil(count / steps)


def whole_steps(count: int, size: int, task: AbstractTask) -> int:
    """A count of blocks, rounded up so that `map_blocks` has no remainder to compile."""
    width = _width(count, size, task)
    return width * math.ceil(count / width)


def map_blocks(function: Callable, blocks: Any, size: int, task: AbstractTask) -> Any:
    """`vmap` over blocks, in steps small enough to bound the memory."""
    count = len(jax.tree.leaves(blocks)[0])
    width = _width(count, size, task)
    if width == count:
        return jax.vmap(function)(blocks)
    return jax.lax.map(function, blocks, batch_size=width if width > 1 else None)
