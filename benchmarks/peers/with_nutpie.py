"""The hierarchical `efficient` model in PyMC. Arguments: data, seed, draws, output, cores."""

import json
import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

data, (seed, draws), cores = dict(np.load(sys.argv[1])), map(int, sys.argv[2:4]), int(sys.argv[5])
with pm.Model() as model:
    group = pm.Deterministic("group", data["centre"] + data["root"] @ pm.Flat("white", shape=13))
    log_noise, log_p, spread = group[:9].reshape((3, 3)), group[9], pt.exp(group[10:])
    noise_prior = pt.sum(((log_noise - np.log(89.99 / 4)) / 1.25) ** 2) + (log_p / 0.75) ** 2
    pm.Potential("priors", pt.sum(2 * group[10:] - 4 * spread) - noise_prior / 2)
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
program = nutpie.compile_pymc_model(model)
ready = time.perf_counter()
trace = nutpie.sample(
    program, draws=draws, tune=220, chains=4, cores=cores, seed=seed, progress_bar=False
)
seconds = time.perf_counter() - ready
draws = trace.posterior["group"].to_numpy()
np.save(sys.argv[4], np.dstack([draws[..., :10], np.exp(draws[..., 10:])]))
print(json.dumps([ready - start, seconds, int(trace.sample_stats["diverging"].sum())]))
