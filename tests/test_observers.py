import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize
from helpers import estimation_trials, reference

import jaxcode as jc
from jaxcode.analysis import observer_profile
from jaxcode.observers.encoders import AbstractEncoder
from jaxcode.results.predicting import bind

SPACE = (10, 99.99)


def upward(decoder="mean", **settings):
    return jc.models.bayesian(SPACE, prior="upward", decoder=decoder, **settings).fix(p=0.7)


def test_interval_observers_match_the_reference():
    for (precision, decoder), known in reference("observer_interval").groupby(
        ["precision", "decoder"]
    ):
        found = observer_profile(upward(decoder).fix(precision=precision), known["stimulus"])
        np.testing.assert_allclose(found["x"] + found["bias"], known["mean"], atol=0.005, rtol=0)
        np.testing.assert_allclose(found["variability"], known["sd"], atol=0.005, rtol=0)


def test_circular_observers_match_the_reference():
    model = jc.models.bayesian((0, 180, "circular")).fix(p=0)
    for precision, known in reference("observer_circle").groupby("precision"):
        found = observer_profile(model.fix(precision=precision), known["stimulus"])
        np.testing.assert_allclose(
            found[["bias", "variability"]], known[["bias", "sd"]], atol=0.005, rtol=0
        )


@pytest.mark.parametrize(
    "decoder, c", [("mode", 0.25), ("median", 0.75), ("mean", 1), ("loss", 1.5)]
)
def test_bias_approaches_the_small_noise_formula(decoder, c):
    model = upward(decoder, grid=256)
    model = model.fix(q=4) if decoder == "loss" else model
    t, power, errors = np.array([0.5, 0.7]), 1 / 1.7, []
    for precision in (200, 3000):
        information = precision * ((1 + power) * t**power) ** 2
        attraction = 89.99 / (t * information)
        expected = attraction * (1 - 2 * power * c)
        found = observer_profile(model.fix(precision=precision), 10 + 89.99 * t)
        np.testing.assert_allclose(found["small_noise_bias"], expected, rtol=1e-4)
        errors.append(np.abs(found["bias"] / expected - 1).max())
    assert errors[1] < min(0.02, errors[0])
    np.testing.assert_allclose(found["attraction"], attraction, rtol=0.02)
    np.testing.assert_allclose(found["threshold"], 0.9539 * 89.99 / np.sqrt(information), rtol=0.01)


@pytest.mark.parametrize("scale", ["linear", "circular"])
def test_a_general_loss_is_minimised(scale):
    model = jc.models.bayesian(
        (0, 1, scale), prior="normal", encoder="linear", decoder="loss", grid=128
    )
    decoded = model.fix(prior_mean=0.3, prior_sd=0.15, q=3.3).task.observer.decode(
        2.0 if scale == "circular" else 20.0
    )
    t = (np.arange(4000) + 0.5) / 4000
    for node in (50, 64, 75):
        r = float(decoded.measurements[node])
        if scale == "circular":
            posterior = np.exp(
                2 * np.cos(2 * np.pi * (r - t)) + np.cos(2 * np.pi * (t - 0.3)) / (0.3 * np.pi) ** 2
            )
        else:
            posterior = np.exp(-10 * (r - t) ** 2 - (t - 0.3) ** 2 / 0.045)

        def loss(estimate, posterior=posterior):
            error = np.sin(np.pi * (t - estimate)) if scale == "circular" else t - estimate
            return posterior @ np.abs(error) ** 3.3

        exact = scipy.optimize.minimize_scalar(loss, bounds=(0.1, 0.8)).x
        assert decoded.estimates[node] == pytest.approx(exact, abs=2e-4)


def test_priors_by_name_table_and_function_agree():
    def profile(prior):
        model = jc.models.bayesian(SPACE, prior=prior).fix(p=0.7)
        return observer_profile(model, [30, 80]).drop(columns="condition")

    table = jc.read_prior(pd.DataFrame({"stimulus": SPACE, "density": [0, 5]}))
    for other in (table, lambda x: x - 10):
        pd.testing.assert_frame_equal(profile("upward"), profile(other), rtol=1e-6)


def test_a_tabulated_prior_follows_the_condition():
    rows = {"stimulus": SPACE * 2, "density": [0, 1, 1, 0], "block": ["up", "up", "down", "down"]}
    model = jc.models.bayesian(SPACE, prior=jc.read_prior(pd.DataFrame(rows)), encoder="linear")
    trials = estimation_trials([54.995] * 2, columns={"block": ["up", "down"]}, range=SPACE)
    up, down = jc.predict(model, trials)["predicted"] - 54.995
    assert up > 1
    assert down == pytest.approx(-up)


