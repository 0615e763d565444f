"""A learning decoder with a log encoder, written directly in JAX on one dense, even grid.

The recent prior is a scan, and all trials' estimates are two matrix products.
"""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm


def log_likelihood(logs, sequences, length, grid):
    """`sequences` holds stimuli and responses on the unit coordinate, and which are scored."""
    mean, sd, precision, width, memory, motor = jnp.exp(logs[:6])
    weight, lapse = jax.nn.sigmoid(logs[6:])
    t, noise, keep = (jnp.arange(grid) + 0.5) / grid, precision**-0.5, jnp.exp(-1 / memory)
    r = jnp.linspace(-6 * noise, 1 + 6 * noise, grid)
    kernel = jnp.exp(-precision / 2 * (t[:, None] - r) ** 2)

    def bell(centre, sd):
        heights = jnp.exp(-(((t - centre[..., None]) * length / sd) ** 2) / 2)
        return heights / heights.sum(-1, keepdims=True)

    def one(sequence):
        stimulus, response, scored = sequence
        lasting = bell(mean, sd)
        _, recent = jax.lax.scan(
            lambda x, bump: (keep * x + (1 - keep) * bump, x), lasting, bell(stimulus, width)
        )
        priors = (1 - weight) * lasting + weight * recent
        estimates = priors @ (t[:, None] * kernel) / (priors @ kernel)
        exponents = precision * (r - stimulus[:, None]) ** 2
        exponents += ((response[:, None] - estimates) * length / motor) ** 2
        scale = norm.pdf(0, scale=noise) * norm.pdf(0, scale=motor / length) * (r[1] - r[0])
        density = (1 - lapse) * scale * jnp.exp(-exponents / 2).sum(1) + lapse
        return jnp.sum(scored * jnp.log(density))

    return jax.lax.map(jax.checkpoint(one), sequences).sum()
