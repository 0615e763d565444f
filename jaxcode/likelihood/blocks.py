"""Trials packed into blocks of one size, each from one group, so that memory follows the trials."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import Coefficients
from jaxcode.execution.batches import batch_on_gpu, blocks_at_once, even_width, map_steps
from jaxcode.execution.compiling import compiled
from jaxcode.likelihood.grouping import Grouping, block_size, round_up, rounded_size
from jaxcode.likelihood.linked import Inputs
from jaxcode.tasks.task import AbstractTask, Batching

Included = Bool[np.ndarray, " trial"] | slice


@dataclasses.dataclass(frozen=True)
class Blocks:
    """`place` is each trial's position among the flattened blocks, and `rows` the reverse.

    A row of counts has two outcomes, side by side, and any other trial has one. Spare places
    repeat a real trial and get no weight, so they cannot produce a NaN.
    """

    inputs: Inputs
    response: Float[np.ndarray, "block place *part"]
    cell: Int[np.ndarray, " block"]
    rows: Int[np.ndarray, "block place"]
    place: Int[np.ndarray, "outcome trial"]
    count: Float[np.ndarray, "outcome trial"]

    @property
    def size(self) -> int:
        return self.rows.shape[1]

    @property
    def spare(self) -> Bool[np.ndarray, " block"]:
        """Those at the end that hold no trial."""
        return np.arange(len(self.rows)) > self.place.max() // self.size

    def weights(self, included: Included = slice(None)) -> Float[np.ndarray, "block place"]:
        """How many of the included trials each place stands for."""
        place, count = self.place[:, included].ravel(), self.count[:, included].ravel()
        return np.bincount(place, count, self.rows.size).reshape(self.rows.shape)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """Values by block and place, back in the trials' order."""
        return np.asarray(packed)[np.divmod(self.place[0], self.size)]

    def total(self, packed: np.ndarray) -> np.ndarray:
        """The same for values that add up over a trial's outcomes, as log-likelihoods do."""
        return total(np.asarray(packed)[np.divmod(self.place, self.size)], self.count)

    def with_response(self, trials: Trials) -> "Blocks":
        """For other responses to the same trials, which were packed without merging."""
        response, count = trials.outcomes
        packed = self.response if trials.counted else response[0][self.rows]
        return dataclasses.replace(self, response=packed, count=count)


def total(values: Float[np.ndarray, "outcome trial ..."], count: np.ndarray) -> np.ndarray:
    count = count.reshape(count.shape + (1,) * (values.ndim - 2))
    return np.sum(count * np.where(count > 0, values, 0), axis=0)


def pack(
    grouping: Grouping,
    trials: Trials,
    coefficients: Coefficients,
    merge: bool,
    shape: tuple[int, int] | None,
) -> Blocks:
    """With `merge`, identical trials of a group share a place and are computed once.

    A `shape` gives the least number of blocks, and their size.
    """
    response, count = trials.outcomes
    histories = grouping.histories
    alike = merge and not (grouping.trial_by_trial or histories)
    kind = trials.kind if alike else np.arange(len(trials))
    # Trials that share a group and a rank differ in nothing but their kind.
    stage = np.unique(grouping.group * len(trials) + grouping.rank, return_inverse=True)[1]
    _, examples, inverse = np.unique(
        stage * len(trials) + kind, return_index=True, return_inverse=True
    )
    examples = np.repeat(examples, len(count))
    group = grouping.group[examples]
    counts = np.bincount(group)
    # A subject's blocks are small, and so coarsely rounded already. Simulations do not merge, and
    # the responses that a seed gives depend on their blocks.
    batching, rounded = grouping.batching, merge and len(coefficients.sizes) == 1 and not histories
    size = rounded_size(counts, batching) if rounded else block_size(counts, batching)[0]
    least, size = shape or (0, size)
    blocks = -(-counts // size)
    first_example, first_block = np.cumsum(counts) - counts, np.cumsum(blocks) - blocks
    place = first_block[group] * size + np.arange(len(group)) - first_example[group]
    group_of_block = np.repeat(np.arange(len(counts)), blocks)
    needed = len(group_of_block)
    wanted = whole_steps(max(least, round_up(needed, 3) if rounded else needed), size, batching)
    group_of_block = np.pad(group_of_block, (0, wanted - needed), mode="edge")
    rows = np.repeat(examples[(first_example + counts - 1)[group_of_block]], size)
    rows[place] = examples
    rows = rows.reshape(-1, size)

    raw = by_block({**grouping.task.inputs_of(trials), **grouping.task.shortcuts(trials)}, rows)
    features = compiled(_prepare, rows.size / 100, (2,))(
        grouping.task, raw, grouping.trial_by_trial
    )
    pairs = zip(coefficients.effects, grouping.by_trial, strict=True)
    designs = [effect.matrix[rows if by_trial else rows[:, 0]] for effect, by_trial in pairs]
    history = None
    if histories:
        sequence = histories.sequence[rows[:, 0]]
        history = {name: x[sequence] for name, x in histories.arrays.items()}, histories.step[rows]
    return Blocks(
        Inputs(jax.device_get(features), designs, history),
        response[np.arange(size) % len(count), rows],
        coefficients.cells.of_trial[rows[:, 0]],
        rows,
        place.reshape(-1, len(count))[inverse].T,
        count,
    )


def by_block(inputs: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.moveaxis(x[..., rows], -2, 0) for name, x in inputs.items()}


def prepare(task: AbstractTask, inputs: Mapping[str, jax.Array], trial_by_trial: bool) -> PyTree:
    if not trial_by_trial:
        return task.prepare(inputs)
    return jax.vmap(task.prepare, -2)({name: x[..., None] for name, x in inputs.items()})


def _prepare(task: AbstractTask, inputs: dict[str, jax.Array], trial_by_trial: bool) -> PyTree:
    share = task.batching.share(jax.tree.leaves(inputs)[0].shape[-1])
    return map_steps(lambda x: prepare(task, x, trial_by_trial), inputs, batch_on_gpu(share))


def whole_steps(count: int, size: int, batching: Batching) -> int:
    """A count of blocks that a CPU core takes in even steps. It is the same on every device."""
    width = even_width(count, max(1, int(1 / batching.share(size))))
    return width * math.ceil(count / width)


def skips_spare_blocks(size: int, batching: Batching) -> bool:
    """Blocks that are computed side by side cannot be skipped."""
    return blocks_at_once(batching.share(size)) == 1


def map_blocks(function: Callable, blocks: PyTree, size: int, batching: Batching) -> PyTree:
    """`vmap` over blocks, in steps small enough to bound the memory."""
    return map_steps(function, blocks, blocks_at_once(batching.share(size)))
