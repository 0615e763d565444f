"""The loss's scale, the offset power prior, stimulus noise, gain and shift, on dense grids."""

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from helpers import estimation_trials

import jaxcode as jc

STIMULI, RESPONSES = np.array([2.0, 6, 20, 45]), np.array([2.5, 5, 24, 38])


@pytest.mark.parametrize(
    "decoder, noise, gain", [("mean", 0.15, 0.9), ("mode", 0, 1), ("median", 0, 1)]
)
def test_a_linear_loss_in_a_log_space_matches_a_dense_grid(decoder, noise, gain):
    trials = estimation_trials(STIMULI, RESPONSES, scale="log", range=(0.5, 100), resolution=0)
    extras = dict.fromkeys(["stimulus_noise", "response_gain", "response_shift"], bool(noise))
    parts = dict(prior="offset-power", decoder=decoder, loss_scale="linear", lapse=False)
    model = jc.models.for_trials("bayesian", trials, **parts, **extras)
    model = model.fix(prior_exponent=1.3, prior_offset=2, p=0, precision=300, motor_noise=0.15)
    shift = 0.4 * bool(noise)
    if noise:
        model = model.fix(stimulus_noise=noise, response_gain=gain, response_shift=shift)

    x, r = np.geomspace(0.5, 100, 2001), np.linspace(-0.4, 1.4, 900)
    prior = (x + 2) ** -1.3
    code = scipy.integrate.cumulative_trapezoid(prior, x, initial=0)
    likelihood = scipy.stats.norm.pdf(r, code[:, None] / code[-1], 300**-0.5)
    if noise:
        scatter = scipy.stats.norm.pdf(np.log(x), np.log(x)[:, None], noise)
        likelihood = scatter / scatter.sum(1, keepdims=True) @ likelihood
    posterior = likelihood.T * prior
    below = scipy.integrate.cumulative_trapezoid(posterior, x, initial=0)
    estimates = {
        "mean": np.trapezoid(posterior * x, x) / below[:, -1],
        "mode": x[posterior.argmax(1)],
        "median": np.array([np.interp(each[-1] / 2, each, x) for each in below]),
    }[decoder]
    chances = np.array([np.interp(np.log(STIMULI), np.log(x), each) for each in likelihood.T])
    densities = scipy.stats.lognorm.pdf(RESPONSES, 0.15, scale=gain * estimates[:, None] + shift)
    expected = np.log(np.sum(chances * densities, axis=0) / chances.sum(0))
    np.testing.assert_allclose(jc.predict(model, trials)["log_likelihood"], expected, atol=1e-3)


def test_stimulus_noise_weakens_the_repulsion_that_sensory_noise_strengthens():
    model = jc.models.bayesian((0, 180, "circular"), stimulus_noise=True).fix(p=0)

    def bias(precision, noise):
        fixed = model.fix(precision=precision, stimulus_noise=noise)
        return jc.analysis.observer_profile(fixed, [22.5])["bias"][0]

    assert bias(5, 0) > bias(10, 0) > bias(10, 6)


def test_the_small_noise_bias_follows_the_losss_scale():
    model = jc.models.bayesian((1, 100, "log"), loss_scale="linear", decoder="mode")
    found = jc.analysis.observer_profile(model.fix(prior_exponent=1.5, precision=5000), [5, 10])
    np.testing.assert_allclose(found["small_noise_bias"], found["bias"], rtol=0.05)


def test_parts_that_do_not_suit_the_space_are_refused():
    circle = (0, 180, "circular")
    for settings in ({"response_gain": True}, {"loss_scale": "linear"}, {"prior": "offset-power"}):
        with pytest.raises(jc.InputError):
            jc.models.bayesian(circle, **settings)
    with pytest.raises(jc.InputError, match="efficient"):
        jc.models.flat(circle, learning="encoder")
