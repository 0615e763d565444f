"""Least effective samples a second over the group's values, warm-up included.

Every sampler is a new process with the same priors and cores, and four chains. A peer's draws are
doubled until it mixes as jaxcode requires, and only that last run is timed. Name peers to run only
those. Set PYMC_PYTHON to a Python with PyMC and nutpie, and CMDSTAN to a CmdStan folder.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxcode as jc
from benchmarks.common import process, row, table, timed
from benchmarks.peers import direct
from jaxcode.execution.devices import count_cores
from jaxcode.results.diagnostics import mixing, well_mixed

SEEDS = (0, 1, 2)
FIRST_DRAWS, MOST_DRAWS = 1000, 4000


def with_jaxcode(path, seed, output):
    compiling = []
    jax.monitoring.register_event_time_span_listener(lambda _, *span, **__: compiling.append(span))
    trials = jc.read_trials(path, range=(10, 99.99))
    model = jc.models.efficient(trials.range, 3)
    posterior, seconds = timed(jc.sample, model, trials, "prior", seed=int(seed))
    own = posterior.tree["posterior"]
    noise = np.stack([own[name] for name in model.parameters["name"][:3]], axis=3).reshape(4, -1, 9)
    spreads = [own[name] for name in ("noise_spread", "noise_spread_by_term", "p_spread")]
    np.save(output, np.dstack([np.log(noise), np.log(own["p"]), *spreads]))
    # Spans nest and overlap, so each counts only for what lies beyond the earlier ones.
    starts, ends = np.array(sorted(compiling)).T
    ends = np.maximum.accumulate(ends)
    compiling = np.sum(ends - np.maximum(starts, np.r_[0, ends[:-1]]))
    print(json.dumps([compiling, seconds - compiling, posterior.checks["divergences"]]))


def measure(folder, *arguments, python=sys.executable):
    (compiling, seconds, divergences), whole, memory = process("-m", *arguments, python=python)
    draws = np.load(folder / "draws.npy")
    checks = mixing(draws)
    least = checks["ess_bulk"].min()
    figures = [draws.shape[1], compiling, seconds, memory, least, least / seconds, least / whole]
    return figures, draws, checks, well_mixed(checks).all() and not divergences


def peer(folder, module, data, seed, python):
    draws = FIRST_DRAWS
    while True:
        line = (
            f"benchmarks.peers.{module}",
            data,
            seed,
            draws,
            folder / "draws.npy",
            count_cores(),
        )
        run = measure(folder, *line, python=python)
        # More draws cure slow mixing, but no divergence.
        if well_mixed(run[2]).all() or (draws := 2 * draws) > MOST_DRAWS:
            return run


def main(folder):
    trials, csv, sums = jc.analysis.averaging_experiment(), folder / "t.csv", folder / "sums.npz"
    trials.to_frame().to_csv(csv, index=False)
    table(
        *("Sampler", "Seed", "Draws", "Compile s", "Run s", "Peak MB", "Least ESS"),
        *("ESS/s, compiled", "ESS/s, whole", "R-hat", "Passed", "Gap in means, in MC errors"),
    )
    reference = []

    def show(name, seed, figures, draws, checks, passed):
        mean, error = draws.mean((0, 1)), draws.var((0, 1)) / checks["ess_bulk"]
        reference.append((mean, error, draws))
        gap = np.max(np.abs(mean - reference[0][0]) / np.sqrt(error + reference[0][1]))
        row(name, seed, *figures, f"{checks['r_hat'].max():.3f}", passed, gap)

    for seed in SEEDS:
        line = ("benchmarks.sampling", "jaxcode", csv, seed, folder / "draws.npy")
        show("jaxcode", seed, *measure(folder, *line))
    # Stan and nutpie are handed the posterior's own covariance, at no charge.
    group = reference[0][2].reshape(-1, 13)
    group = np.hstack([group[:, :10], np.log(group[:, 10:])])
    root = np.linalg.cholesky(np.cov(group.T))
    np.savez(sums, **direct.summed_data(trials), centre=group.mean(0), root=root)
    peers = {
        "NumPyro": ("with_numpyro", csv, SEEDS, sys.executable),
        "nutpie": ("with_nutpie", sums, SEEDS[:1], os.environ.get("PYMC_PYTHON")),
        "CmdStan": ("with_stan", sums, SEEDS[:1], "CMDSTAN" in os.environ and sys.executable),
    }
    for name in sys.argv[1:] or peers:
        module, data, seeds, python = peers[name]
        if not python:
            print(f"{name} is skipped: its variable is not set.")
        for seed in seeds if python else ():
            show(name, seed, *peer(folder, module, data, seed, python))


if __name__ == "__main__":
    if sys.argv[1:2] == ["jaxcode"]:
        with_jaxcode(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
