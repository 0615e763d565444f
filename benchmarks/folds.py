"""The 3,700 cross-validation fits on one core, beside SciPy loops from the same starts."""

from benchmarks.common import one_core, process, row, table, timed

one_core()

import dataclasses
import pickle
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from scipy.optimize import minimize

import jaxcode as jc
from benchmarks import replay
from benchmarks.peers import comparison
from jaxcode.analysis.paper import NAMES
from jaxcode.fitting import optimise
from jaxcode.fitting.jobs import solve

PRIOR_SD = {"t": 1.0, "n": 1.25, "p": 0.75}


def cross_validate_all(trials):
    trials = trials.grouped_by("prior")
    models = [jc.models.for_trials(name, trials, capacity=4) for name in NAMES]
    return [
        jc.cross_validate(model, trials, by).score for model in models for by in (None, "prior")
    ]


def peer_work(trials, calls):
    fits = []
    for bound, jobs, *_ in calls:
        table, own = bound.coefficients.table, []
        sds = table["name"].str[0].map(PRIOR_SD).to_numpy()
        for job in jobs:
            included = bound.blocks.unpack(job.weights) > 0
            sd = sds[table["unit"] == job.unit]
            own.append((replay.cells(bound, job.unit, included), sd, job.start[: len(sd)]))
        fits.append(replay.spec(bound) | {"jobs": own})
    return replay.arrays(trials) | {"fits": fits}


def finite_differences(work):
    """Only the minimisations are timed, not the summing of bases."""
    losses, seconds = [], 0
    for spec in work["fits"]:
        for cells, sd, start in spec["jobs"]:
            arguments = (comparison.cells_of(work, spec, cells), sd, False)
            found, spent = timed(minimize, comparison.objective, start, arguments, "L-BFGS-B")
            losses, seconds = [*losses, found.fun], seconds + spent
    return losses, seconds


def compiled_gradient(calls):
    losses, seconds, compiled = [], 0, {}
    for bound, jobs, *_ in calls:
        for job in jobs:
            size, blocks = bound.coefficients.sizes[job.unit], bound.blocks_of(job.unit)[1]
            own = jax.tree.map(
                lambda x: x[0], bound.objectives(np.array([job.unit]), [job.weights], blocks)
            )
            own = dataclasses.replace(own, reach=own.reach[:size])
            leaves, shape = jax.tree.flatten(jax.device_put((bound.linked, own)))

            def flat(leaves, u, shape=shape):
                task, objective = jax.tree.unflatten(shape, leaves)
                value, gradient, _ = objective.value_and_grad(task, u)
                return jax.numpy.append(gradient, value)

            function = compiled.setdefault(shape, jax.jit(flat))

            def loss(u, function=function, leaves=leaves):
                found = np.asarray(function(leaves, u))
                return found[-1], found[:-1]

            loss(job.start[:size])
            found, spent = timed(minimize, loss, job.start[:size], jac=True, method="L-BFGS-B")
            losses, seconds = [*losses, found.fun], seconds + spent
    return losses, seconds


def main(folder):
    trials = jc.analysis.averaging_experiment()
    with replay.recording() as calls:
        cross_validate_all(trials)
    calls = [call for call in calls if call[0].per_subject]
    ours, work = np.array([o.loss for call in calls for o in call[4]]), peer_work(trials, calls)
    seconds = min(timed(lambda: [solve(*call[:4]) for call in calls])[1] for _ in range(3))
    table(
        f"{len(ours):,} fits, once compiled", "Seconds", "Times jaxcode's", "Optima worse, better"
    )
    row("jaxcode", seconds, 1.0, "")
    peers = {
        "finite differences": finite_differences(work),
        "jaxcode's gradient": compiled_gradient(calls),
    }
    for name, (losses, spent) in peers.items():
        gap = np.array(losses) - ours
        row(
            f"SciPy, {name}", spent, spent / seconds, f"{np.sum(gap > 0.01)}, {np.sum(gap < -0.01)}"
        )

    (folder / "work").write_bytes(pickle.dumps(work))
    table("Whole process", "Seconds", "Peak MB", "Compilations of the optimiser")
    row(
        "SciPy, finite differences, starts given",
        *process("-m", "benchmarks.peers.comparison", "folds", folder / "work")[1:],
        "",
    )
    for subjects in (37, 370):
        (count,), seconds, memory = process("-m", "benchmarks.folds", subjects)
        row(f"jaxcode, {subjects} subjects, finding its starts", seconds, memory, count)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        cross_validate_all(jc.analysis.averaging_experiment(int(sys.argv[1])))
        print([optimise._advance._cache_size()])
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
