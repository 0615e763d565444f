"""On one core: ranking the dynamics' parameters beside SALib, and recovery beside a SciPy loop."""

from benchmarks.common import one_core, row, table, timed

one_core()

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.optimize import minimize

import jaxcode as jc
from benchmarks import replay
from benchmarks.peers import comparison
from jaxcode.analysis.probes import probe

# Every parameter of the dynamics, within 30% of the note's value, or within 0.3 or 0.1 of its zero.
RANGES = {
    "initial_precision": (0, 0.3),
    "alpha": (0.7, 1.3),
    "beta": (350, 650),
    "tau": (0.7, 1.3),
    "dimensions": (2.1, 3.9),
    "prior_odds": (2.1, 3.9),
    "match_value": (0.7, 1.3),
    "nonmatch_value": (-0.1, 0.1),
}
SEEDS = range(1, 5)


def stable(rank):
    """The fewest points at which five seeds give one ranking, that ranking, and one run's time."""
    for points in 2 ** np.arange(4, 10):
        ranking, seconds = timed(rank, int(points), 0)
        if all(rank(int(points), seed) == ranking for seed in SEEDS):
            return int(points), ", ".join(ranking), timed(rank, int(points), 0)[1]
    return f"not stable at {points}", ", ".join(ranking), seconds


def ranking():
    model = (
        jc.models.search(times=(2.5,), lapse=False, dimensions="free")
        .fix(temperature=1)
        .free(*RANGES)
    )
    model = model.with_priors(
        **{name: dist.Uniform(*map(float, ends)) for name, ends in RANGES.items()}
    )

    def ours(points, seed):
        return tuple(
            jc.analysis.global_sensitivity(model, "precision", points=points, seed=seed)["name"]
        )

    table("A stable ranking", "Base points", "Ranking", "Seconds")
    row("jaxcode", *stable(ours))
    try:
        from SALib.analyze import sobol as analysis
        from SALib.sample import finite_diff, morris
        from SALib.sample import sobol as design
    except ImportError:
        return print("SALib is skipped: it is not installed.")
    function = probe(model, None, "precision", None, None, with_fixed=False).function
    evaluate = jax.jit(lambda points: jax.lax.map(lambda x: function(x), points))
    problem = {"num_vars": len(RANGES), "names": list(RANGES), "bounds": list(RANGES.values())}

    def theirs(points, seed):
        curves = np.asarray(
            evaluate(design.sample(problem, points, calc_second_order=False, seed=seed))
        )
        # SALib's own estimator, without its bootstrap, summed over the curve as jaxcode's is.
        a, _, mixed, _ = zip(
            *(analysis.separate_output_values(y, len(RANGES), points, False) for y in curves.T),
            strict=True,
        )
        totals = ((np.array(a)[..., None] - np.array(mixed)) ** 2).sum((0, 1))
        return tuple(np.array(problem["names"])[np.argsort(-totals)])

    def by_steps(sample):
        """Mean squared slopes between the rows of a design that differ in one parameter."""

        def rank(points, seed):
            rows = sample(points, seed).reshape(points, -1, len(RANGES))
            curves = np.asarray(evaluate(np.vstack(rows))).reshape(*rows.shape[:2], -1)
            stepwise = np.count_nonzero(rows[0, 2] - rows[0, 1]) == 1
            steps, rises = (
                x[:, 1:] - (x[:, :-1] if stepwise else x[:, :1]) for x in (rows, curves)
            )
            steps = steps / np.ptp(problem["bounds"], axis=1)
            squares = np.sum(rises**2, axis=2) / np.sum(steps**2, axis=2)
            totals = np.einsum("ps,psk->k", squares, steps != 0)
            return tuple(np.array(problem["names"])[np.argsort(-totals)])

        return rank

    row("SALib, Sobol", *stable(theirs))
    row("SALib, Morris", *stable(by_steps(lambda n, seed: morris.sample(problem, n, seed=seed))))
    differences = by_steps(
        lambda n, seed: finite_diff.sample(problem, n, 1e-3, seed, 1024 * (1 + seed))
    )
    row("SALib, derivatives", *stable(differences))


def recovery():
    design = jc.analysis.averaging_design(subjects=1, trials=200)
    model = jc.models.noise(design.range, 3).set(noise=np.ptp(design.range) / 4)
    first = timed(jc.analysis.recover, model, design, runs=1000)[1]
    with replay.recording() as calls:
        seconds = timed(jc.analysis.recover, model, design, runs=1000)[1]
    spent, ours, theirs = 0, {}, {}
    for problem, jobs, tolerance, _, optima in calls:
        work, spec = replay.arrays(problem.trials), replay.spec(problem)
        for unit, start, loss in zip(jobs.unit, jobs.start, optima.loss, strict=True):
            key = (problem, unit)
            ours[key] = min(ours.get(key, np.inf), loss)
            if tolerance > 1e-6:
                cells = comparison.cells_of(work, spec, replay.cells(problem, unit))
                found, own = timed(
                    minimize, comparison.objective, start[:3], (cells,), "L-BFGS-B", jac=True
                )
                spent, theirs[key] = spent + own, min(theirs.get(key, np.inf), found.fun)
    gap = np.array([theirs[key] - ours[key] for key in ours])
    table("1,000 recovery fits", "Compile s", "Run s", "Times jaxcode's", "Optima worse, better")
    row("jaxcode, with simulation and standard errors", first - seconds, seconds, 1.0, "")
    row(
        "SciPy, analytic gradients, fits alone",
        "",
        spent,
        spent / seconds,
        f"{np.sum(gap > 0.01)}, {np.sum(gap < -0.01)}",
    )


if __name__ == "__main__":
    np.seterr(all="ignore")
    ranking()
    recovery()
