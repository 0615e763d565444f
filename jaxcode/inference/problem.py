"""A model bound to trials, and the batching of fits to it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxcode.data.trials import Trials
from jaxcode.devices import CPU_LANES, batch_factor, on_cpu
from jaxcode.inference.blocks import pack, whole_steps
from jaxcode.inference.density import Density, Objective
from jaxcode.inference.levels import By, find_levels, resolve_splits
from jaxcode.inference.optimise import Optimiser, minimise
from jaxcode.parameters import bounds_of, parameters_of
from jaxcode.runtime import across_cores
from jaxcode.tasks.task import AbstractTask

BATCHES_A_CALL = 6


class Job(NamedTuple):
    """One minimisation: a unit's trials under one weighting, from one start."""

    unit: int
    weights: Float[np.ndarray, "block trial"]
    start: Float[np.ndarray, " position"]


class Optimum(NamedTuple):
    point: Float[np.ndarray, " position"]
    loss: float
    log_likelihoods: Float[np.ndarray, " block"]
    gradient: Float[np.ndarray, " position"]
    evaluations: int

    @property
    def steepness(self) -> float:
        return float(np.abs(self.gradient).max())


class Problem:
    """Each unit (everyone, or one subject) has a vector of coordinates to fit."""

    def __init__(
        self,
        task: AbstractTask,
        trials: Trials,
        by: By = None,
        per_subject: bool = False,
        penalised: bool = False,
        merge: bool = True,
        adapt: bool = True,
    ):
        self.task, self.trials = task.adapt(trials) if adapt else task, trials
        self.per_subject, self.penalised, self.merge = per_subject, penalised, merge
        self.splits = resolve_splits(self.task, trials, by)
        self.levels = find_levels(self.task, trials, self.splits, per_subject)
        self.blocks = pack(self.task, trials, self.levels.cell_of_trial, merge)
        self.density = Density(self.task)
        self._compiled: set[tuple] = set()

        table, cell = self.levels.table, self.blocks.cell
        self.level_of_slot = self.levels.index[cell]
        self.position = self.levels.spread(table["position"], 0)[cell].astype(np.int32)
        uses = np.bincount(self.level_of_slot[self.level_of_slot >= 0], minlength=len(table))
        self.prior_share = self.levels.spread((table["smoothing"] | penalised) / uses, 0.0)[cell]
        self.unit_of_block = self.levels.cells["unit"].to_numpy()[cell]
        self._first_block = np.searchsorted(self.unit_of_block, np.arange(self.levels.n_units + 1))
        self.sizes = np.bincount(table["unit"], minlength=self.levels.n_units)
        # A few set widths let models with different numbers of parameters share a compilation.
        self.width = 16 if per_subject else 64
        while self.width < self.sizes.max():
            self.width *= 2

    def with_task(self, task: AbstractTask) -> "Problem":
        """The same levels, for the task at another resolution."""
        options = (self.splits, self.per_subject, self.penalised, self.merge)
        return Problem(task, self.trials, *options)

    def blocks_of(self, unit: int) -> slice:
        return slice(self._first_block[unit], self._first_block[unit + 1])

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, "block trial"]:
        return self.blocks.weights()

    @functools.cached_property
    def bounds(self) -> Float[np.ndarray, "level 2"]:
        slots = [bounds_of(p.prior) for p in parameters_of(self.task) for _ in p.labels]
        return np.array(slots)[self.levels.table["slot"]]

    @functools.cached_property
    def limits(self) -> Shaped[np.ndarray, " level"]:
        """What the model becomes as each level grows without end, or '' if nothing sound."""
        slots = [
            p.limit.meaning if p.limit else "" for p in parameters_of(self.task) for _ in p.labels
        ]
        return np.array(slots, object)[self.levels.table["slot"]]

    @functools.cached_property
    def reach(self) -> Float[np.ndarray, "unit position"]:
        """Where `leash` begins to pull. Priors make it needless."""
        slots = [
            np.inf if self.penalised else p.reach
            for p in parameters_of(self.task)
            for _ in p.labels
        ]
        return self.scatter(np.array(slots)[self.levels.table["slot"]])

    def coordinates(
        self, points: Float[np.ndarray, "unit position"]
    ) -> Float[np.ndarray, "b slot"]:
        return points[self.unit_of_block[:, None], self.position]

    def gather(self, points: Float[np.ndarray, "unit position"]) -> Float[np.ndarray, " level"]:
        return points[self.levels.table["unit"], self.levels.table["position"]]

    def scatter(self, values: Float[np.ndarray, " level"]) -> Float[np.ndarray, "unit position"]:
        points = np.zeros((self.levels.n_units, self.width))
        points[self.levels.table["unit"], self.levels.table["position"]] = values
        return points

    def padded(self, points: Float[np.ndarray, "unit size"]) -> Float[np.ndarray, "unit position"]:
        return np.pad(points, ((0, 0), (0, self.width - points.shape[1])))

    def pointwise(self, points: Float[np.ndarray, "unit position"]) -> Float[np.ndarray, " trial"]:
        blocks = (self.coordinates(points), self.blocks.features, self.blocks.response)
        return self.blocks.unpack(_pointwise(self.density, *blocks))

    def solve(self, jobs: Sequence[Job], tolerance: float, optimiser: Optimiser) -> list[Optimum]:
        """Run the jobs in batches of like size, spread over the cores."""
        counts = np.diff(self._first_block)
        octave = np.ceil(np.log2(counts)).astype(int)
        groups = defaultdict(list)
        for number, job in enumerate(jobs):
            groups[octave[job.unit]].append(number)
        batches = []
        for key, numbers in groups.items():
            count = whole_steps(int(counts[octave == key].max()), self.blocks.size, self.task)
            lanes = self._lanes(count, len(numbers))
            batches += [
                (numbers[i : i + lanes], count, lanes) for i in range(0, len(numbers), lanes)
            ]

        def run(batch: tuple[list[int], int, int], idle: bool = False) -> dict[int, Optimum]:
            numbers, count, lanes = batch
            chosen = [jobs[number] for number in np.resize(numbers, lanes)]
            starts = np.stack([job.start for job in chosen])
            found: Any = minimise(
                self.density,
                self.objectives(chosen, count),
                starts,
                0 if idle else len(numbers),
                tolerance,
                optimiser,
            )
            return {
                number: Optimum(
                    found.point[lane],
                    float(found.loss[lane]),
                    found.log_likelihoods[lane, : counts[jobs[number].unit]],
                    found.gradient[lane],
                    int(found.evaluations[lane]),
                )
                for lane, number in enumerate(numbers)
            }

        # Threads that trace at once compile twice, and leave programs that the cache never matches.
        for batch in batches:
            if (shape := (*batch[1:], optimiser.method)) not in self._compiled:
                self._compiled.add(shape)
                run(batch, idle=True)
        optima = {k: v for part in across_cores(run, batches) for k, v in part.items()}
        return [optima[number] for number in range(len(jobs))]

    def _lanes(self, blocks: int, jobs: int) -> int:
        _, at_once, overhead = self.task.batching
        work = blocks * (self.blocks.size + overhead)
        devices = jax.local_device_count()
        if on_cpu():
            fitting = max(1, at_once // (6 * work))
            # Small fits take less time than a call from Python, so a call runs several batches.
            return devices * (fitting if fitting < CPU_LANES // 2 else CPU_LANES * BATCHES_A_CALL)
        # Powers of two bound the number of compilations.
        fitting = max(1, at_once * batch_factor() // work)
        return devices * min(fitting, 2 ** int(np.ceil(np.log2(max(8, jobs / devices)))))

    def objectives(self, jobs: Sequence[Job], count: int) -> Objective:
        """The jobs' blocks, stacked, and padded with weightless repeats up to `count`."""
        units = np.array([job.unit for job in jobs])
        wanted: Int[np.ndarray, "lane block"] = self._first_block[units, None] + np.arange(count)
        rows = np.minimum(wanted, self._first_block[units + 1, None] - 1)
        real = (rows == wanted)[..., None]
        parts: Any = (
            jax.tree.map(lambda x: x[rows], self.blocks.features),
            self.blocks.response[rows],
            np.stack([job.weights[own] for job, own in zip(jobs, rows, strict=True)]) * real,
            self.position[rows],
            self.prior_share[rows] * real,
            self.reach[units],
        )
        return Objective(*parts)


_pointwise = jax.jit(Density.by_block)
