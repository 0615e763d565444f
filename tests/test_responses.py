"""Estimates as they are recorded: in bins, at a scale's ends, and now and then wild."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from helpers import CASES, case, estimation_trials

import jaxcode as jc

ESTIMATES = dict(task="estimation", response="estimate")


def fitted(name, trials, **options):
    return jc.fit(jc.models.for_trials(name, trials), trials, **options)


def by_name(fit):
    return fit.parameters.set_index("name")


@pytest.mark.parametrize("seed", range(12))
def test_a_lattice_and_its_ends_are_found_and_nothing_is_found_without_them(seed):
    random = np.random.default_rng(seed)
    step, origin = [(1, 0), (5, 0), (0.25, 0), (2, 1)][seed % 4]
    stimulus = random.uniform(20, 80, 400)
    response = stimulus + random.normal(0, 6, 400)
    plain = estimation_trials(stimulus, response).layout
    assert (plain.resolution, plain.ends) == (0, None)
    rounded = origin + step * np.round((response - origin) / step)
    facts = estimation_trials(stimulus, rounded).facts
    assert (facts["resolution"], facts["origin"]) == (step, origin)
    assert estimation_trials(stimulus, response.clip(max=75)).layout.ends == (-np.inf, 75)
    assert estimation_trials(stimulus, rounded, resolution=0).facts.get("resolution") is None


@pytest.mark.parametrize("binning, tolerance", [("exact", 2e-3), ("variance", 5e-3)])
def test_bins_and_ends_match_a_rounded_and_censored_normal(binning, tolerance):
    """Far from the ends of the space, a flat observer's estimate is normal around the stimulus."""
    response, sd = np.arange(42.0, 61, 2), np.hypot(100 / np.sqrt(1000), 3)
    trials = estimation_trials(
        np.full(10, 50.0), response, range=(0, 100), resolution=2, ends=(42, 60)
    )
    model = jc.models.for_trials("flat", trials, binning=binning)
    model = model.set(precision=1000, motor_noise=3, lapse=0.1)
    edges = np.r_[-np.inf, response[1:] - 1, np.inf]
    mass = np.diff(0.9 * scipy.stats.norm.cdf(edges, 50, sd) + 0.1 * edges.clip(0, 100) / 100)
    found = jc.predict(model, trials)
    np.testing.assert_allclose(found["log_likelihood"], np.log(mass / 2), atol=tolerance)
    assert found["predicted"][0] == pytest.approx(mass @ response, abs=0.03)
    drawn = jc.replicate(model, trials, 2000).ravel()
    np.testing.assert_allclose((drawn[:, None] == response).mean(0), mass, atol=0.01)


@pytest.mark.slow
def test_declaring_a_fine_resolution_leaves_the_errors_as_they_are():
    trials = case("rounded", task="estimation", response="response", resolution=1)
    for binning in ("variance", "exact", "quadrature"):
        fit = jc.fit(jc.models.for_trials("flat", trials, binning=binning), trials, starts=2)
        np.testing.assert_allclose(fit.parameters["se"], [46.5, 1.68, 0.015], rtol=0.03)
        assert not fit.warnings


@pytest.mark.slow
def test_the_rounding_of_ratings_is_not_taken_for_structure():
    trials = case("ratings", **ESTIMATES)
    assert (trials.layout.resolution, trials.layout.ends) == (1, (1, 7))
    edges, rating = np.r_[-np.inf, np.arange(1.5, 7), np.inf], trials.response.astype(int)

    def straight_line(values):
        below = scipy.stats.norm(values[0] + values[1] * trials.stimuli, values[2]).cdf
        return -np.log(below(edges[rating]) - below(edges[rating - 1])).sum()

    plain = -scipy.optimize.minimize(straight_line, [0, 1, 1], method="Nelder-Mead").fun
    free = fitted("free", trials, priors=True, starts=2)
    assert free.converged and abs(free.log_likelihood - plain) < 6
    slope = free.curves.query("curve == 'encoder slope' and 1 < x < 7")["value"]
    assert slope.max() / slope.min() < 1.6


@pytest.mark.slow
def test_exact_small_counts_converge_by_default():
    trials = case("whole_counts", task="estimation", stimulus="dots", response="typed", scale="log")
    assert trials.range[1] < 250
    assert fitted("bayesian", trials).converged


@pytest.mark.slow
def test_piles_at_a_sliders_ends_are_censored():
    trials = case("slider", **ESTIMATES)
    assert trials.layout.ends == (0, 100)
    slipped = estimation_trials(trials.stimuli, np.r_[110, trials.response[1:]]).layout
    assert (slipped.ends, slipped.range) == (trials.layout.ends, trials.range)
    fit = fitted("flat", trials)
    values = by_name(fit)["estimate"]
    sd = np.hypot(values["motor_noise"], np.ptp(trials.range) / np.sqrt(values["precision"]))
    assert fit.converged and sd == pytest.approx(15, abs=1)
    assert values["lapse"] < 0.01


@pytest.mark.slow
def test_a_flat_encoder_is_a_bound_and_a_wild_response_moves_nothing():
    frame = pd.read_csv(CASES / "plain_estimates.csv")
    wild = frame.assign(estimate=frame["estimate"] * np.where(frame.index == 7, 100, 1))
    one, other = (fitted("bayesian", jc.read_trials(x, **ESTIMATES)) for x in (frame, wild))
    assert one.converged and other.converged
    assert "p sits on its bound, inf, where the encoder is flat." in one.warnings
    # The first grid favours another optimum, whose true value is -1952.15.
    assert one.log_likelihood == pytest.approx(-1951.378, abs=0.005)
    assert one.trials.range == other.trials.range
    shift = (by_name(one)["estimate"] - by_name(other)["estimate"]) / by_name(one)["se"]
    assert shift.count() == 4 and shift.abs().max() < 0.5
    assert by_name(other)["estimate"]["lapse"] < 1e-4


@pytest.mark.slow
def test_the_default_observer_converges_on_ordinary_subjects():
    random = np.random.default_rng(0)
    x, noise = random.uniform(10, 90, (8, 200)), random.normal(size=(8, 200))
    kinds = [x + 6 * noise, 10 + 0.8 * x + 6 * noise, x * np.exp(noise / 8), x - 3 + 5 * noise]
    response = np.stack([kinds[subject % 4][subject] for subject in range(8)])
    trials = estimation_trials(x.ravel(), response.ravel(), {"subject": np.arange(1600) // 200})
    assert fitted("bayesian", trials, per_subject=True).converged
