"""Warm-up and sampling, as stretches between which the geometry is improved and work is saved."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.devices import on_cpu
from jaxcode.inference.bayes.chains import STRETCH, Geometry, Plan, advance, split_position
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.sketches import Sketch, fit_sketch, flat_sketch
from jaxcode.inference.curvature import measure
from jaxcode.inference.pieces import Arrays, Pieces
from jaxcode.inference.problem import Problem
from jaxcode.runtime import across_cores

WARM_UP = (30, 50, 100)
SETTLING = 50
FIRST_SPREAD = 0.3
SKETCHED_DRAWS = 48


@dataclasses.dataclass
class Sampler:
    """Every step follows from the seed, so replaying saved stretches resumes a run exactly."""

    hierarchy: Hierarchy
    subjects: Problem
    pieces: Pieces
    seed: int
    geometry: Geometry = dataclasses.field(init=False)
    positions: Float[np.ndarray, "chain position"] = dataclasses.field(init=False)
    step_size: float = 0.25
    stretches: int = 0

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

        variance = FIRST_SPREAD**2 * np.asarray(hierarchy.varies)[:, None]
        curvature, level = np.asarray(sketch.curvature), np.asarray(hierarchy.level)
        marginal = np.linalg.solve(np.eye(level.shape[1]) + curvature * variance, curvature)
        precision = np.diag(np.r_[np.ones(len(mode)), np.full(len(log_spread), 8.0)])
        np.add.at(precision, (level[:, :, None], level[:, None]), marginal)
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
        spread = np.exp(split_position(self.hierarchy, draws.mean(0))[1])
        # Few draws of many parameters give a noisy covariance, so it leans on the last one.
        trust = len(draws) / (len(draws) + 4 * len(root))
        covariance = np.atleast_2d(np.cov(draws[:, : len(root)].T))
        root = np.linalg.cholesky(trust * covariance + (1 - trust) * root @ root.T)
        sketch = self._sketch(points, spread)
        self.geometry = Geometry(sketch if self._solvable(sketch) else self.geometry.sketch, root)
        return points

    def run(self, iterations: int = STRETCH, target: float = 0.0) -> Arrays:
        plan = Plan(iterations, self.step_size, target, self.seed, self.stretches)
        count, devices = len(self.positions), jax.local_device_count()
        together = devices if on_cpu() else -(-count // devices) * devices
        batches = np.resize(np.arange(count), (-(-count // together), together))
        jobs = [(self.hierarchy, self.geometry, plan, self.positions[b], b) for b in batches]
        if self.pieces.client is None:
            # Compiled here, once, and not by every thread.
            advance(self.hierarchy, self.geometry, plan._replace(iterations=0), *jobs[0][3:])
        parts = self.pieces.map(f"stretch{self.stretches}", advance, jobs, side_by_side=True)
        found = {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}
        self.positions, self.stretches = found["position"][:, -1], self.stretches + 1
        self.step_size = float(np.median(found.pop("step_size")))
        return found

    def _sketch(self, points: np.ndarray, spread: np.ndarray) -> Sketch:
        width = points.shape[2]

        def measured(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = measure(self.subjects, self.subjects.padded(point), second_order=False)
            parts = found.subject_scores[:, :width], found.information[:, :width, :width]
            return np.nan_to_num(parts[0], posinf=0, neginf=0), np.nan_to_num(
                parts[1], posinf=0, neginf=0
            )

        scores, information = map(np.array, zip(*across_cores(measured, points), strict=True))
        return fit_sketch(points, scores, information, np.asarray(self.hierarchy.scale(spread)))


@jax.jit
def subject_draws(
    hierarchy: Hierarchy, sketch: Sketch, positions: Float[np.ndarray, "draw position"]
) -> Float[Array, "draw subject position"]:
    def one(position: Array) -> Array:
        group, log_spread, offsets = split_position(hierarchy, position)
        return hierarchy.subject_coordinates(group, jnp.exp(log_spread), offsets, sketch)[0]

    return jax.lax.map(one, positions)
