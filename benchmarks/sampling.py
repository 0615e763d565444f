"""Least effective samples a second over the group parameters, warm-up included.

Every sampler has the same priors and cores, four chains, and starts at the pooled fit. Set
PYMC_PYTHON to a Python with PyMC and nutpie, if this one has none. Name peers (NumPyro, PyMC,
CmdStan) to run only those.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS, init_to_value

import jaxcode as jc
from benchmarks.common import process, row, table, timed
from benchmarks.peers import direct, stan
from jaxcode.execution.threads import across_cores, count_cores
from jaxcode.results.diagnostics import mixing, well_mixed

ITERATIONS, DRAWS = 300, 750


def natural(draws):
    noise = np.exp(draws["log_noise"]).reshape(4, -1, 9)
    return np.concatenate([noise, np.exp(draws["log_p"])[..., None], draws["spread"]], axis=2)


def with_jaxcode(model, trials):
    first = timed(jc.sample, model, trials, "prior", seed=1)[1]
    posterior, seconds = timed(jc.sample, model, trials, "prior")
    own = posterior.tree["posterior"]
    noise = np.stack([own[name] for name in model.parameters["name"][:3]], axis=3).reshape(4, -1, 9)
    rest = np.dstack([own[k] for k in ("p", "noise_spread", "noise_spread_by_term", "p_spread")])
    return (
        np.concatenate([noise, rest], axis=2),
        first - seconds,
        seconds,
        posterior.checks["divergences"],
    )


def with_numpyro(data, starts):
    @jax.jit
    def chain(key):
        kernel = NUTS(
            lambda: direct.hierarchical(data),
            dense_mass=[("log_noise", "log_p", "spread")],
            max_tree_depth=(6, 10),
            init_strategy=init_to_value(values=starts),
        )
        sampler = MCMC(kernel, num_warmup=220, num_samples=DRAWS, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples() | sampler.get_extra_fields()

    program, compiling = timed(lambda: chain.lower(jax.random.key(0)).compile())
    chains, seconds = timed(
        list, across_cores(lambda n: jax.device_get(program(jax.random.key(n))), range(4))
    )
    draws = {name: np.stack([each[name] for each in chains]) for name in chains[0]}
    return natural(draws), compiling, seconds, int(draws["diverging"].sum())


def with_stan(data, starts, folder):
    if not (found := stan.compiled("efficient", folder)):
        return None
    sizes = {"blocks": len(data["prior"]), "subjects": data["subject"].max() + 1}
    data = data | sizes | {name: data[name] + 1 for name in ("subject", "prior")}
    lengths = {"iter_warmup": ITERATIONS, "iter_sampling": ITERATIONS, "seed": 0}
    fit, seconds = timed(
        found[0].sample,
        data,
        chains=4,
        parallel_chains=count_cores(),
        inits=starts,
        show_progress=False,
        **lengths,
    )
    draws = {k: x.reshape(4, ITERATIONS, *x.shape[1:]) for k, x in fit.stan_variables().items()}
    return natural(draws), found[1], seconds, int(fit.divergences.sum())


def with_nutpie(data, starts, folder):
    python = os.environ.get("PYMC_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import pymc, nutpie"], capture_output=True).returncode:
        return print("PyMC is skipped: it or nutpie is not installed.")
    np.savez(folder / "pymc.npz", **data, **starts)
    line = ("-m", "benchmarks.peers.with_nutpie", folder / "pymc.npz", count_cores(), ITERATIONS)
    figures = process(*line, python=python)[0]
    return natural(np.load(folder / "pymc.npz")), *figures


def main(folder):
    trials = jc.analysis.averaging_experiment()
    model, data = jc.models.efficient(trials.range, 3), direct.summed_data(trials)
    mode = jc.fit(model, trials, "prior", priors=True).parameters
    is_p, log_mode = (mode["name"] == "p").to_numpy(), np.log(mode["estimate"].to_numpy(float))
    starts = {
        "log_noise": log_mode[~is_p].reshape(3, 3),
        "log_p": log_mode[is_p][0],
        "spread": np.full(3, 0.3),
    }
    starts |= {"noise_offset": np.zeros((len(data["prior"]), 3)), "p_offset": np.zeros(37)}
    starts["shared_offset"] = np.zeros((37, 3))
    runs = {
        "jaxcode": lambda: with_jaxcode(model, trials),
        "NumPyro": lambda: with_numpyro(data, starts),
        "PyMC with nutpie": lambda: with_nutpie(data, starts, folder),
        "CmdStan": lambda: with_stan(data, starts, folder),
    }
    table(
        "Sampler",
        "Compile s",
        "Run s",
        "Least ESS",
        "R-hat",
        "Divergences",
        "ESS/s",
        "jaxcode's lead",
        "Largest gap in means, in MC errors",
    )
    ours = None
    for name, run in runs.items():
        wanted = name == "jaxcode" or len(sys.argv) == 1 or name.split()[0] in sys.argv
        if wanted and (found := run()):
            draws, compiling, seconds, divergences = found
            checks = mixing(draws)
            least, error = checks["ess_bulk"].min(), draws.var((0, 1)) / checks["ess_bulk"]
            ours = ours or (least / seconds, draws.mean((0, 1)), error)
            gap = np.max(np.abs(draws.mean((0, 1)) - ours[1]) / np.sqrt(error + ours[2]))
            # The rate of a run that has not converged is no figure to be ahead of.
            passed = well_mixed(checks).all() and not divergences
            r_hat = f"{checks['r_hat'].max():.3f}"
            row(
                name,
                compiling,
                seconds,
                least,
                r_hat,
                divergences,
                least / seconds,
                ours[0] * seconds / least if passed else "not converged",
                gap,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
