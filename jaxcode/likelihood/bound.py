"""`BoundModel`: a task joined to trials and predictors, as functions of its coefficients."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PyTree

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import KEY, Coefficients, Coordinates, Estimates
from jaxcode.effects.predictors import Predictors
from jaxcode.execution.compiling import MODERATE, compiled
from jaxcode.execution.threads import across_cores
from jaxcode.likelihood import programs
from jaxcode.likelihood.blocks import Blocks, by_block, pack, total
from jaxcode.likelihood.grouping import Grouping, choose_grouping
from jaxcode.likelihood.linked import LinkedTask, log_likelihood
from jaxcode.likelihood.objective import Objective
from jaxcode.numerics.status import require_solved
from jaxcode.runtime import single_precision
from jaxcode.tasks.task import CURVE_POINTS, AbstractTask, Curves

Points = Float[np.ndarray, "unit position"]
"""Each unit's coordinates, padded to one width."""
ByTrial = Float[np.ndarray, "trial *part"]
SETS_A_SOLVE, DRAWS_A_MILLISECOND, READS_A_GRID, DRAWS_A_CALL = 20, 50_000, 60, 4


class Scores(NamedTuple):
    """The slopes of trials' log-likelihoods. `information` sums their squares."""

    pointwise: Float[np.ndarray, " trial"]
    status: Int[np.ndarray, " trial"]
    by_subject: Float[np.ndarray, "subject position"]
    information: Float[np.ndarray, "unit position position"]


