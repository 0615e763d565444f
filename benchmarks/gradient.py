"""One gradient of the hierarchical `efficient` likelihood, beside the direct JAX version."""

from benchmarks.common import best_time, one_core, row, table, timed

one_core()

import jax
import jax.numpy as jnp
import numpy as np

import jaxcode as jc
from benchmarks.peers.direct import direct_data, direct_log_likelihood

trials = jc.analysis.averaging_experiment()
hierarchy = jc.numpyro_model(jc.models.efficient(trials.range, 3), trials, "prior")
data, point = jax.device_put(direct_data(trials)), jnp.zeros(hierarchy.group_row.size)
values = jnp.full((74, 3), np.ptp(trials.range) / 4), jnp.ones(74)
ours = jax.jit(lambda h, x: h.objective.value_and_grad(h.task, x)[:2])
direct = jax.jit(jax.value_and_grad(lambda v, data: -direct_log_likelihood(*v, data)))
hierarchy = jax.device_put(hierarchy)

table("Value and gradient, 14,800 trials", "Value", "Compile s", "Run µs", "Times jaxcode's")
times = []
for name, function, arguments in [
    ("jaxcode", ours, (hierarchy, point)),
    ("JAX, item by item", direct, (values, data)),
]:
    (value, _), first = timed(function, *arguments)
    times.append(best_time(lambda f=function, a=arguments: jax.block_until_ready(f(*a)), 500))
    row(name, f"{value:.4f}", first, 1e6 * times[-1], times[-1] / times[0])
