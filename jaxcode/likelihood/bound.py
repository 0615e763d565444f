"""`BoundModel`: a task joined to trials and predictors, as functions of its coefficients."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import KEY, Coefficients, Coordinates, Estimates
from jaxcode.effects.predictors import Predictors
from jaxcode.execution.batches import map_draws
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import place
from jaxcode.likelihood import programs
from jaxcode.likelihood.blocks import Blocks, by_block, pack, skips_spare_blocks, total
from jaxcode.likelihood.grouping import Grouping, choose_grouping
from jaxcode.likelihood.linked import Inputs, LinkedTask, log_likelihood
from jaxcode.likelihood.objective import Objective
from jaxcode.numerics.status import require_solved
from jaxcode.tasks.task import CURVE_POINTS, AbstractTask, Curves

Points = Float[np.ndarray, "unit position"]
"""Each unit's coordinates, padded to one width."""
Entries = Float[np.ndarray, "block entry"]
Packed = Shaped[np.ndarray, "block place"]
ByTrial = Float[np.ndarray, "trial *part"]
SETS_A_SOLVE, DRAWS_A_MILLISECOND, READS_A_GRID, DRAWS_A_CALL = 20, 50_000, 60, 4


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
    shape: tuple[int, int] | None = None
    """Of the blocks, where they are to fit a program that other trials have compiled."""

    @functools.cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.task, self.trials, self.predictors, self.per_subject)

    @functools.cached_property
    def _grouping(self) -> Grouping:
        return choose_grouping(self.task.ready_for(self.trials), self.trials, self.coefficients)

    @functools.cached_property
    def blocks(self) -> Blocks:
        return pack(self._grouping, self.trials, self.coefficients, self.merge, self.shape)

    @functools.cached_property
    def linked(self) -> LinkedTask:
        task, batching, _, trial_by_trial, *_ = self._grouping
        return LinkedTask(task, self.coefficients.effects, batching, trial_by_trial)

    @functools.cached_property
    def linked_alone(self) -> LinkedTask:
        """For curves and the like, which need no trials."""
        return LinkedTask(self.task, self.coefficients.effects, self.task.batching)

    @functools.cached_property
    def _data(self) -> tuple[Inputs, Array]:
        """The blocks' inputs and responses, which go to the device once."""
        return place((self.blocks.inputs, self.blocks.response))

    @functools.cached_property
    def _weights(self) -> Float[Array, "1 block place"]:
        return place(self.blocks.weights()[None])

    @property
    def interpolates(self) -> bool:
        return self._grouping.interpolates

    def with_task(self, task: AbstractTask, **changes: bool) -> Self:
        """The same coefficients, for the task at another resolution."""
        other = dataclasses.replace(self, task=task, **changes)
        vars(other)["coefficients"] = self.coefficients
        return other

    def subset(self, rows: Bool[np.ndarray, " trial"], **changes: bool) -> Self:
        """It has this one's `shape`, and so its programs, if most blocks can then be skipped."""
        plain = dataclasses.replace(self, trials=self.trials[rows], **changes)
        if self.per_subject or not skips_spare_blocks(self.blocks.size, self.linked.batching):
            return plain
        padded = dataclasses.replace(plain, shape=self.blocks.rows.shape)
        return padded if padded.blocks.spare.mean() > 0.5 else plain

    def finer(self) -> Self | None:
        return (task := self.task.refined()) and self.with_task(task)

    def tilted(self, tilt: Points | None) -> Self:
        vars(other := copy.copy(self)).update(tilt=tilt)
        return other

    def with_response(self, response: ByTrial) -> Self:
        """The same packing, which must not have merged any trials, for other responses."""
        other, trials = copy.copy(self), dataclasses.replace(self.trials, response=response)
        blocks = self.blocks.with_response(trials)
        data, weights = (self._data[0], place(blocks.response)), place(blocks.weights()[None])
        vars(other).update(trials=trials, blocks=blocks, linked=self.linked)
        vars(other).update(_data=data, _weights=weights)
        return other

    @property
    def milliseconds(self) -> float:
        """Roughly what the likelihood of all the trials takes."""
        return len(self.blocks.rows) * self.linked.batching.milliseconds(self.blocks.size)

    def _compiled(self, program: Callable, calls: int, draws: int = 0) -> Callable:
        """A program over all the blocks, whose first argument is static."""
        drawing = draws * self.blocks.rows.size / DRAWS_A_MILLISECOND
        return compiled(program, calls * self.milliseconds + drawing, (0,))

    def _read(
        self, what: Callable, entries: Iterable[Entries], milliseconds: float
    ) -> Iterator[tuple[PyTree, Packed]]:
        """For each draw of the entries, what is read from the distributions, and the status."""
        read, data = compiled(programs.read_draws, milliseconds, (0,)), (self.linked, *self._data)
        share = len(self.blocks.rows) * self.linked.batching.share(self.blocks.size)
        return map_draws(lambda draws: read(what, draws, *data), entries, share, self.milliseconds)

    def log_likelihoods(
        self, entries: Iterable[Entries], calls: int
    ) -> Iterator[tuple[Packed, Packed]]:
        """They are -inf where a solve failed, and come with the status."""
        # A fit reads each grid for several purposes, which should share one compilation.
        usual = READS_A_GRID * self.milliseconds * self.linked.batching.lengthy
        milliseconds = max(calls * self.milliseconds, usual)
        for values, status in self._read(log_likelihood, entries, milliseconds):
            values = np.where(status == 0, values, -np.inf) if status.any() else values
            yield values.astype(float, copy=False), status

    # Estimates, as they are reported.

    def _entries(self, estimates: Estimates) -> Entries:
        return self.coefficients.by_cell(estimates)[self.blocks.cell]

    def pointwise(self, estimates: Estimates, calls: int = 1) -> Float[np.ndarray, " trial"]:
        """Each trial's log-likelihood, which is -inf where a solve failed."""
        return next(self.pointwise_by_draw(estimates[None], calls))

    def pointwise_by_draw(
        self, draws: Estimates, calls: int = 1
    ) -> Iterator[Float[np.ndarray, " trial"]]:
        for values, _ in self.log_likelihoods(map(self._entries, draws), calls):
            yield self.blocks.total(values)

    def predictions(self, draws: Estimates) -> Iterator[tuple[ByTrial, ByTrial]]:
        """For each draw, the trials' mean responses and log-likelihoods."""
        both, entries = programs.mean_and_log_likelihood, map(self._entries, draws)
        for (mean, pointwise), status in self._read(both, entries, len(draws) * self.milliseconds):
            require_solved(status)
            yield self.blocks.unpack(mean), self.blocks.total(pointwise)

    def pointwise_by_block(self, draws: Estimates) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each block's trials' numbers, with their log-likelihoods by trial and draw."""
        blocks = self.blocks
        block_of_trial, places = np.divmod(blocks.place, blocks.size)
        rows_of = pd.Series(places[0]).groupby(block_of_trial[0]).indices
        share = len(draws) * self.linked.batching.share(blocks.size)
        data = (self.linked, *self._data)

        def wanted(block: int) -> tuple[int, Float[np.ndarray, "draw entry"]]:
            return block, self.coefficients.by_cell(draws, cell=int(blocks.cell[block]))

        program = compiled(programs.pointwise_by_draw)
        milliseconds = len(draws) * self.linked.batching.milliseconds(blocks.size)
        tables = map_draws(lambda x: program(*x, *data), map(wanted, rows_of), share, milliseconds)
        for rows, values in zip(rows_of.values(), tables, strict=True):
            yield rows, total(values.T[places[:, rows]], blocks.count[:, rows])

    def simulations(self, draws: Estimates, count: int, seed: int) -> Iterator[ByTrial]:
        """`count` sets of responses, from each draw in turn."""
        if self.trials.counted:
            random, out_of = np.random.default_rng(seed), self.trials.weight
            for mean, _ in self.predictions(draws[np.arange(count) % len(draws)]):
                yield random.binomial(out_of.astype(int), mean.clip(0, 1)) / out_of
            return
        apart = self.with_task(self.task, merge=False) if self.merge else self
        blocks, together = apart.blocks, min(count, SETS_A_SOLVE) if len(draws) == 1 else 1
        inputs = apart._data[0]
        sample = apart._compiled(programs.sample, count // min(together, 4), count)
        for first in range(0, count, together):
            entries = apart._entries(draws[first % len(draws)])
            numbers = first + np.arange(together)
            drawn, status = sample(blocks.size, apart.linked, entries, inputs, seed, numbers)
            require_solved(status)
            yield from np.moveaxis(blocks.unpack(drawn), 1, 0)[: count - first].astype(float)

    def choices(self, draws: Estimates, count: int, seed: int) -> Iterator[ByTrial]:
        """Simulations of responses that are 0 or 1, from the likelihood's own program."""
        random, made = np.random.default_rng(seed), self.trials.response
        for n, (values, status) in enumerate(self.log_likelihoods(map(self._entries, draws), 1)):
            require_solved(status)
            same = np.exp(self.blocks.total(values))
            for _ in range(n, count, len(draws)):
                yield np.where(random.random(len(made)) < same, made, 1 - made)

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

    def padded(self, points: Float[np.ndarray, "*draw unit size"]) -> Points:
        return np.pad(points, [(0, 0)] * (points.ndim - 1) + [(0, self.width - points.shape[-1])])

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
        used = (index >= 0) & ~self.blocks.spare[:, None]
        uses = np.bincount(index[used], minlength=len(coefficients))
        shares = (coefficients.column("smoothing") | self.penalised) / uses
        return coefficients.by_cell(shares, 0.0)[self.blocks.cell] * used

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

    @functools.cached_property
    def affects(self) -> Bool[np.ndarray, "block position"]:
        block, entry = np.nonzero(self.coefficients.index[self.blocks.cell] >= 0)
        affects = np.zeros((len(self.position), self.width), bool)
        affects[block, self.position[block, entry]] = True
        return affects

    def objective(self, weights: Float[np.ndarray, "weighting block place"] | None) -> Objective:
        """Of all the units, for fits to select from. By default every trial counts."""
        tilt = np.zeros(self.reach.shape) if self.tilt is None else self.tilt
        parts = place((self.position, self.prior_share, self.reach, tilt))
        return Objective(*self._data, self._weights if weights is None else place(weights), *parts)

    def joint_objective(self) -> Objective:
        """All the units' likelihoods, as one function of their coordinates laid end to end."""
        position = self.unit_of_block[:, None] * self.coefficients.sizes.max() + self.position
        rest = (
            self.blocks.weights(),
            position.astype(np.int32),
            None,
            np.full(1, np.inf),
            np.zeros(1),
        )
        return Objective(*self._data, *place(rest))

    def fingerprint(self) -> str:
        """Changes with the data, the priors or what any part computes, whoever wrote that part."""
        coefficients = self.coefficients
        probe = 0.3 * np.random.default_rng(0).standard_normal(len(coefficients))
        digest = hashlib.sha256(coefficients.table[KEY].to_csv().encode())
        log_prior = self.linked_alone.constrain(place(coefficients.by_cell(probe, 0.0, 0)))[1]
        for values in (
            self.pointwise(coefficients.estimates(probe)),
            log_prior,
            self.trials.response,
        ):
            # Single precision forgives the last digits, in which machines may differ.
            digest.update(np.asarray(values, np.float32).tobytes())
        digest.update("\n".join([*self.trials.subject, *self.predictors.texts]).encode())
        return digest.hexdigest()
