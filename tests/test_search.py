import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_recovered, search_design
from scipy.special import expit, i0

import jaxcode as jc


@pytest.mark.parametrize("layout", [{}, {"absent": 0}, {"present": 1}])
def test_choice_probabilities_match_the_formula_through_an_encoder(layout):
    angles, target = np.array([20.0, 80, np.nan, 140]), 30.0
    answers = [1] if "present" in layout else [1, 2, 4] + [0] * len(layout)
    frame = pd.DataFrame([angles] * len(answers), columns=["x1", "x2", "x3", "x4"])
    trials = jc.read_trials(
        frame.assign(t=target, choice=answers),
        task="search",
        items="x",
        target="t",
        period=180,
        **layout,
    )
    model = jc.models.for_trials("search", trials, precision="constant", encoder="efficient")
    model = model.set(
        precision=3, temperature=0.2, lapse=0.1, **({"absent_value": 0.4} if layout else {})
    )
    grid = np.linspace(0, 180, 180_001)
    code = np.cumsum(2 - np.abs(np.sin(np.radians(2 * grid))))
    similarity = np.cos(
        2
        * np.pi
        * np.diff(np.interp([[target, x] for x in angles[[0, 1, 3]]], grid, code / code[-1]))
    )
    scores = np.exp(
        np.r_[expit(3 * similarity[:, 0] - np.log(3 * i0(3))), [0.4] * len(layout)] / 0.2
    )
    chances = scores / scores.sum()
    expected = (
        0.9 * chances[:3].sum() + 0.05
        if "present" in layout
        else 0.9 * chances + 0.1 / len(chances)
    )
    np.testing.assert_allclose(
        np.exp(jc.predict(model, trials)["log_likelihood"]), expected, rtol=1e-4
    )


@pytest.mark.slow
def test_dynamics_are_recovered_from_choices_at_several_deadlines():
    design, truth = search_design(6000), dict(alpha=1.5, beta=150, temperature=0.2)
    model = jc.models.for_trials("search", design, lapse=False)
    fit = jc.fit(model, jc.simulate(model.set(**truth), design), starts=2)
    assert_recovered(fit, **truth)
    checks = jc.analysis.predictive_checks(fit, 30)
    assert np.abs(checks["observed"] - checks["predicted"]).mean() < 0.03


@pytest.mark.slow
def test_dynamics_are_recovered_from_noisy_traces():
    design = search_design(1500, times=np.linspace(0, 2.5, 26), task="trace")
    model = jc.models.for_trials("trace", design)
    trials = jc.simulate(
        model.set(alpha=1, beta=500, baseline=5, gain=20, delay=0.15, noise=2), design
    )
    assert_recovered(
        jc.fit(jc.models.for_trials("trace", trials), trials, starts=4),
        alpha=1,
        beta=500,
        delay=0.15,
    )


@pytest.mark.slow
def test_one_deadline_cannot_separate_growth_from_its_start():
    design = search_design(500, times=[1.0])
    model = jc.models.for_trials("search", design, precision="linear", lapse=False).free(
        "initial_precision"
    )
    fit = jc.fit(model, jc.simulate(model, design), starts=2)
    assert any(
        "undetermined" in text and "alpha" in text and "initial" in text for text in fit.warnings
    )


@pytest.mark.slow
def test_a_failed_solve_fails_the_fit():
    design = search_design(40)
    trials = jc.simulate(jc.models.for_trials("search", design, precision="constant"), design)
    fit = jc.fit(jc.models.for_trials("search", trials, max_steps=2), trials, starts=1)
    assert not fit.converged
    assert "step budget" in fit.warnings[0]


@pytest.mark.slow
def test_proposals_that_the_solver_cannot_finish_are_rejected_and_counted():
    design = search_design(60, subjects=2)
    model = jc.models.for_trials("search", design, max_steps=40, tolerance=1e-3)
    model = model.fix(alpha=2, temperature=0.15, lapse=0.03).with_priors(beta=dist.LogNormal(5, 6))
    found = jc.sample(model, jc.simulate(model, design), draws=50, max_draws=50)
    assert found.checks["failed_solves"] > 0
    assert np.isfinite(found.tree["sample_stats/energy"]).all()
    assert not found.converged


@pytest.mark.slow
def test_a_fit_and_its_model_compute_at_the_fitted_values():
    design, display = search_design(400, subjects=2), [0, 0.9]
    model = jc.models.for_trials("search", design, precision="linear")
    trials = jc.simulate(model.set(alpha=5), design)
    fit = jc.fit(model, trials, priors=True, starts=1)
    alpha = fit.parameters.set_index("name")["estimate"]["alpha"]
    for source in (fit, fit.model, fit.model.fix(lapse=0)):
        last = jc.analysis.trajectory(source, display, until=1)["precision"].iloc[-1]
        assert last == pytest.approx(alpha)
    np.testing.assert_allclose(jc.predict(fit.model, trials)["log_likelihood"], fit.pointwise)

    split = jc.fit(model, trials, "alpha:subject", priors=True, starts=1)
    ends = jc.analysis.trajectory(split, display, until=1).query("time == 1")
    own = split.parameters.query("name == 'alpha'")
    np.testing.assert_allclose(ends["precision"], own["estimate"])
    with pytest.raises(jc.InputError, match="'alpha' has several estimates"):
        jc.analysis.trajectory(split.model, display)


def test_precision_and_temperature_that_vanish_together_are_a_bound():
    """Choices that weigh similarity linearly, or more gently still, need no sharpening."""
    design, random = search_design(1500, times=[1.0]), np.random.default_rng(0)
    similarity = np.where(design.inputs["shown"], design.inputs["similarity"], -np.inf)
    weights = 6 * similarity - 2 * np.maximum(similarity, 0) ** 2
    trials = design.with_response((weights + random.gumbel(size=weights.shape)).argmax(0) * 1.0)
    fit = jc.fit(jc.models.for_trials("search", trials, precision="linear", lapse=False), trials)
    assert fit.converged
    assert fit.parameters["se"].isna().all()
