"""The hierarchical `efficient` model in PyMC. Reads a file of data and starts, and adds draws."""

import json
import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

data, cores, iterations = dict(np.load(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3])
with pm.Model() as model:
    log_noise = pm.Normal("log_noise", np.log(89.99 / 4), 1.25, shape=(3, 3))
    log_p, spread = pm.Normal("log_p", 0, 0.75), pm.Gamma("spread", 2, 4, shape=3)
    noise_offset = pm.Normal("noise_offset", shape=(len(data["prior"]), 3))
    p_offset = pm.Normal("p_offset", shape=int(data["subject"].max()) + 1)
    shared_offset = pm.Normal("shared_offset", shape=(int(data["subject"].max()) + 1, 3))
    deviation = spread[0] * shared_offset[data["subject"]] + spread[1] * noise_offset
    square = (pt.exp(log_noise[data["prior"]] + deviation) @ data["to_fine"].T) ** 2
    p = pt.exp(log_p + spread[2] * p_offset)[data["subject"]][:, None]
    slope, variance = ((data[k] @ square[:, :, None])[:, :, 0] for k in ("slope", "variance"))
    z = (data["lead"] + (1 - p) / 2 * slope) / pt.sqrt(variance)
    pm.Potential("choices", pt.log(pt.erfc(-z / np.sqrt(2)) / 2).sum())

start = time.perf_counter()
starts = {name: data[name] for name in ("log_noise", "log_p", "spread")}
program = nutpie.compile_pymc_model(
    model, initial_points=starts, jitter_rvs={shared_offset, noise_offset, p_offset}
)
ready = time.perf_counter()
trace = nutpie.sample(
    program, draws=iterations, tune=iterations, chains=4, cores=cores, seed=0, progress_bar=False
)
seconds = time.perf_counter() - ready
np.savez(sys.argv[1], **{name: trace.posterior[name].to_numpy() for name in starts})
print(json.dumps([ready - start, seconds, int(trace.sample_stats["diverging"].sum())]))
