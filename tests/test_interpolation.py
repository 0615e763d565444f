"""An exact observer whose precision differs on every trial, against a table for each trial."""

import numpy as np
import pandas as pd
import pytest
from helpers import estimation_trials

import jaxcode as jc
from jaxcode.effects.predictors import predictors_for
from jaxcode.likelihood import grouping
from jaxcode.likelihood.bound import BoundModel

COUNT = 240
RANDOM = np.random.default_rng(0)
STIMULUS = RANDOM.uniform(20, 90, (2, COUNT))
PUPIL = RANDOM.normal(size=COUNT)
TIMES = RANDOM.uniform(0.2, 2, (2, COUNT))


def estimates(**layout):
    return estimation_trials(STIMULUS[0], columns={"pupil": PUPIL, "t": TIMES[0]}, **layout)


def pairs(**layout):
    columns = {"a": STIMULUS[0], "b": STIMULUS[0] + STIMULUS[1] / 2 - 27, "pupil": PUPIL}
    frame = pd.DataFrame(columns | {"a_t": TIMES[0], "b_t": TIMES[1]})
    return jc.read_trials(frame, responses=False, options=("a", "b"), **layout)


CASES = {
    "exposure, binned": (estimates, dict(time="t", resolution=5, ends=(25, 85)), "linear", None),
    "formula, circle": (estimates, dict(period=180), "constant", "precision ~ pupil"),
    "options alike": (pairs, {}, "constant", "precision ~ pupil"),
    "options apart": (pairs, dict(time="t"), "linear", None),
}


@pytest.mark.parametrize("design, layout, law, formula", CASES.values(), ids=CASES)
def test_interpolation_gives_each_trials_own_likelihood(design, layout, law, formula, monkeypatch):
    trials = design(**layout)
    model = jc.models.for_trials("bayesian", trials, precision=law)
    bound = BoundModel(model.task, trials, predictors_for(model, trials, None, formula))
    values = bound.coefficients.own_values({"precision:pupil": 0.4} if formula else {})[None]
    bound = BoundModel(
        model.task, trials.with_response(next(bound.simulations(values, 1, 0))), bound.predictors
    )
    assert bound.interpolates
    mean, pointwise = next(bound.predictions(values))
    monkeypatch.setattr(grouping, "RELUCTANCE", np.inf)
    exact = bound.with_task(bound.task)
    assert not exact.interpolates
    exact_mean, exact_pointwise = next(exact.predictions(values))
    np.testing.assert_allclose(mean, exact_mean, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(pointwise, exact_pointwise, atol=0.01)
    assert abs(np.mean(pointwise - exact_pointwise)) < 2e-4


@pytest.mark.slow
def test_a_slope_of_precision_is_recovered_on_a_checked_grid():
    trials = estimation_trials(
        np.tile(STIMULUS[0], 8), columns={"pupil": RANDOM.normal(size=8 * COUNT)}, range=(0, 110)
    )
    model = jc.models.for_trials("flat", trials, lapse=False).fix(motor_noise=2)
    truth, formula = model.set(precision=100, **{"precision:pupil": 0.5}), "precision ~ pupil"
    fit = jc.fit(model, jc.simulate(truth, trials, formulas=formula), formulas=formula)
    assert fit.converged
    assert (np.abs(fit.rows["estimate"] - [np.log(100), 0.5]) < 3 * fit.rows["se"]).all()
    assert (fit.rows["se"] < 0.05).all()
