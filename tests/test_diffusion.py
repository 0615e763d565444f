"""The distribution of choice and time, against answers that were computed in other ways."""

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from helpers import reference

import jaxcode as jc
from jaxcode.dynamics.laws import AbstractLaw
from jaxcode.parameters import edit


def timed(drift, first=None, time=None, **layout):
    """With a noise of 1, the stimulus is the drift."""
    frame = pd.DataFrame({"x": drift, "choice": 1 if first is None else first, "rt": time})
    layout |= dict(options="x", criterion=0, first=1, rt="rt", range=(-9, 9))
    return jc.read_trials(frame, responses=time is not None, **layout)


def diffusion(design, values, **settings):
    part = jc.Diffusion.for_trials(design, **settings)
    for name, value in values.items():
        part = edit(part, name, value=value, free=False)
    return part


@jax.jit
def densities(part, drift, first, time):
    pairs = jnp.stack(jnp.broadcast_arrays(first, time), axis=1)
    return jnp.exp(part(drift + 0 * time)[0].log_prob(pairs))


def test_densities_match_the_reference():
    keys = ["drift", "bound", "start", "collapse", "power"]
    for (drift, bound, start, collapse, power), known in reference("first_passage").groupby(keys):
        trials = timed(drift, known["first"], known["time"])
        shape = "collapsing" if collapse else "constant"
        model = jc.models.for_trials("constant", trials, bound=shape, clock="power")
        model = model.fix(noise=1, bound=bound, start=start, clock_power=power)
        model = model.fix(non_decision=0, lapse=0, **{"collapse": collapse} if collapse else {})
        found = np.exp(jc.predict(model, trials)["log_likelihood"].to_numpy())
        shown = known["density"].to_numpy() > 1e-3
        np.testing.assert_allclose(found[shown], known["density"][shown], rtol=1e-3)


@pytest.mark.parametrize("side", [1, -1])
def test_a_constant_bounds_log_density_and_two_derivatives_match_mpmath(side):
    part, point = diffusion(timed([0]), {}, lapse=False), [0.8, 0.3, 1.2, 0.0]

    def ours(point, time):
        bound, start, drift, delay = point
        values = eqx.tree_at(
            lambda x: (x.bound.value, x.start.value, x.non_decision.value),
            part,
            (bound, start, delay),
        )
        return values(drift[None])[0].log_prob(jnp.array([[(1 + side) / 2, time]]))[0]

    def exact(time, bound, start, drift, delay):
        t, near = time - delay, bound * (1 - side * start)
        images = (near + 4 * k * bound for k in range(-25, 26))
        total = sum(x * mpmath.exp(-(x**2) / (2 * t)) for x in images)
        log_density = mpmath.log(total / mpmath.sqrt(2 * mpmath.pi * t**3))
        return log_density + drift * side * near - drift**2 * t / 2

    all_three = jax.jit(lambda *x: (ours(*x), jax.grad(ours)(*x), jax.hessian(ours)(*x).diagonal()))
    with mpmath.workdps(70):
        for time in (0.001, 0.02, 0.3, 0.639, 0.641, 2.0, 30.0):
            expected = [
                float(mpmath.diff(lambda *x, t=time: exact(t, *x), point, orders))
                for orders in [(0,) * 4, *np.eye(4, dtype=int).tolist(), *np.diag([2] * 4).tolist()]
            ]
            found = np.hstack(all_three(jnp.array(point), time))
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    "settings, deadline",
    [
        (dict(clock="power"), None),
        (dict(clock="saturating"), 1.5),
        (dict(bound="collapsing"), 1.0),
        (dict(bound="collapsing", clock="saturating"), None),
    ],
    ids=str,
)
def test_probabilities_sum_to_one_and_means_and_draws_follow_them(settings, deadline):
    random, count = np.random.default_rng(0), 20_000
    time = np.linspace(1e-3, deadline, 6001) if deadline else np.geomspace(1e-3, 300, 6001)
    draw = jax.jit(lambda part, z: (part(z)[0].sample(jax.random.key(0)), part(z[:1])[0].mean[0]))
    for _ in range(3):
        values = dict(bound=random.uniform(0.6, 1.6), start=random.uniform(-0.5, 0.5), lapse=0)
        values |= dict(drift_sd=random.uniform(0, 1.5), non_decision_range=random.uniform(0, 0.2))
        values |= {"clock_power": random.uniform(0.6, 1.6)} if "power" in settings.values() else {}
        part, drift = diffusion(timed([0], deadline=deadline), values, **settings), random.normal()
        both = np.array([densities(part, drift, first, time) for first in (0.0, 1.0)])
        below = scipy.integrate.cumulative_trapezoid(both, time, initial=0)
        missed = float(densities(part, drift, -1.0, time)[0]) if deadline else 0
        assert below[:, -1].sum() + missed == pytest.approx(1, abs=1e-4)

        drawn, mean = jax.device_get(draw(part, jnp.full(count, drift)))
        expected = np.array([below[1, -1], np.trapezoid(both.sum(0) * time, time)]) / (1 - missed)
        np.testing.assert_allclose(mean, expected, rtol=2e-3)
        cases = np.r_[below[:, 200::200].ravel(), missed]
        shares = [
            np.mean((drawn[:, 0] == k) & (drawn[:, 1] < t)) for k in (0, 1) for t in time[200::200]
        ]
        assert np.abs(np.r_[shares, np.mean(drawn[:, 0] == -1)] - cases).max() < 1.8 / count**0.5


