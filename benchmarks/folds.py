"""The 3,700 cross-validation fits on one core, beside SciPy loops from the same starts."""

from benchmarks.common import one_core, process, row, table, timed

one_core()

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import jaxcode as jc
from benchmarks import replay
from benchmarks.peers import comparison
from jaxcode.analysis.paper import NAMES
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
        for unit, start, fold in zip(*jobs[:3], strict=True):
            included = bound.blocks.unpack(jobs.weights[fold]) > 0
            sd = sds[table["unit"] == unit]
            own.append((replay.cells(bound, unit, included), sd, start[: len(sd)]))
        fits.append(replay.spec(bound) | {"jobs": own})
    return replay.arrays(trials) | {"fits": fits}


def analytic_gradient(work):
    """Only the minimisations are timed, not the summing of bases."""
    losses, seconds = [], 0
    for spec in work["fits"]:
        for cells, sd, start in spec["jobs"]:
            arguments = (comparison.cells_of(work, spec, cells), sd)
            found, spent = timed(minimize, comparison.objective, start, arguments, "L-BFGS-B", True)
            losses, seconds = [*losses, found.fun], seconds + spent
    return losses, seconds


def main(folder):
    trials = jc.analysis.averaging_experiment()
    with replay.recording() as calls:
        cross_validate_all(trials)
    calls = [call for call in calls if call[0].per_subject]
    ours, work = np.concatenate([call[4].loss for call in calls]), peer_work(trials, calls)
    seconds = min(timed(lambda: [solve(*call[:4]) for call in calls])[1] for _ in range(3))
    table(
        f"{len(ours):,} fits, once compiled", "Seconds", "Times jaxcode's", "Optima worse, better"
    )
    row("jaxcode", seconds, 1.0, "")
    losses, spent = analytic_gradient(work)
    gap = np.array(losses) - ours
    row("SciPy", spent, spent / seconds, f"{np.sum(gap > 0.01)}, {np.sum(gap < -0.01)}")

    (folder / "work").write_bytes(pickle.dumps(work))
    table("Whole process", "Seconds", "Peak MB")
    row(
        "SciPy, starts given",
        *process("-m", "benchmarks.peers.comparison", "folds", folder / "work")[1:],
    )
    for subjects in (37, 370):
        _, seconds, memory = process("-m", "benchmarks.folds", subjects)
        row(f"jaxcode, {subjects} subjects, finding its starts", seconds, memory)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(cross_validate_all(jc.analysis.averaging_experiment(int(sys.argv[1]))))
    else:
        np.seterr(all="ignore")
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
