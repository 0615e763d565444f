import numpy as np
import pytest
from scipy.special import ndtri

import jaxcode as jc
from jaxcode import analysis
from jaxcode.analysis.encodings import typical_noise
from jaxcode.report.drawing import palette


@pytest.fixture(scope="module")
def trials():
    design = analysis.averaging_design(subjects=3, trials=20_000)
    uniform = design[design.condition("prior") == "uniform"]
    return jc.simulate(
        jc.models.efficient(design.range, 3).set(noise=[75, 51, 175], p=0.7), uniform
    )


@pytest.fixture(scope="module")
def truth(trials):
    return jc.fit(jc.models.efficient(trials.range, 3).fix(noise=[75, 51, 175], p=0.7), trials)


@pytest.mark.parametrize(
    "table", [analysis.choice_curve, analysis.decision_weights, analysis.magnitude_effect]
)
def test_the_true_model_predicts_what_is_observed(truth, table):
    found = table(truth)
    assert (np.abs(found["observed"] - found["predicted"]) < 4 * found["se"]).all()


def test_the_approximate_weights_follow_the_models(truth):
    found = analysis.decision_weights(truth)
    assert np.abs(found["approximation"] - found["predicted"]).max() < 0.04


def test_the_law_of_perception_holds_for_an_efficient_observer(trials):
    law = analysis.law_of_perception(jc.fit(jc.models.general(trials.range, 3, 4), trials), 0.7)
    assert law["mismatch"][0] < 0.02


def test_thresholds_and_the_implied_prior_have_their_closed_forms(trials, truth):
    model = jc.models.efficient(trials.range, 2).fix(noise=[1, 3], p=0.7)
    quiet = jc.fit(model, trials[:200])
    found, noise = analysis.thresholds(quiet), np.linspace(1, 3, 101)
    np.testing.assert_allclose(found["threshold"], np.sqrt(2) * ndtri(0.75) * noise, rtol=1e-3)
    np.testing.assert_allclose(found["bias_from_threshold"], found["bias"], rtol=0.02)
    assert found["holds"].all() and not analysis.thresholds(truth)["holds"].all()
    prior = analysis.implied_prior(quiet)["implied_prior"]
    np.testing.assert_allclose(prior / prior[0], noise**-1.7, rtol=1e-6)
    assert typical_noise(quiet) < 0.1 < typical_noise(truth)


def test_subjects_who_are_noisier_above_are_counted():
    design = analysis.averaging_design(subjects=4, trials=1000)
    model = jc.models.noise(design.range, 2)
    each = jc.fit(
        model, jc.simulate(model.set(noise=[4, 30]), design), per_subject=True, priors=True
    )
    assert analysis.subject_summary(each)[["subjects", "noisier_above"]].to_numpy().tolist() == [
        [4, 1]
    ]


def test_a_condition_keeps_its_colour_beside_a_curve_that_has_none():
    alone, beside = palette(["b", "a"]), palette(["a", "", "b"])
    assert beside.pop("") not in alone.values()
    assert beside == alone
