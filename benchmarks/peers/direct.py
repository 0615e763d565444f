"""The hierarchical `efficient` model, written directly in JAX, and its sums for other peers."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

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