@dataclasses.dataclass(frozen=True, eq=False)
class BoundModel:
    """A `penalised` loss includes the priors. With `merge`, identical trials are computed once."""

    task: AbstractTask
    trials: Trials
    predictors: Predictors = dataclasses.field(default_factory=Predictors)
    per_subject: bool = False
    penalised: bool = False
    merge: bool = True
    tilt: Points | None = None
    """The slope of a plane that is added to each unit's loss."""

    @functools.cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.task, self.trials, self.predictors, self.per_subject)

    @functools.cached_property
    def _grouping(self) -> Grouping:
        return choose_grouping(self.task.ready_for(self.trials), self.trials, self.coefficients)

    @functools.cached_property
    def blocks(self) -> Blocks:
        return pack(self._grouping, self.trials, self.coefficients, self.merge)

    @functools.cached_property
    def linked(self) -> LinkedTask:
        task, batching, _, trial_by_trial, *_ = self._grouping
        return LinkedTask(task, self.coefficients.effects, batching, trial_by_trial)

    @functools.cached_property
    def linked_alone(self) -> LinkedTask:
        """For curves and the like, which need no trials."""
        return LinkedTask(self.task, self.coefficients.effects, self.task.batching)

    @property
    def interpolates(self) -> bool:
        return self._grouping.interpolates

    def with_task(self, task: AbstractTask, **changes: bool) -> Self:
        """The same coefficients, for the task at another resolution."""
        other = dataclasses.replace(self, task=task, **changes)
        vars(other)["coefficients"] = self.coefficients
        return other

    def finer(self) -> Self | None:
        return (task := self.task.refined()) and self.with_task(task)

    def tilted(self, tilt: Points) -> Self:
        vars(other := copy.copy(self)).update(tilt=tilt)
        return other

    def with_response(self, response: ByTrial) -> Self:
        """The same packing, which must not have merged any trials, for other responses."""
        other, trials = copy.copy(self), dataclasses.replace(self.trials, response=response)
        blocks = self.blocks.with_response(trials)
        vars(other).update(trials=trials, blocks=blocks, linked=self.linked)
        return other

    @property
    def milliseconds(self) -> float:
        """Roughly what the likelihood of all the trials takes."""
        return len(self.blocks.rows) * self.linked.batching.milliseconds(self.blocks.size)

    def _compiled(self, program: Callable, calls: int, draws: int = 0) -> Callable:
        """A program over all the blocks, whose first argument is static."""
        drawing = draws * self.blocks.rows.size / DRAWS_A_MILLISECOND
        return compiled(program, calls * self.milliseconds + drawing, (0,))

    def _reader(self, calls: int) -> Callable:
        """A fit reads each grid for several purposes, which should share one compilation."""
        usual = min(READS_A_GRID * self.milliseconds, MODERATE) * self.linked.batching.lengthy
        return compiled(programs.read, max(calls * self.milliseconds, usual), (0,))

    # Estimates, as they are reported.

    def _entries(self, estimates: Estimates) -> Float[np.ndarray, "block entry"]:
        return self.coefficients.by_cell(estimates)[self.blocks.cell]

    def pointwise(self, estimates: Estimates, calls: int = 1) -> Float[np.ndarray, " trial"]:
        """Each trial's log-likelihood, which is -inf where a solve failed."""
        data = (self._entries(estimates), self.blocks.inputs, self.blocks.response)
        read = self._reader(calls)
        values, status = jax.device_get(read(log_likelihood, self.linked, *data))
        return self.blocks.total(np.where(status == 0, values, -np.inf))

    def predictions(self, draws: Estimates) -> Iterator[tuple[ByTrial, ByTrial]]:
        """For each draw, the trials' mean responses and log-likelihoods."""
        data = jax.device_put((self.blocks.inputs, self.blocks.response))
        read, both = self._compiled(programs.read, len(draws)), programs.mean_and_log_likelihood
        for entries in map(self._entries, draws):
            (mean, pointwise), status = read(both, self.linked, entries, *data)
            require_solved(status)
            yield self.blocks.unpack(mean), self.blocks.total(pointwise)

    def pointwise_by_block(self, draws: Estimates) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some trials' numbers at a time, with their log-likelihoods by trial and draw."""
        blocks, coefficients = self.blocks, self.coefficients
        block_of_trial, place = np.divmod(blocks.place, blocks.size)
        for block, rows in pd.Series(place[0]).groupby(block_of_trial[0]).indices.items():
            entries = coefficients.by_cell(draws, cell=int(blocks.cell[block]))
            data = jax.tree.map(lambda x, block=block: x[block], (blocks.inputs, blocks.response))
            values = np.asarray(compiled(programs.pointwise_by_draw)(self.linked, entries, *data))
            yield rows, total(values.T[place[:, rows]], blocks.count[:, rows])

    def simulations(self, draws: Estimates, count: int, seed: int) -> Iterator[ByTrial]:
        """`count` sets of responses, from each draw in turn."""
        if self.trials.counted:
            random, out_of = np.random.default_rng(seed), self.trials.weight
            for mean, _ in self.predictions(draws[np.arange(count) % len(draws)]):
                yield random.binomial(out_of.astype(int), mean.clip(0, 1)) / out_of
            return
        apart = self.with_task(self.task, merge=False) if self.merge else self
        blocks, together = apart.blocks, min(count, SETS_A_SOLVE) if len(draws) == 1 else 1
        inputs = jax.device_put(blocks.inputs)
        sample = apart._compiled(programs.sample, count // min(together, 4), count)
        for first in range(0, count, together):
            entries = apart._entries(draws[first % len(draws)])
            numbers = first + np.arange(together)
            drawn, status = sample(blocks.size, apart.linked, entries, inputs, seed, numbers)
            require_solved(status)
            yield from np.moveaxis(blocks.unpack(drawn), 1, 0)[: count - first].astype(float)

    def input_slopes(
        self, estimates: Estimates, names: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], ByTrial]:
        """The derivatives of each trial's mean response in some of its inputs, and that mean."""
        blocks = self.blocks
        raw = by_block(self.task.inputs_of(self.trials), blocks.rows)
        data = (
            raw,
            blocks.inputs._replace(features=None),
            self._entries(estimates),
            blocks.response,
        )
        slopes, means = compiled(programs.input_slopes)(
            self.linked, ({k: raw[k] for k in names}, *data)
        )
        unpacked = {k: blocks.unpack(np.moveaxis(x, -1, 1)) for k, x in slopes.items()}
        return unpacked, blocks.unpack(means)

    def latents(self, estimates: Estimates) -> dict[str, ByTrial]:
        blocks = self.blocks
        raw = blocks.inputs._replace(
            features=by_block(self.task.inputs_of(self.trials), blocks.rows)
        )
        program = compiled(programs.latents, 20 * self.milliseconds)
        values = program(self.linked, self._entries(estimates), raw, blocks.rows)
        return {name: blocks.unpack(x) for name, x in values.items()}

    def means_in(self, cell: int, draws: Estimates, inputs: PyTree) -> Float[np.ndarray, "draw x"]:
        """At other inputs, with each formula at the mean of the cell's trials."""
        entries, size = self.coefficients.by_cell(draws, cell=cell), DRAWS_A_CALL
        designs, program = self.coefficients.typical_designs(cell), programs.first_means
        # Padded to one length, any number of draws shares a compilation.
        parts = np.resize(entries, (-(-len(draws) // size), size, entries.shape[1]))
        means = self._compiled_curves(program, 20)
        return np.vstack([means(self.linked_alone, x, designs, inputs) for x in parts])[
            : len(draws)
        ]

    def task_in(self, cell: int, estimates: Estimates) -> AbstractTask:
        """The task of one cell, with each formula at the mean of that cell's trials."""
        coefficients = self.coefficients
        return jax.device_get(
            compiled(LinkedTask.at, 0)(
                self.linked_alone,
                coefficients.by_cell(estimates, cell=cell),
                coefficients.typical_designs(cell),
            )
        )

    def curves(self, cell: int, draws: Estimates) -> Curves:
        entries = self.coefficients.by_cell(draws, cell=cell)
        designs = self.coefficients.typical_designs(cell)
        curves = self._compiled_curves(programs.curves, len(draws))
        return jax.device_get(curves(self.linked_alone, entries, designs))

    def _compiled_curves(self, program: Callable, each_cell: int) -> Callable:
        calls = each_cell * len(self.coefficients.cells)
        return compiled(program, calls * self.task.batching.milliseconds(4 * CURVE_POINTS))

    # Coordinates, as they are fitted.

    @functools.cached_property
    def width(self) -> int:
        """A few set widths let models with different numbers of coefficients share a program."""
        size = max(self.coefficients.sizes.max(), 16 if self.per_subject else 64)
        return 2 ** int(np.ceil(np.log2(size)))

    def gather(self, points: Points) -> Coordinates:
        return points[..., self.coefficients.column("unit"), self.coefficients.column("position")]

    def scatter(self, coordinates: Coordinates) -> Points:
        points = np.zeros((len(self.coefficients.sizes), self.width))
        points[self.coefficients.column("unit"), self.coefficients.column("position")] = coordinates
        return points

    def padded(self, points: Float[np.ndarray, "unit size"]) -> Points:
        return np.pad(points, ((0, 0), (0, self.width - points.shape[1])))

    def estimates(self, points: Points) -> Estimates:
        return self.coefficients.estimates(self.gather(points))

    @functools.cached_property
    def unit_of_block(self) -> Int[np.ndarray, " block"]:
        return self.coefficients.cells.unit[self.blocks.cell]

    @functools.cached_property
    def position(self) -> Int[np.ndarray, "block entry"]:
        positions = self.coefficients.by_cell(self.coefficients.column("position"), 0)
        return positions[self.blocks.cell].astype(np.int32)

    @functools.cached_property
    def prior_share(self) -> Float[np.ndarray, "block entry"]:
        coefficients, index = self.coefficients, self.coefficients.index[self.blocks.cell]
        uses = np.bincount(index[index >= 0], minlength=len(coefficients))
        shares = (coefficients.column("smoothing") | self.penalised) / uses
        return coefficients.by_cell(shares, 0.0)[self.blocks.cell]

    @functools.cached_property
    def reach(self) -> Points:
        """Where `leash` begins to pull. Priors make it needless."""
        return self.scatter(np.where(self.penalised, np.inf, self.coefficients.column("reach")))

    def blocks_of(self, units: Int[np.ndarray, "..."]) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's first block, and its number of blocks."""
        first, end = (
            np.searchsorted(self.unit_of_block, units, side) for side in ("left", "right")
        )
        return first, end - first

    def objectives(
        self, units: Int[np.ndarray, " job"], weights: Sequence[np.ndarray], count: int
    ) -> Objective:
        """One for each job, stacked, and padded with weightless repeats up to `count` blocks."""
        first, counts = self.blocks_of(units[:, None])
        rows, real = first + np.minimum(np.arange(count), counts - 1), np.arange(count) < counts
        shared = (self.blocks.inputs, self.blocks.response, self.position, self.prior_share)
        inputs, response, position, prior_share = jax.tree.map(lambda x: x[rows], shared)
        weight = np.stack([each[own] for each, own in zip(weights, rows, strict=True)])
        real = real[..., None]
        tilt = (np.zeros(self.reach.shape) if self.tilt is None else self.tilt)[units]
        parts: PyTree = (weight * real, position, prior_share * real, self.reach[units], tilt)
        return Objective(inputs, response, *parts)

    def joint_objective(self) -> Objective:
        """All the units' likelihoods, as one function of their coordinates laid end to end."""
        position = self.unit_of_block[:, None] * self.coefficients.sizes.max() + self.position
        blocks = self.blocks
        data = (blocks.inputs, blocks.response, blocks.weights(), position.astype(np.int32))
        return Objective(*jax.device_put((*data, None, np.full(1, np.inf), np.zeros(1))))

    def scores(self, points: Points, calls: int = 1, one_sided: bool = False) -> Scores:
        """By differences, which need no program of their own. `calls` is how often."""
        blocks, unit, weights = self.blocks, self.unit_of_block, self.blocks.weights()
        moving, data = self.linked.moving, jax.device_put((blocks.inputs, blocks.response))
        here = points[unit[:, None], self.position]
        # The step is long enough for rounding and an adaptive solver's error not to show.
        step = 5e-3 if single_precision() else 1e-4
        ahead, sides = step * np.eye(here.shape[1])[moving], 1 if one_sided else 2
        moves = np.vstack([0 * here[0], ahead, -ahead])
        moved = np.asarray(compiled(programs.estimates_at, 0)(self.linked, here + moves[:, None]))
        read = self._reader(calls * (1 + sides * len(moving)))

        def at(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, status = map(np.asarray, read(log_likelihood, self.linked, entries, *data))
            return np.where(status == 0, values, -np.inf).astype(float), status

        (pointwise, status), position = at(moved[0]), self.position[:, moving]

        def sides_of(entry: int) -> tuple[np.ndarray, np.ndarray]:
            up, down = moved[1 + entry], moved[1 + len(moving) + entry]
            return at(up)[0], pointwise if one_sided else at(down)[0]

        scores = np.zeros((*weights.shape, len(moving)))
        share = across_cores if self.milliseconds > 0.5 else map
        with np.errstate(invalid="ignore"):
            for entry, (up, down) in enumerate(share(sides_of, range(len(moving)))):
                rise = up - down
                scores[..., entry] = np.where(weights > 0, rise / (sides * step), 0)
            information = np.zeros((*points.shape, self.width))
            pairs = (unit[:, None, None], position[:, :, None], position[:, None])
            np.add.at(information, pairs, (scores * weights[..., None]).mT @ scores)
            by_subject = np.zeros((len(self.trials.subjects), self.width))
            rows = (self.trials.subject_index[:, None], position[blocks.place[0] // blocks.size])
            np.add.at(by_subject, rows, blocks.total(scores))
        return Scores(blocks.total(pointwise), blocks.unpack(status), by_subject, information)

    def slopes(self, points: Points) -> Points:
        """Of each unit's log-likelihood, roughly. The difference of two grids' is accurate."""
        by_subject = self.scores(points, 3, one_sided=True).by_subject
        return by_subject if self.per_subject else by_subject.sum(0, keepdims=True)

    def curve_slopes(
        self, cell: int, points: Points
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """Each curve's name, x and y in one cell, and y's derivatives in its unit's coordinates."""
        coefficients, unit = self.coefficients, self.coefficients.cells.unit[cell]
        position = coefficients.by_cell(coefficients.column("position"), -1, cell)
        data = (points[unit, position.clip(0)], coefficients.typical_designs(cell))
        program = self._compiled_curves(programs.curve_slopes, len(position))
        slopes, values = jax.device_get(program(self.linked_alone, *data))
        for name, (x, y) in values.items():
            yield (
                name,
                x,
                y,
                slopes[name][1] @ (position[:, None] == np.arange(int(coefficients.sizes[unit]))),
            )

    def fingerprint(self) -> str:
        """Changes with the data, the priors or what any part computes, whoever wrote that part."""
        coefficients = self.coefficients
        probe = 0.3 * np.random.default_rng(0).standard_normal(len(coefficients))
        digest = hashlib.sha256(coefficients.table[KEY].to_csv().encode())
        log_prior = self.linked_alone.constrain(
            jax.device_put(coefficients.by_cell(probe, 0.0, 0))
        )[1]
        for values in (
            self.pointwise(coefficients.estimates(probe)),
            log_prior,
            self.trials.response,
        ):
            # Single precision forgives the last digits, in which machines may differ.
            digest.update(np.asarray(values, np.float32).tobytes())
        digest.update("\n".join([*self.trials.subject, *self.predictors.texts]).encode())
        return digest.hexdigest()
