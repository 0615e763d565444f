"""Chains that advance in stretches, between which the geometry is improved and work is saved."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxcode.execution.batches import batch_on_gpu, chains_a_call, map_draws, map_steps
from jaxcode.execution.checkpoints import Arrays, Checkpoints
from jaxcode.execution.compiling import compiled
from jaxcode.execution.threads import after_the_first
from jaxcode.execution.tracing import describe
from jaxcode.fitting.identifiability import group_information
from jaxcode.likelihood import grids
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.scores import scores_by_draw
from jaxcode.progress import track
from jaxcode.results.diagnostics import DEEPEST, count_superchains
from jaxcode.results.posterior import evenly
from jaxcode.sampling.adaptation import half_lingering, updated_root
from jaxcode.sampling.approximation import Approximation, best_of, fit_approximation
from jaxcode.sampling.chains import STRETCH, Geometry, Plan, Target, advance
from jaxcode.sampling.hierarchy import Hierarchy

WARM_UP = (20, 30, 40, 80)
SHALLOW = 5
"""A depth of tree. Before the geometry is known, short paths teach as much as long ones."""
SETTLING, HANDING_OVER = 50, 5
"""Iterations that tune the step, and that lead from a surrogate's posterior to the model's."""
MOST_STUCK = 25
"""Of a chain's draws in a row that the model rejects."""
FIRST_SPREAD = 0.25
"""As a position, which stands for a spread of about 0.3."""
APPROXIMATED_DRAWS, ARCHIVED_DRAWS, WIDENING_DRAWS = 96, 256, 1024
FEW_JUMPS, FIRST_JUMPS, MOST_JUMPS, JUMPS_A_STEP = 2, 8, 64, 1.5
MOST_LENGTHENINGS, SHORTER = 2, 0.8
SLOW = 0.8
"""A mean squared move, over the variance. Independent draws have 2."""
MANY_CALLS, CELLS_A_ROOM = 10_000, 32_768
GRID_ERROR, SURROGATE_ERROR = 0.15, 1.0
"""The most that an error in the log-likelihood may vary over draws, as an sd."""
SubjectDraws = Float[np.ndarray, "draw subject position"]


