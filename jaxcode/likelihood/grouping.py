"""Which trials are computed together. Every way gives the same likelihood, so the cheapest wins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import Coefficients
from jaxcode.parameters import parameters_of
from jaxcode.tasks.task import AbstractTask, Batching, Histories

RELUCTANCE = 1.5
"""How many times cheaper another way must be than grouping trials that share all their values."""
MOST_WASTE = 1.4
MOST_ALONE = 256
"""The trials with tables of their own that may share one pass through their sequence."""


class Grouping(NamedTuple):
    """A group's trials share a cell, and the design of each effect that is not `by_trial`.

    In its `rank` order a group's values change gradually, so that a block's span is narrow.
    """

    task: AbstractTask
    batching: Batching
    by_trial: Sequence[bool]
    trial_by_trial: bool
    group: Int[np.ndarray, " trial"]
    rank: Int[np.ndarray, " trial"]
    histories: Histories | None
    interpolates: bool = False


def choose_grouping(task: AbstractTask, trials: Trials, coefficients: Coefficients) -> Grouping:
    def cost(grouping: Grouping) -> float:
        reluctance = RELUCTANCE if grouping.interpolates or grouping.trial_by_trial else 1
        return reluctance * block_size(np.bincount(grouping.group), grouping.batching)[1]

    return min(_groupings(task, trials, coefficients), key=cost)


def _groupings(
    task: AbstractTask, trials: Trials, coefficients: Coefficients
) -> Iterator[Grouping]:
    effects = coefficients.effects
    inputs, histories = task.inputs_of(trials), task.histories(trials)
    cell = coefficients.cells.of_trial
    cell = _ranks([cell, histories.sequence]) if histories else cell

    def with_history(batching: Batching) -> Batching:
        return batching.with_history(round_up(histories.step.max(), 1)) if histories else batching

    def grouped(variant: AbstractTask) -> Grouping:
        names = [parameters_of(task)[effect.parameter].name for effect in effects]
        by_trial = [name in variant.trial_parameters for name in names]
        shared, gradual = [cell], []
        for name in task.shared_inputs:
            (shared if name in variant.shared_inputs else gradual).append(inputs[name])
        for effect, varies in zip(effects, by_trial, strict=True):
            (gradual if varies else shared).append(effect.matrix.T)
        batching, ranks = with_history(variant.whole_batching), _ranks([cell, *gradual])
        return Grouping(variant, batching, by_trial, False, _ranks(shared), ranks, histories)

    yield (exact := grouped(task))
    if exact.group.max() == cell.max():
        return
    if variant := task.interpolated(trials, coefficients.options_differ):
        yield grouped(variant)._replace(interpolates=True)
    # Work that depends only on values that a cell shares is then still done once a block.
    first = np.unique(cell, return_index=True)[1][cell]
    by_trial = [bool((effect.matrix != effect.matrix[first]).any()) for effect in effects]
    alone = task.whole_batching.trial_by_trial()
    alone = alone.with_history(MOST_ALONE) if histories else alone
    yield Grouping(task, alone, by_trial, True, cell, cell, histories)


def _ranks(arrays: Sequence[np.ndarray]) -> Int[np.ndarray, " trial"]:
    """The same number for trials that are alike, in the order of their values."""
    if len(arrays) == 1:
        return arrays[0]
    frame = pd.DataFrame(np.vstack([np.reshape(x, (-1, len(arrays[0]))) for x in arrays]).T)
    return frame.groupby(list(frame)).ngroup().to_numpy()


def block_size(counts: Int[np.ndarray, " group"], batching: Batching) -> tuple[int, float]:
    """The multiple of 8 that packs groups of these sizes at the least cost, and that cost."""
    fewest = -(-counts.max() // batching.largest_block)
    blocks = np.concatenate([fewest + np.arange(8), fewest * 2 ** np.arange(3, 8)])
    sizes = np.unique(-(-counts.max() // (8 * blocks)) * 8)
    costs = [_cost(counts, size, batching) for size in sizes]
    return int(sizes[np.argmin(costs)]), min(costs)


def rounded_size(counts: Int[np.ndarray, " group"], batching: Batching) -> int:
    """One of a few sizes, so that a few trials more or fewer need no new compilation."""
    cheapest, cost = block_size(counts, batching)
    largest = min(round_up(8 * -(-counts.max() // 8), 1), batching.largest_block)
    sizes = (size for size in range(largest, 7, -8) if size == round_up(size, 1))
    return next((x for x in sizes if _cost(counts, x, batching) <= MOST_WASTE * cost), cheapest)


def round_up(count: int, digits: int) -> int:
    """To a number with only so many binary digits after its first."""
    step = 2 ** max(0, int(count).bit_length() - 1 - digits)
    return int(-(-count // step) * step)


def _cost(counts: Int[np.ndarray, " group"], size: int, batching: Batching) -> float:
    return batching.cost * (-(-counts // size)).sum() * (size + batching.overhead)
