"""Value and gradient through 2,000 displays on one core, each solver at the same measured error."""

from benchmarks.common import ROOT, best_time, one_core, row, table, timed

one_core()

import shutil
import subprocess
import tempfile
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.peers import stan
from jaxcode.analysis.trajectories import note_trajectories
from jaxcode.dynamics.beliefs import Display

COUNT, ERROR, POINT = 2000, 1e-5, np.array([1.0, 500.0])
TOLERANCES = 10.0 ** -np.arange(4.5, 10, 0.5)
random = np.random.default_rng(0)
SIMILARITY = np.column_stack(
    [random.uniform(0, 0.5, (COUNT, 3)), random.uniform(0.55, 0.95, COUNT)]
)
TIME = random.uniform(0.3, 2.5, COUNT)


def ours(point, tolerance):
    dynamics = jc.models.search(tolerance=tolerance).task.searcher.dynamics
    dynamics = eqx.tree_at(lambda d: (d.law.alpha.value, d.law.beta.value), dynamics, tuple(point))
    return dynamics.solve(TIME, Display(SIMILARITY.T, SIMILARITY.T > -2)).precision


def vmapped(point, tolerance):
    def lag(t, w, similarity):
        k = jnp.maximum(point[0] * t + w, 1e-8)
        normaliser = k + jnp.log(-jnp.expm1(-2 * k) / (2 * k))
        return (
            point[1] * jnp.var(jax.nn.sigmoid(k * similarity - normaliser - np.log(3)), ddof=1) - w
        )

    def solve(similarity, time):
        controller = diffrax.PIDController(tolerance, tolerance / 10)
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lag),
            diffrax.Tsit5(),
            0,
            time,
            None,
            0.0,
            similarity,
            stepsize_controller=controller,
            adjoint=diffrax.ForwardMode(),
        )
        return point[0] * time + found.ys[0]

    return jax.vmap(solve)(SIMILARITY, TIME)


def in_jax(precisions, derivative):
    def attempt(tolerance):
        def mean(point):
            found = precisions(point, float(tolerance))
            return found.mean(), found

        function = jax.jit(derivative(mean, has_aux=True))
        (_, found), first = timed(function, POINT)
        return found, best_time(lambda: jax.block_until_ready(function(POINT))), first

    return attempt


def in_stan(program, compiling):
    def attempt(tolerance):
        folder = Path(program.exe_file).parent / str(tolerance)
        data = {"N": COUNT, "similarity": SIMILARITY, "time": TIME, "tolerance": tolerance}
        still = dict(iter_warmup=0, adapt_engaged=False, max_treedepth=4, step_size=1e-13)
        inits = {"alpha": POINT[0], "beta": POINT[1]}
        fit = program.sample(
            data,
            chains=1,
            inits=inits,
            iter_sampling=4,
            sig_figs=16,
            save_profile=True,
            output_dir=folder,
            show_progress=False,
            **still,
        )
        profile = pd.read_csv(next(folder.glob("*profile*"))).iloc[0]
        # Averaging in the few cheap calls without derivatives errs in Stan's favour.
        calls = profile["autodiff_calls"] + profile["no_autodiff_calls"]
        return fit.stan_variable("kappa")[0], profile["total_time"] / calls, compiling

    return attempt


def main(folder):
    exact = jax.jit(vmapped, static_argnums=1)(POINT, 1e-12)
    solvers = {"jaxcode": in_jax(ours, jax.grad), "Diffrax, vmapped": in_jax(vmapped, jax.jacfwd)}
    times = []
    if found := stan.compiled("dynamics", folder):
        solvers["Stan, ode_rk45"] = in_stan(*found)
    table("2,000 displays", "Tolerance", "Worst error", "Compile s", "Run ms", "Times jaxcode's")
    for name, attempt in solvers.items():
        for tolerance in TOLERANCES:
            precision, seconds, compiling = attempt(tolerance)
            if (error := float(np.abs(precision / exact - 1).max())) < ERROR:
                break
        times.append(seconds)
        row(name, tolerance, error, compiling, 1e3 * seconds, seconds / times[0])

    table("The note's 16 simulations", "Compile s", "Run ms")
    model = jc.models.search().fix(alpha=1, beta=500)
    first = timed(note_trajectories, model, points=26)[1]
    row("jaxcode, as tables", first, 1e3 * best_time(lambda: note_trajectories(model, points=26)))
    script = ["Rscript", ROOT / "benchmarks/peers/dynamics.R"]
    done = shutil.which("Rscript") and subprocess.run(script, capture_output=True, text=True)
    row(
        "R, deSolve",
        "",
        1e3 * float(done.stdout) if done and done.stdout else "skipped: not installed",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(name)
