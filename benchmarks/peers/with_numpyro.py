"""Hierarchical `efficient` by prior, tuned for NumPyro. Arguments: trials, seed, draws, output.

It needs the built-in experiment's layout, with blocks of one size.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# With YNNPACK's kernels this program leaks gigabytes, and runs a quarter slower.
os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type= "
os.environ["XLA_FLAGS"] += "--xla_cpu_prefer_vector_width=512"

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_value

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
LOW, HIGH = 10.0, 99.99
GROUP = ("log_noise", "log_p", "spread")
SEED, DRAWS = map(int, sys.argv[2:4])

trials = pd.read_csv(sys.argv[1]).sort_values(["subject", "prior"], kind="stable")
blocks = trials.drop_duplicates(["subject", "prior"])
subject, prior = (pd.factorize(blocks[name], sort=True)[0] for name in ("subject", "prior"))
x = trials.filter(regex=r"^(red|green)\d").to_numpy().reshape(len(blocks), -1, 10)
sign = np.where(trials.choice == "red", 1, -1).reshape(len(blocks), -1, 1) * np.repeat([1, -1], 5)
u = (x - LOW) / (HIGH - LOW) * 2 - 1

# The variance is a quartic, so its five coefficients carry every sum over a trial's items.
powers = np.stack([u**k for k in range(5)])
slopes = np.stack([k * u ** max(k - 1, 0) for k in range(5)]) * 2 / (HIGH - LOW)
lead, bias, variance = (np.ascontiguousarray(a.sum(-1)) for a in (sign * x, sign * slopes, powers))
points = np.linspace(-1, 1, 5)
to_points = np.vander(points, 3) @ np.linalg.inv(np.vander([-1, 0, 1], 3))
to_powers = np.linalg.inv(np.vander(points, increasing=True))


def model():
    def normal(name, *shape):
        return numpyro.sample(name, dist.Normal().expand(shape))

    log_noise = numpyro.sample("log_noise", dist.Normal(np.log(89.99 / 4), 1.25).expand([3, 3]))
    log_p = numpyro.sample("log_p", dist.Normal(0, 0.75))
    spread = numpyro.sample("spread", dist.Gamma(2, 4).expand([3]))
    people = subject.max() + 1
    own = spread[0] * normal("person", people, 3)[subject] + spread[1] * normal(
        "block", len(blocks), 3
    )
    noise = jnp.exp(log_noise[prior] + own)
    p = jnp.exp(log_p + spread[2] * normal("p", people))[subject, None]
    quartic = (noise @ to_points.T) ** 2 @ to_powers.T
    shift, square = (sum(x[k] * quartic[:, k, None] for k in range(5)) for x in (bias, variance))
    z = (lead + (1 - p) / 2 * shift) / jnp.sqrt(square)
    numpyro.factor("choices", jnp.log(jax.scipy.special.erfc(-z / np.sqrt(2)) / 2).sum())


def chain(key):
    start = {
        "log_noise": np.log([[20.0, 36, 155], [75, 51, 175], [98, 16, 65]]),
        "log_p": np.log(0.7),
    }
    start |= {"spread": np.full(3, 0.15), "block": np.zeros((len(blocks), 3))}
    start |= {"person": np.zeros((subject.max() + 1, 3)), "p": np.zeros(subject.max() + 1)}
    options = dict(
        dense_mass=[GROUP], max_tree_depth=(6, 10), init_strategy=init_to_value(values=start)
    )
    run = MCMC(NUTS(model, **options), num_warmup=220, num_samples=DRAWS, progress_bar=False)
    run.run(key)
    draws = jnp.hstack([run.get_samples()[name].reshape(DRAWS, -1) for name in GROUP])
    return draws, run.get_extra_fields()["diverging"].sum()


keys = list(jax.random.split(jax.random.key(SEED), 4))
began = time.monotonic()
compiled = jax.jit(chain).lower(keys[0]).compile()
ready = time.monotonic()
with ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
    chains = list(pool.map(lambda key: jax.device_get(compiled(key)), keys))
draws, divergences = map(np.array, zip(*chains, strict=True))
np.save(sys.argv[4], draws)
print(json.dumps([ready - began, time.monotonic() - ready, int(divergences.sum())]))
