"""The gradient of `bayesian`'s hierarchy on Cheyette's estimates, in any release, on one core."""

import json
import os
import sys
import time
import timeit

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax
import numpy as np
from numpyro.infer.util import log_density

import jaxcode as jc

VALUES = {"prior_exponent": 4.3, "p": 5.5, "initial_precision": 161.0, "alpha": 78.0}
VALUES |= {"motor_noise": 0.12, "lapse": 0.01}
trials = jc.read_trials(
    sys.argv[1],
    task="estimation",
    stimulus="shown",
    response="estimate",
    time="duration",
    scale="log",
)
sites = {name: np.array([value]) for name, value in VALUES.items()}
sites |= {"spread": np.full(6, 0.2), "offsets": np.random.default_rng(0).normal(size=6 * 26)}


def hierarchy(grid, surrogate=False):
    times = np.unique(trials.inputs["time"]).tolist()
    task = jc.models.bayesian((4, 450, "log"), precision="linear", times=times, grid=grid).task
    model = jc.numpyro_model(task.coarsened() if surrogate else task, trials)
    if surrogate:
        vars(model).update(single_precision=True)
    return jax.device_put(model)


def density(sites, model):
    return log_density(model, (), {}, sites)[0]


def measured(cells, model, exact):
    function, start = jax.jit(jax.value_and_grad(density)), time.perf_counter()
    error = abs(float(function(sites, model)[0]) - exact)
    compiling = time.perf_counter() - start
    runs = timeit.repeat(lambda: jax.block_until_ready(function(sites, model)), number=1, repeat=30)
    return cells, error, compiling, 1e3 * min(runs)


exact = float(jax.jit(density)(sites, hierarchy(512)))
rows = [measured(cells, hierarchy(cells), exact) for cells in (64, 96)]
if hasattr(hierarchy(64), "single_precision"):
    rows.append(measured("64, the sampler's surrogate", hierarchy(64, surrogate=True), exact))
print(json.dumps(rows))