class Sampler:
    """Every step follows from the seed, so replaying saved stretches resumes a run exactly."""

    def __init__(
        self, hierarchy: Hierarchy, subjects: BoundModel, checkpoints: Checkpoints, seed: int
    ):
        self.hierarchy = hierarchy
        self.subjects = subjects
        self.checkpoints = checkpoints
        self.seed = seed
        self.surrogates = list(filter(None, [_coarsened(subjects)]))
        self.step_size, self.stretches, self.refinements = 0.25, 0, 0
        self.jumps, self.least_depth, self.lengthenings = FIRST_JUMPS, 0, 0
        self.widened = False
        self._compiled: set[object] = set()

    def start(self, mode: Float[np.ndarray, " coefficient"], chains: int) -> None:
        """Scatter the chains around the pooled fit, by what a normal approximation expects."""
        hierarchy, random = self.hierarchy, np.random.default_rng(self.seed)
        centre = np.zeros(hierarchy.n_hyper + hierarchy.n_offsets)
        known = np.r_[mode, np.full(hierarchy.n_spreads, FIRST_SPREAD)]
        centre[: len(known)], group_row = known, np.asarray(hierarchy.group_row)
        points, root = mode[group_row], np.asarray(compiled(_root, 0)(hierarchy, centre))
        approximation = self._approximate(points[None], root)
        for _ in range(2):
            target = self._subjects_at(approximation, centre[None])[0]
            points = points + np.clip(target - points, -0.7, 0.7)
            approximation = self._approximate(points[None], root)

        precision = np.diag(np.where(np.arange(hierarchy.n_hyper) < len(mode), 1.0, 30.0))
        precision += group_information(
            np.asarray(approximation.curvature), root, group_row, len(precision)
        )
        hyper_root = np.linalg.cholesky(np.linalg.inv(precision))
        moves = random.standard_normal((starts := count_superchains(chains), len(centre)))
        moves = moves.repeat(chains // starts, axis=0)
        moves[:, : len(precision)] = 1.5 * moves[:, : len(precision)] @ hyper_root.T
        # Where a solve fails no chain can move. The pooled fit itself is known to be solvable.
        flat, archive = hierarchy.flat, np.repeat(points[None], ARCHIVED_DRAWS, axis=0)
        for each, reach in [(approximation, 1), (approximation, 0.3), (flat, 0.1), (flat, 0)]:
            self.geometry, self.positions = (
                Geometry(each, centre[: len(precision)], hyper_root, archive),
                centre + reach * moves,
            )
            if self._solvable(each):
                break

    def _solvable(self, approximation: Approximation) -> bool:
        draws = self._subjects_at(approximation, self.positions)
        return bool(np.isfinite(_log_likelihoods(self.subjects, draws)).all())

    def warm_up(self, acceptance: float, refined: int) -> None:
        """Learn the geometry, the grids and the step."""
        for stage, iterations in enumerate(track(WARM_UP, "Warming up", len(WARM_UP))):
            stretch = self.run(iterations, 0.8)
            draws, points = (
                np.concatenate(stretch[name][:, iterations // 4 :])
                for name in ("position", "subjects")
            )
            self._fit_geometry(draws, points)
            if stage >= len(WARM_UP) - 2:
                self._choose_grids(evenly(points, APPROXIMATED_DRAWS)[::2], refined)
        self.acceptance, settled = acceptance, self.run(SETTLING, acceptance)
        self.usual_steps = float(settled["n_steps"].mean())
        self.plan_moves(settled)
        if self.surrogates:
            self.run(HANDING_OVER)

    def plan_moves(self, stretches: Arrays, lagging: bool = False) -> None:
        """Many jumps and longer paths where some subject's draws follow each other closely.

        A path turns when most directions do, which is too soon for the few that are slow. Its
        steps are shortened too, since a step that fails may end it.
        """
        points = stretches["subjects"]
        slow = np.mean(np.diff(points, axis=1) ** 2, axis=(0, 1)) < SLOW * points.var((0, 1))
        many = min(MOST_JUMPS, round(JUMPS_A_STEP * self.usual_steps))
        self.jumps = max(FIRST_JUMPS, many) if slow.any() or lagging or self.widened else FEW_JUMPS
        if (lagging or slow.any()) and self.lengthenings < MOST_LENGTHENINGS:
            self.lengthenings, self.step_size = self.lengthenings + 1, SHORTER * self.step_size
            usual = round(np.log2(self.usual_steps + 1))
            self.least_depth = min(usual + self.lengthenings, DEEPEST - 2)
        if self.widened:
            # A wider geometry needs shorter steps. The share that fails goes with their square.
            failed = 1 - stretches["acceptance_rate"][:, -STRETCH:].mean()
            self.step_size *= float((1 - self.acceptance) / max(failed, 1 - self.acceptance)) ** 0.5
        elif lagging and len(points) * points.shape[1] >= WIDENING_DRAWS:
            self._widen(stretches["position"], np.concatenate(points))
        else:
            archive = evenly(np.concatenate(points), ARCHIVED_DRAWS)
            self.geometry = self.geometry._replace(archive=archive)

    def _widen(
        self, positions: Float[np.ndarray, "chain draw position"], points: SubjectDraws
    ) -> None:
        """Learn the geometry once more, to take in a region that warm-up saw little of."""
        chosen, self.widened = half_lingering(positions, WIDENING_DRAWS), True
        self._fit_geometry(np.concatenate(positions)[chosen], points[chosen])

    def _choose_grids(self, draws: SubjectDraws, refined: int) -> None:
        """Refine the model's grid, and keep the cheapest surrogate that is close enough."""

        def adopt(finer: BoundModel) -> BoundModel:
            self.surrogates.append(_coarsened(finer) or self.subjects)
            self.subjects, self.hierarchy = finer, self.hierarchy.with_model(finer)
            self.refinements += 1
            return finer

        agree = functools.partial(agree_over, draws, GRID_ERROR)
        grids.refine(self.subjects, BoundModel.finer, agree, adopt, refined + self.refinements)
        while self.surrogates and not agree_over(
            draws, SURROGATE_ERROR, self.surrogates[0], self.subjects
        ):
            del self.surrogates[0]

    def _fit_geometry(
        self, draws: Float[np.ndarray, "draw position"], points: SubjectDraws
    ) -> None:
        old, _, root, _ = self.geometry
        self.geometry = Geometry(
            self._improved(old, draws, evenly(points, APPROXIMATED_DRAWS)),
            draws.mean(0)[: len(root)],
            updated_root(root, draws[:, : len(root)]),
            evenly(points, ARCHIVED_DRAWS),
        )

    def _improved(
        self, old: Approximation, draws: np.ndarray, points: SubjectDraws
    ) -> Approximation:
        """A new fit can be far off, so it is tried on the draws. The chains stay where they are."""
        if not self.hierarchy.n_offsets:
            return old
        new = self._approximate(
            points, np.asarray(compiled(_root, 0)(self.hierarchy, draws.mean(0)))
        )
        tried = np.vstack([self.positions, evenly(draws, APPROXIMATED_DRAWS)])
        program = compiled(_converted, self.hierarchy.n_offsets / 10)
        convert = functools.partial(program, self.hierarchy, tried, old)
        candidates = (new, new.without_pivots(), old.flared_for(0))
        outcomes = jax.device_get(list(after_the_first(convert, candidates)))
        misfits = np.array([misfit.mean(0) for _, misfit in outcomes])
        offsets = self.hierarchy.n_hyper + np.asarray(self.hierarchy.offset)
        sds = [converted.std(0)[offsets] for converted, _ in outcomes]
        best = best_of(candidates, misfits).flared_for(best_of(sds, misfits))
        positions = np.asarray(convert(best)[0])
        self.positions = positions[: len(self.positions)]
        return best

    def run(self, iterations: int = STRETCH, acceptance: float = 0.0) -> Arrays:
        early = self.stretches < len(WARM_UP)
        depths = (self.least_depth, SHALLOW if early else DEEPEST)
        plan = Plan(
            iterations, self.step_size, acceptance, self.seed, self.stretches, depths, self.jumps
        )
        together = chains_a_call(count := len(self.positions))
        batches = np.resize(np.arange(count), (-(-count // together), together))
        target = self._target(tuning=acceptance > 0)
        jobs = [(target, self.geometry, plan, self.positions[b], b) for b in batches]
        shape = jax.tree.structure(target)
        if self.checkpoints.client is None and shape not in self._compiled:
            # Compiled here, once, and not by every thread.
            self._compiled.add(shape)
            advance(target, self.geometry, plan._replace(iterations=0), *jobs[0][3:])
        parts = self.checkpoints.map(f"stretch{self.stretches}", advance, jobs, side_by_side=True)
        stretch = {
            name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]
        }
        self.positions, self.stretches = stretch["position"][:, -1], self.stretches + 1
        if _longest_run(stretch["surrogate_rejected"]) > MOST_STUCK:
            # The surrogate misses a region that warm-up did not reach, and holds chains there.
            del self.surrogates[0]
        self.step_size = float(np.median(stretch.pop("step_size")))
        points = self._subjects_at(self.geometry.approximation, np.concatenate(stretch["position"]))
        return stretch | {"subjects": points.reshape(count, -1, *points.shape[1:])}

    def _target(self, tuning: bool) -> Target:
        """The geometry and the step can be learned on a surrogate alone."""
        if not self.surrogates:
            return Target(self.hierarchy)
        # A part of the user's own may not be written for single precision.
        built_in = describe(jax.tree.structure(self.subjects.task)) is not None
        surrogate = self.hierarchy.with_model(self.surrogates[0], single_precision=built_in)
        return Target(surrogate, None if tuning else self.hierarchy)

    def _subjects_at(self, approximation: Approximation, positions: np.ndarray) -> SubjectDraws:
        # Padded to one length, all stretches share a compilation.
        runs = np.resize(positions, (-(-len(positions) // STRETCH), STRETCH, positions.shape[1]))
        compiled_draws = compiled(_subject_draws, self.hierarchy.n_offsets)
        program = functools.partial(compiled_draws, self.hierarchy, approximation)
        parts = map_draws(program, runs, STRETCH * _share(self.hierarchy), 0)
        return np.concatenate(list(parts))[: len(positions)]

    def _approximate(self, points: SubjectDraws, root: np.ndarray) -> Approximation:
        width, subjects = points.shape[2], [*self.surrogates, self.subjects][0]
        parts = [
            (each.by_subject[:, :width], each.information[:, :width, :width].copy())
            for each in scores_by_draw(subjects, subjects.padded(points), MANY_CALLS, True)
        ]
        scores, information = (np.where(np.isfinite(x), x, 0) for x in zip(*parts, strict=True))
        return fit_approximation(
            points, scores, information, np.asarray(self.hierarchy.loadings.weights), root
        )


def _coarsened(subjects: BoundModel) -> BoundModel | None:
    return (task := subjects.task.coarsened()) and subjects.with_task(task)


def _longest_run(rejected: Bool[np.ndarray, "chain draw"]) -> int:
    taken = np.flatnonzero(~np.pad(rejected, ((0, 0), (1, 1))))
    return int(np.diff(taken).max()) - 1


def _log_likelihoods(subjects: BoundModel, draws: SubjectDraws) -> Float[np.ndarray, " draw"]:
    by_trial = subjects.pointwise_by_draw(subjects.estimates(draws), MANY_CALLS)
    return np.array([each.sum() for each in by_trial])


def agree_over(draws: SubjectDraws, most: float, one: BoundModel, other: BoundModel) -> bool:
    """An error in the log-likelihood changes the posterior only as far as it differs by draw."""
    return bool(np.std(_log_likelihoods(other, draws) - _log_likelihoods(one, draws)) <= most)


def _root(hierarchy: Hierarchy, position: np.ndarray) -> Float[Array, "subject position z"]:
    return jnp.asarray(hierarchy.loadings.root(hierarchy.split(jnp.asarray(position))[1]))


def _share(hierarchy: Hierarchy) -> float:
    """Of a CPU core's room, for one change of coordinates."""
    return max(1, hierarchy.loadings.weights.size) / CELLS_A_ROOM


def _converted(
    hierarchy: Hierarchy, positions: Float[Array, "draw position"], *pair: Approximation
) -> tuple[Float[Array, "draw position"], Float[Array, "draw subject"]]:
    most = batch_on_gpu(_share(hierarchy))
    return map_steps(lambda position: hierarchy.converted(position, *pair), positions, most)


def _subject_draws(
    hierarchy: Hierarchy, approximation: Approximation, runs: Float[Array, "run draw position"]
) -> Float[Array, "run draw subject position"]:
    at = functools.partial(hierarchy.subjects_at, approximation=approximation)
    points = map_steps(at, runs.reshape(-1, runs.shape[2]), batch_on_gpu(_share(hierarchy)))
    return jnp.reshape(points, (*runs.shape[:2], *points.shape[1:]))
