"""Warm-up and sampling, as stretches between which the geometry is improved and work is saved."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxcode.devices import on_cpu
from jaxcode.inference.bayes.chains import STRETCH, Plan, Target, advance
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.moves import Geometry
from jaxcode.inference.bayes.sketches import Sketch, fit_sketch, flat_sketch
from jaxcode.inference.curvature import measure
from jaxcode.inference.identifiability import group_information
from jaxcode.inference.pieces import Arrays, Pieces
from jaxcode.inference.problem import Problem
from jaxcode.runtime import across_cores

WARM_UP = (20, 30, 40, 80)
SETTLING = 50
FIRST_SPREAD = 0.3
SKETCHED_DRAWS = 96


@dataclasses.dataclass
class Sampler:
    """Every step follows from the seed, so replaying saved stretches resumes a run exactly."""

    hierarchy: Hierarchy
    subjects: Problem
    pieces: Pieces
    seed: int
    guide: Problem | None = None
    geometry: Geometry = dataclasses.field(init=False)
    positions: Float[np.ndarray, "chain position"] = dataclasses.field(init=False)
    step_size: float = 0.25
    stretches: int = 0
    _compiled: set = dataclasses.field(default_factory=set)

    def start(self, mode: Float[np.ndarray, " level"], chains: int) -> None:
        """Scatter the chains around the pooled fit, by what a normal approximation expects."""
        hierarchy, random = self.hierarchy, np.random.default_rng(self.seed)
        log_spread = np.full(len(hierarchy.spread_labels), np.log(FIRST_SPREAD))
        centre = np.concatenate([mode, log_spread, np.zeros(hierarchy.n_offsets)])
        points = mode[np.asarray(hierarchy.level)]
        sketch = self._sketch(points[None], np.exp(log_spread))
        for _ in range(2):
            target = np.asarray(subject_draws(hierarchy, sketch, centre[None]))[0]
            points = points + np.clip(target - points, -0.7, 0.7)
            sketch = self._sketch(points[None], np.exp(log_spread))

        level, spread = np.asarray(hierarchy.level), FIRST_SPREAD * np.asarray(hierarchy.varies)
        precision = np.diag(np.r_[np.ones(len(mode)), np.full(len(log_spread), 8.0)])
        precision += group_information(sketch.curvature, spread, level, len(precision))
        root = np.linalg.cholesky(np.linalg.inv(precision))
        moves = random.standard_normal((chains, len(centre)))
        moves[:, : len(root)] = 1.5 * moves[:, : len(root)] @ root.T
        # Where a solve fails no chain can move. The pooled fit itself is known to be solvable.
        flat = flat_sketch(*level.shape)
        for own, reach in [(sketch, 1), (sketch, 0.3), (flat, 0.1), (flat, 0)]:
            self.geometry, self.positions = Geometry(own, root), centre + reach * moves
            if self._solvable(own):
                break

    def _solvable(self, sketch: Sketch) -> bool:
        points = np.asarray(subject_draws(self.hierarchy, sketch, self.positions))
        return all(
            np.isfinite(self.subjects.pointwise(self.subjects.padded(x))).all() for x in points
        )

    def warm_up(self, iterations: int) -> Float[np.ndarray, "draw subject position"]:
        """Improve the geometry from a stretch of draws, and return some of them."""
        found = self.run(iterations, 0.8)["position"][:, iterations // 4 :]
        draws, root = found.reshape(-1, found.shape[2]), self.geometry.root
        chosen = draws[np.linspace(0, len(draws) - 1, SKETCHED_DRAWS).astype(int)]
        points = np.asarray(subject_draws(self.hierarchy, self.geometry.sketch, chosen))
        spread = np.exp(self.hierarchy.split(draws.mean(0))[1])
        # Few draws of many parameters give a noisy covariance, so it leans on the last one.
        trust = len(draws) / (len(draws) + 4 * len(root))
        covariance = np.atleast_2d(np.cov(draws[:, : len(root)].T))
        root = np.linalg.cholesky(trust * covariance + (1 - trust) * root @ root.T)
        sketch = self._sketch(points, spread)
        self.geometry = Geometry(sketch if self._solvable(sketch) else self.geometry.sketch, root)
        return points

    def run(self, iterations: int = STRETCH, acceptance: float = 0.0) -> Arrays:
        early = self.stretches < len(WARM_UP)
        plan = Plan(iterations, self.step_size, acceptance, self.seed, self.stretches, early)
        count, devices = len(self.positions), jax.local_device_count()
        together = devices if on_cpu() else -(-count // devices) * devices
        batches = np.resize(np.arange(count), (-(-count // together), together))
        target = Target(self.hierarchy, self.guide and self.hierarchy.with_problem(self.guide))
        jobs = [(target, self.geometry, plan, self.positions[b], b) for b in batches]
        if (
            self.pieces.client is None
            and (shape := jax.tree.structure(target)) not in self._compiled
        ):
            # Compiled here, once, and not by every thread.
            self._compiled.add(shape)
            advance(target, self.geometry, plan._replace(iterations=0), *jobs[0][3:])
        parts = self.pieces.map(f"stretch{self.stretches}", advance, jobs, side_by_side=True)
        found = {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}
        self.positions, self.stretches = found["position"][:, -1], self.stretches + 1
        self.step_size = float(np.median(found.pop("step_size")))
        return found

    def _sketch(self, points: np.ndarray, spread: np.ndarray) -> Sketch:
        width = points.shape[2]

        def measured(point: np.ndarray) -> list[np.ndarray]:
            found = measure(self.subjects, self.subjects.padded(point), second_order=False)
            parts = found.subject_scores[:, :width], found.information[:, :width, :width]
            return [np.where(np.isfinite(part), part, 0) for part in parts]

        scores, information = map(np.array, zip(*across_cores(measured, points), strict=True))
        return fit_sketch(points, scores, information, np.asarray(self.hierarchy.scale(spread)))


@jax.jit
def subject_draws(
    hierarchy: Hierarchy, sketch: Sketch, positions: Float[np.ndarray, "draw position"]
) -> Float[Array, "draw subject position"]:
    return jax.lax.map(lambda position: hierarchy.subjects_at(position, sketch), positions)
