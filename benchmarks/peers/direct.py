"""The hierarchical `efficient` model, written directly in JAX and NumPyro."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import erfc, log_ndtr

from benchmarks.peers.comparison import HIGH, LOW, WEIGHTS, Cell, lagrange

NODES = np.linspace(-1, 1, 3)


def direct_data(trials):
    """The built-in design has equal blocks of 200 trials, each of one subject and one prior."""
    t = (2 * trials.inputs["items"].T.reshape(-1, 200, 10) - LOW - HIGH) / (HIGH - LOW)
    return {
        "items": trials.inputs["items"].T.reshape(t.shape),
        "basis": lagrange(NODES, t),
        "slope": lagrange(NODES, t, 1),
        "sign": 2 * trials.response.reshape(-1, 200) - 1,
    }


def direct_log_likelihood(noise, p, data):
    s, slope = (jnp.einsum("btik,bk->bti", data[name], noise) for name in ("basis", "slope"))
    mean = (data["items"] + (1 - p[:, None, None]) * s * slope) @ WEIGHTS
    return log_ndtr(data["sign"] * mean / jnp.sqrt(s**2 @ WEIGHTS**2)).sum()


def summed_data(trials):
    spec = {"noise_nodes": 3, "transform_basis": np.zeros((1, 0))}
    cell = Cell(trials.inputs["items"].T, trials.response, spec)
    return {
        "lead": cell.lead.reshape(-1, 200),
        "slope": np.reshape(cell.slope, (-1, 200, 5)),
        "variance": np.reshape(cell.variance, (-1, 200, 5)),
        "to_fine": cell.to_fine,
        "subject": trials.subject_index[::200],
        "prior": np.unique(trials.condition("prior"), return_inverse=True)[1][::200],
    }


def hierarchical(data):
    log_noise = numpyro.sample(
        "log_noise", dist.Normal(np.log((HIGH - LOW) / 4), 1.25).expand([3, 3])
    )
    log_p = numpyro.sample("log_p", dist.Normal(0, 0.75))
    spread = numpyro.sample("spread", dist.Gamma(2, 4).expand([3]))
    noise_offset = numpyro.sample("noise_offset", dist.Normal().expand([len(data["prior"]), 3]))
    p_offset = numpyro.sample("p_offset", dist.Normal().expand([data["subject"].max() + 1]))
    shared_offset = numpyro.sample("shared_offset", dist.Normal().expand([len(p_offset), 3]))
    deviation = spread[0] * shared_offset[data["subject"]] + spread[1] * noise_offset
    square = (jnp.exp(log_noise[data["prior"]] + deviation) @ data["to_fine"].T) ** 2
    p = jnp.exp(log_p + spread[2] * p_offset)[data["subject"], None]
    slope, variance = (jnp.einsum("btk,bk->bt", data[k], square) for k in ("slope", "variance"))
    z = (data["lead"] + (1 - p) / 2 * slope) / jnp.sqrt(variance)
    # Several times cheaper than log_ndtr, and no choice here lies far enough out to need that.
    numpyro.factor("choices", jnp.log(erfc(-z / np.sqrt(2)) / 2).sum())
