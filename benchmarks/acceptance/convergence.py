"""`jaxcode sample` passes its checks on three seeds, whose intervals agree."""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats
from arviz_stats.base.array import array_stats

import jaxcode as jc
from benchmarks.cases import OPTIONS, PUBLISHED, simulated_file
from benchmarks.common import command, data_folder, row, table

SIMULATED = {
    "five_subjects": ("comparison", 5, 174, "--model efficient"),
    "search": ("search", 8, 150, OPTIONS["search"]),
}
FALSE_ALARMS = 0.01


def interval_ends(posterior):
    """Of the group's values and spreads, with their Monte Carlo errors."""
    draws = posterior.draws[:, posterior.rows["level"] != "subject"]
    draws = draws.reshape(posterior.checks["chains"], -1, draws.shape[1])
    errors = [array_stats.mcse(draws, 0, 1, "quantile", share) for share in (0.025, 0.975)]
    return np.quantile(draws, [0.025, 0.975], axis=(0, 1)), np.array(errors)


def sampled(name, folder):
    if name in SIMULATED:
        *shape, options = SIMULATED[name]
        data = simulated_file(*shape, folder / "t.csv")
    else:
        data, options = data_folder() / f"{name}.csv", PUBLISHED[name]
    table(name, "Draws", "R-hat", "Least ESS", "In the tails", "Divergences", "Seconds", "Peak MB")
    for seed in range(3):
        # Seed 0 is a first run, and the others reuse its compilations.
        cost = command(f"sample {data} {options} --seed {seed}", folder / "out", folder / "cache")
        checks = (posterior := jc.load(folder / "out")).checks
        counts = (checks[key] for key in ("min_ess_bulk", "min_ess_tail", "divergences"))
        label = f"seed {seed}" + ", FAILED" * (not posterior.converged)
        row(label, checks["draws"], f"{checks['max_r_hat']:.4f}", *counts, *cost)
        yield posterior


def check(name):
    if name not in SIMULATED and data_folder() is None:
        print(f"{name} is skipped: JAXCODE_DATA is not set.")
        return True
    with tempfile.TemporaryDirectory() as folder:
        posteriors = list(sampled(name, Path(folder)))
    pairs = itertools.combinations(map(interval_ends, posteriors), 2)
    gaps = np.abs([(a - b) / np.hypot(one, other) for (a, one), (b, other) in pairs])
    most = scipy.stats.norm.isf(FALSE_ALARMS / 2 / gaps.size)
    print(
        f"{gaps.size} gaps between intervals' ends, in Monte Carlo errors: root mean square "
        f"{np.sqrt(np.mean(gaps**2)):.2f}, largest {gaps.max():.1f} (at most {most:.1f})"
    )
    return all(posterior.converged for posterior in posteriors) and gaps.max() <= most


NAMES = ["averaging_simulated", "spitzer2017", "cheyette2019", "noel2021", *SIMULATED]
CHECKS = {name: functools.partial(check, name) for name in NAMES}