@pytest.mark.parametrize("deadline", [None, 2.0])
def test_a_lapse_is_a_fair_coin_at_any_time(deadline):
    design, time = timed([0], deadline=deadline), np.array([0.01, 0.5, 1.9])
    sure, lapsing = (diffusion(design, {"lapse": rate}) for rate in (0, 0.1))
    guess = 1 / deadline if deadline else scipy.stats.halfcauchy.pdf(time, scale=0.7)
    for first in [0.0, 1.0] + [-1.0] * bool(deadline):
        expected = 0.9 * densities(sure, 1.0, first, time) + 0.05 * guess * (first >= 0)
        np.testing.assert_allclose(densities(lapsing, 1.0, first, time), expected, rtol=1e-12)


def test_varying_drift_and_non_decision_time_are_averages_of_plain_models():
    design, time, plain = timed([0]), np.linspace(0.36, 3, 30), dict(lapse=0, non_decision=0.3)
    varied = diffusion(design, plain | dict(drift_sd=0.8, non_decision_range=0.15))
    (nodes, weights), fixed = np.polynomial.hermite_e.hermegauss(30), diffusion(design, plain)
    delayed = (time - 0.15 * (np.arange(500)[:, None] + 0.5) / 500).ravel()
    each = [densities(fixed, 1 + 0.8 * x, 1.0, delayed).reshape(500, -1).mean(0) for x in nodes]
    expected = weights @ np.array(each) / weights.sum()
    np.testing.assert_allclose(densities(varied, 1.0, 1.0, time), expected, rtol=1e-3)


def test_an_exact_observers_drift_is_the_z_of_its_choices():
    frame = pd.DataFrame({"a": [50, 52, 40, 90], "b": [50, 50, 60, 10]})
    layout = dict(options=("a", "b"), range=(0, 100), responses=False)
    design = jc.read_trials(frame, rt="rt", **layout)
    model = jc.models.for_trials("bayesian", design, prior="uniform", encoder="linear")
    found = jc.predict(model.fix(precision=50, bound=0.4, lapse=0, non_decision=0.3), design)
    z = (frame["a"] - frame["b"]) / 100 * np.sqrt(50 / 2)
    np.testing.assert_allclose(found["predicted"], scipy.special.expit(0.8 * z), atol=1e-4)
    mean_time = 0.3 + 0.4 * np.tanh(0.4 * z[1:]) / z[1:]
    np.testing.assert_allclose(found["predicted_rt"], [0.46, *mean_time], rtol=1e-3)


class Leaky(AbstractLaw):
    start: jc.Parameter
    ceiling: jc.Parameter

    def velocity(self, time, state, spread, initial):
        return (self.ceiling.value - self.start.value - state) / 0.6


def test_a_law_of_ones_own_is_a_clock_unless_it_falls_or_stops():
    law = Leaky(jc.positive("floor", 2.0), jc.positive("ceiling", 9.0))
    trials = timed([1.0, -1, 0.5, 2], [1, 0, 0, None], [0.4, 0.8, 1.9, None], deadline=2)
    own = jc.models.for_trials("constant", trials, clock=law)
    built_in = jc.models.for_trials("constant", trials, clock="saturating").set(clock_tau=0.6)
    pd.testing.assert_frame_equal(jc.predict(own, trials), jc.predict(built_in, trials), rtol=1e-5)
    with pytest.raises(jc.InputError, match="law falls"):
        jc.predict(own.set(ceiling=1), trials)
    endless = timed([1.0, -1], [1, 0], [0.4, 0.8])
    for clock in (law, "saturating"):
        with pytest.raises(jc.InputError, match=r"stops.*--deadline"):
            jc.predict(jc.models.for_trials("constant", endless, clock=clock), endless)