def test_an_encoder_of_ones_own_is_used():
    class Weber(AbstractEncoder):
        def log_slope(self, x, space, prior):
            return -jnp.log(x)

    found = observer_profile(jc.models.bayesian(SPACE, encoder=Weber()).fix(precision=50), [20, 40])
    np.testing.assert_allclose(found["fisher_information"], 50 / (found["x"] * np.log(9.999)) ** 2)


def test_a_histogram_prior_follows_the_stimuli():
    stimuli = 10 + 80 * np.sqrt(np.random.default_rng(0).random(100_000))
    model = jc.models.for_trials(
        "bayesian", estimation_trials(stimuli, range=(10, 90)), prior="histogram"
    )
    x = np.array([30, 50, 70])
    prior = jc.analysis.observer_profile(model, x)["prior"]
    np.testing.assert_allclose(prior, 2 * (x - 10) / 80**2, rtol=0.05)


def test_the_small_noise_bias_vanishes_at_a_cardinal():
    model = jc.models.bayesian((0, 180, "circular")).fix(p=0)
    profile = jc.analysis.observer_profile(model, [0, 90, 180, 20])
    np.testing.assert_allclose(profile["small_noise_bias"][:3], 0, atol=1e-9)
    assert abs(profile["small_noise_bias"][3]) > 0.05


def dense_observer(density, precision, decoder, span=100):
    """Stimuli, their codes, measurements and estimates, on grids far finer than the package's."""
    x = span * np.sinh(np.linspace(0, 9, 3001)) / np.sinh(9)
    code = scipy.integrate.cumulative_trapezoid(density(x), x, initial=0)
    code, r = code / code[-1], 0.5 + (0.5 + 7 * precision**-0.5) * np.linspace(-1, 1, 4001)
    posterior = density(x) * np.exp(-precision / 2 * (r[:, None] - code) ** 2)
    if decoder == "mode":
        return x, code, r, x[posterior.argmax(1)]
    return x, code, r, np.trapezoid(posterior * x, x) / np.trapezoid(posterior, x)


def chances(observer, precision, stimulus):
    x, code, r, _ = observer
    weights = np.exp(-precision / 2 * (r - np.interp(stimulus, x, code)) ** 2)
    return weights / weights.sum()


def peaked(x):
    return (x + 0.1) ** -1.2


def two_peaks(x):
    return 0.02 + np.e ** (-((x - 20) ** 2) / 60) + 0.7 * np.e ** (-((x - 60) ** 2) / 100)


@pytest.mark.parametrize(
    "density, pairs",
    [(peaked, [(0.2, 0.5), (0.5, 0.2), (3, 1), (40, 80)]), (two_peaks, [(30, 45), (55, 40)])],
)
def test_two_modes_compare_as_on_a_dense_grid_with_piles_and_leaps(density, pairs):
    frame = pd.DataFrame(pairs, columns=["a", "b"])
    trials = jc.read_trials(frame, options=("a", "b"), range=(0, 100), responses=False)
    model = jc.models.for_trials("bayesian", trials, prior=density, decoder="mode", grid=128)
    values = pd.DataFrame({"name": "precision", "condition": ["a", "b"], "estimate": [8.0, 60]})
    bound, estimates = bind(model, trials, "precision:option", parameters=values)
    one, other = (dense_observer(density, k, "mode") for k in (8, 60))
    wins = (1 + np.sign(one[3][:, None] - other[3])) / 2
    expected = [chances(one, 8, a) @ wins @ chances(other, 60, b) for a, b in pairs]
    np.testing.assert_allclose(next(bound.predictions(estimates))[0], expected, atol=1e-3)


@pytest.mark.slow
def test_cells_follow_a_sharply_peaked_prior():
    model = jc.models.bayesian((0, 100), prior=peaked).fix(p=0, precision=200)
    found, dense = observer_profile(model, [0.05, 1, 30]), dense_observer(peaked, 200, "mean")
    expected = [chances(dense, 200, x) @ dense[3] for x in found["x"]]
    np.testing.assert_allclose(found["x"] + found["bias"], expected, rtol=1e-3)


def test_a_steep_loss_has_a_finite_gradient_in_single_precision():
    model = jc.models.bayesian((9, 110, "log"), decoder="loss").set(q=50)
    observer = model.at_values().observer
    with jax.enable_x64(False):
        slope = jax.jit(jax.grad(lambda k, observer: observer.decode(k).estimates.sum()))
        assert np.isfinite(slope(400.0, jax.tree.map(np.asarray, observer)))
