import numpy as np
import pandas as pd
import pytest
from helpers import assert_recovered
from numpy.polynomial import Polynomial
from scipy.special import ndtr

import jaxcode as jc
from jaxcode.analysis.choices import performance_ratio
from jaxcode.analysis.experiment import NOISE, RANGE
from jaxcode.data.options import difference
from jaxcode.effects.coefficients import Coefficients
from jaxcode.effects.predictors import Predictors


def ragged(random, count=60):
    items = random.uniform(1, 9, (count, 7))
    items[:, [1, 2, 5, 6]] *= np.where(random.random((count, 4)) < 0.4, np.nan, 1)
    columns = [f"red{i}" for i in (1, 2, 3)] + [f"green{i}" for i in (1, 2, 3, 4)]
    return items, jc.read_trials(
        pd.DataFrame(items, columns=columns), range=(1, 9), responses=False
    )


@pytest.mark.parametrize("seed", range(4))
def test_summed_bases_equal_the_formula_item_by_item(seed):
    random, sums = np.random.default_rng(seed), seed % 2 == 1
    (items, trials), nodes = ragged(random), random.uniform(1, 3, random.integers(2, 9))
    model = jc.models.efficient(
        (1, 9), len(nodes), sums=sums, bias=True, decision_noise=True, lapse=True, capacity=8
    )
    model = model.set(noise=nodes, p=0.6, bias=0.2, decision_noise=0.4, lapse=0.1)
    variance = Polynomial.fit(np.linspace(1, 9, len(nodes)), nodes, len(nodes) - 1) ** 2
    expected = []
    for row in items:
        red, green = row[:3][~np.isnan(row[:3])], row[3:][~np.isnan(row[3:])]
        x, weights = np.r_[red, green], np.r_[np.ones(len(red)), -np.ones(len(green))]
        weights /= 1 if sums else np.where(weights > 0, len(red), len(green))
        mean = weights @ (x + 0.2 * variance.deriv()(x)) + 0.2
        expected.append(0.05 + 0.9 * ndtr(mean / np.sqrt(weights**2 @ variance(x) + 0.16)))
    np.testing.assert_allclose(jc.predict(model, trials)["predicted"], expected, atol=1e-9)


def test_the_power_model_is_the_polynomial_one_where_they_meet():
    _, trials = ragged(np.random.default_rng(0))
    values = dict(noise_floor=0, noise_growth=2, noise_centre=1, noise_exponent=1, p=0.5)
    power = jc.models.efficient_power((1, 9)).fix(**values)
    straight = jc.models.efficient((1, 9), 2).fix(noise=[0, 4], p=0.5)
    pd.testing.assert_frame_equal(jc.predict(power, trials), jc.predict(straight, trials))


def test_the_papers_bic_values():
    design = jc.analysis.averaging_design(subjects=3, trials=2600)
    priors = design.condition("prior")
    counts = zip(NOISE, (4610, 5040, 5017), strict=True)
    trials = design[np.concatenate([np.flatnonzero(priors == k)[:n] for k, n in counts])]
    for nodes, log_likelihood, bic in [(3, -6751.87, 13589.8), (4, -6750.46, 13612.4)]:
        task = jc.models.efficient(RANGE, nodes).task
        coefficients = Coefficients(
            task, trials, Predictors({"noise": ("prior",)}), per_subject=False
        )
        assert coefficients.charges[0] - 2 * log_likelihood == pytest.approx(bic, abs=0.1)


@pytest.mark.slow
def test_the_papers_performance_ratios():
    design = jc.analysis.averaging_design(subjects=3, trials=100_000)
    priors, gap = design.condition("prior"), difference(design.inputs)
    paper = {
        "downward": {"downward": 87.2, "upward": 81.5, "uniform": 85.9},
        "upward": {"downward": 84.9, "upward": 87.4, "uniform": 89.2},
        "uniform": {"uniform": 86.2},
    }
    for encoding, expected in paper.items():
        model = jc.models.efficient(RANGE, 3).set(noise=NOISE[encoding], p=0.7)
        first = jc.predict(model, design)["predicted"].to_numpy()
        for prior, ratio in expected.items():
            found, _ = performance_ratio(first[priors == prior], gap[priors == prior])
            assert 100 * found == pytest.approx(ratio, abs=0.2)


@pytest.mark.parametrize("criterion", [None, 0.3])
def test_a_saturating_transform_is_recovered_from_normal_stimuli(criterion):
    random = np.random.default_rng(0)
    x = random.normal(0, 1, (20_000, 4))
    slope = np.polyfit(x.ravel(), np.tanh(x / 2).ravel(), 1)[0]
    offset = 0 if criterion is None else 0.5
    seen = np.tanh(x / 2) / slope + offset + random.normal(0, 0.6, x.shape)
    if criterion is None:
        first, columns = seen[:, :2].mean(1) > seen[:, 2:].mean(1), ["a1", "a2", "b1", "b2"]
    else:
        first, columns = seen.mean(1) > criterion, ["a1", "a2", "a3", "a4"]
    frame = pd.DataFrame(x, columns=columns).assign(choice=first)
    options = ("a", "b") if criterion is None else "a"
    trials = jc.read_trials(frame, options=options, criterion=criterion, first=True)
    fit = jc.fit(jc.models.transform(trials.range, 6), trials)
    curve = fit.curves.query("curve == 'bias' and abs(x) < 2")
    truth = np.tanh(curve["x"] / 2) / slope + offset - curve["x"]
    assert np.abs(curve["value"] - truth).max() < 0.08
    assert fit.n_parameters == (5 if criterion is None else 6)
    assert_recovered(fit, noise=0.6)


def test_bic_chooses_the_order_that_an_exhaustive_search_would():
    design = jc.analysis.averaging_design(subjects=10, trials=400)
    truth = jc.models.noise(RANGE, 4).set(noise=[30, 5, 25, 8])
    trials = jc.simulate(truth, design)
    chosen = jc.fit(jc.models.noise(RANGE), trials)
    every = {n: jc.fit(jc.models.noise(RANGE, n, capacity=8), trials).bic for n in range(2, 9)}
    assert chosen.model.orders["noise_nodes"] == min(every, key=every.get) == 4


def test_orders_never_exceed_the_distinct_stimuli():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(1, 3, (300, 2)), columns=["red", "green"])
    trials = jc.simulate(
        jc.models.constant((1, 2)).set(noise=1), jc.read_trials(frame, responses=False)
    )
    assert jc.fit(jc.models.noise(trials.range), trials).model.orders == {"noise_nodes": 2}
    with pytest.raises(jc.InputError, match="2 distinct stimuli"):
        jc.fit(jc.models.noise(trials.range, 3), trials)


def test_a_model_with_no_bias_draws_exactly_none(fitted):
    assert not fitted.curves.query("curve == 'bias'")[["value", "lower", "upper"]].any(axis=None)
