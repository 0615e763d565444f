"""The sampler's kernel, on densities whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxcode.sampling import leapfrog
from jaxcode.sampling.nuts import transition


def funnel(x):
    """Neal's: the first coordinate is normal with an sd of 3, and is the others' log variance."""
    return x[0] ** 2 / 18 + jnp.sum(x[1:] ** 2 * jnp.exp(-x[0]) + x[0]) / 2


def run(potential, starts, step_size, draws, least=0):
    def chain(start, key):
        def draw(position, key):
            end, statistics = transition(
                potential, position, jnp.asarray(step_size), (least, 9), key
            )
            return end.position, (end.position, statistics)

        return jax.lax.scan(draw, start, jax.random.split(key, draws))[1]

    keys = jax.random.split(jax.random.key(0), len(starts))
    return jax.device_get(jax.lax.map(lambda job: chain(*job), (starts, keys)))


@pytest.mark.slow
def test_a_funnels_neck_is_visited_as_often_as_it_should_be():
    starts = np.random.default_rng(0).normal(size=(40, 4))
    positions, statistics = run(funnel, starts, 0.4, 3000)
    for edge in (-6, -3, 0, 4):
        below = np.mean(positions[:, 200:, 0] < edge, axis=1)
        error = below.std() / np.sqrt(len(below))
        assert abs(below.mean() - scipy.stats.norm.cdf(edge / 3)) < 3 * error < 0.03
    assert statistics.shortened_steps.any() and statistics.diverging.mean() < 1e-3


@pytest.mark.parametrize("least", [0, 3])
def test_a_step_that_is_far_too_long_leaves_exact_draws_exact(least):
    sd = np.array([0.05, 1.0, 2.0])
    starts = sd * np.random.default_rng(0).normal(size=(20_000, 3))
    positions, statistics = run(lambda x: jnp.sum((x / sd) ** 2) / 2, starts, 0.7, 3, least)
    assert np.mean(positions[:, -1] != starts) > 0.9 and not statistics.diverging.any()
    for values in (positions[:, -1] / sd).T:
        assert scipy.stats.kstest(values, "norm").pvalue > 0.001


def test_a_path_goes_on_past_its_turn_up_to_the_least_depth():
    starts = np.random.default_rng(0).normal(size=(2000, 2))
    positions, statistics = run(lambda x: x @ x / 2, starts, 0.7, 2, least=5)
    assert statistics.n_steps.min() == 31
    assert scipy.stats.kstest(positions[:, -1, 0], "norm").pvalue > 0.001


def test_a_reversible_step_leads_back_to_its_start():
    def there_and_back(position, momentum):
        start = leapfrog.step(
            funnel, leapfrog.Point(position, momentum, 0 * position, 0.0), 0.0
        ).end
        there = leapfrog.step(funnel, start, 0.8)
        return there, leapfrog.step(funnel, there.end, -0.8)

    positions, momenta = np.random.default_rng(0).normal(size=(2, 500, 3))
    there, back = jax.device_get(jax.jit(jax.vmap(there_and_back))(positions * [2, 1, 1], momenta))
    kept = there.reversible & ~there.diverged
    assert (there.halvings[kept] > 1).any() and not there.reversible.all()
    np.testing.assert_allclose(back.end.position[kept], (positions * [2, 1, 1])[kept], atol=1e-6)
    assert back.reversible[kept].all()
