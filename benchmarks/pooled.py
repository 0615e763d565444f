"""The pooled analysis as a whole process, beside NumPy and SciPy from the same starts."""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import jaxcode as jc
from benchmarks.common import process, row, table
from jaxcode.analysis.paper import fit_all


def main(folder):
    from benchmarks import replay
    from jaxcode.execution.devices import count_cores

    trials = jc.analysis.averaging_experiment()
    trials.to_frame().to_csv(folder / "trials.csv", index=False)
    with replay.recording() as calls:
        fit_all(trials, "prior")
    fits, ours = {}, {}
    for bound, jobs, tolerance, _, optima in calls:
        own = fits.setdefault(
            bound, replay.spec(bound) | {"cells": replay.cells(bound), "starts": []}
        )
        own["starts"] += list(jobs.start[:, : bound.coefficients.sizes[0]]) * (tolerance > 1e-6)
        ours[bound] = min([ours.get(bound, np.inf), *optima.loss])
    work = replay.arrays(trials) | {"fits": list(fits.values()), "cores": count_cores()}
    (folder / "work").write_bytes(pickle.dumps(work))
    print(f"{len(fits)} models and orders, {sum(len(f['starts']) for f in fits.values())} starts")

    table(
        "Pooled analysis", "Seconds", "Peak MB", "Times jaxcode's first run", "Optima worse, better"
    )
    line = ("-m", "benchmarks.pooled", folder / "trials.csv")
    _, first, memory = process(*line, cache=folder / "cache")
    row("jaxcode, first run", first, memory, 1.0, "")
    _, seconds, memory = process(*line, cache=folder / "cache")
    row("jaxcode, compilations reused", seconds, memory, seconds / first, "")
    losses, seconds, memory = process(
        "-m", "benchmarks.peers.comparison", "pooled", folder / "work"
    )
    gap = np.array(losses) - list(ours.values())
    optima = f"{np.sum(gap > 0.01)}, {np.sum(gap < -0.01)} (by at most {-gap.min():.2g})"
    row("SciPy, summed bases, a process on each core", seconds, memory, seconds / first, optima)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        jc.use_cache()
        print(
            [each.bic for each in fit_all(jc.read_trials(sys.argv[1], range=(10, 99.99)), "prior")]
        )
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
