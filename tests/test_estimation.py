import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import (
    assert_recovered,
    estimation_trials,
    reference,
)
from scipy.special import ndtr

import jaxcode as jc
from jaxcode.execution.checkpoints import Checkpoints
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.objective import Objective
from jaxcode.sampling.sample import _unfitted
from jaxcode.sampling.sampler import Sampler

SPACE = (10, 99.99)


def test_densities_match_the_reference():
    table = reference("estimation_density")
    for decoder, known in table.groupby("decoder"):
        known = known.assign(cell=known.groupby(["precision", "motor_sd"]).ngroup())
        trials = jc.read_trials(known, task="estimation", response="response", range=SPACE)
        values = (
            known.rename(columns={"motor_sd": "motor_noise", "cell": "subject"})
            .groupby("subject")
            .first()
        )
        model = jc.models.bayesian(SPACE, prior="upward", decoder=decoder, lapse=False).fix(p=0.7)
        for cell, own in values.iterrows():
            rows = (known["cell"] == cell).to_numpy()
            found = jc.predict(model.set(**own[["precision", "motor_noise"]]), trials[rows])
            np.testing.assert_allclose(
                found["log_likelihood"], known["log_density"][rows], atol=0.005, rtol=0
            )


@pytest.mark.parametrize(
    "layout, responses",
    [
        ({"range": (1, 100), "scale": "log", "resolution": 1}, np.arange(1.0, 149)),
        ({"period": 180}, np.arange(0.25, 180, 0.5)),
    ],
)
def test_densities_sum_to_one_and_match_simulations(layout, responses):
    trials = estimation_trials(np.full(len(responses), 20.0), responses, **layout)
    model = jc.models.for_trials("bayesian", trials).set(lapse=0.1)
    step, found = responses[1] - responses[0], jc.predict(model, trials)
    below = np.cumsum(np.exp(found["log_likelihood"])) * step
    assert below.iloc[-1] == pytest.approx(1, abs=2e-3)
    drawn = jc.replicate(model, trials, 600).ravel()
    assert np.abs(below - np.mean(drawn[:, None] <= responses + step / 2, axis=0)).max() < 0.006


def test_narrow_motor_noise_on_a_circle_matches_the_von_mises_measurement():
    responses = np.arange(150.0, 210, 3) % 180
    trials = estimation_trials(np.full(20, 179.0), responses, period=180, resolution=0)
    model = jc.models.for_trials("flat", trials, lapse=False).set(precision=8, motor_noise=0.01)
    exact = scipy.stats.vonmises.logpdf(np.radians(2 * (responses - 179)), 8) + np.log(np.pi / 90)
    np.testing.assert_allclose(jc.predict(model, trials)["log_likelihood"], exact, atol=0.002)


def test_an_error_across_the_wrap_is_small_in_any_unit():
    def log_likelihoods(unit):
        trials = estimation_trials(
            np.array([179, 90]) * unit, np.array([1, 92]) * unit, period=180 * unit
        )
        return jc.predict(jc.models.for_trials("flat", trials), trials)["log_likelihood"]

    degrees = log_likelihoods(1)
    assert degrees[0] == pytest.approx(degrees[1])
    np.testing.assert_allclose(log_likelihoods(np.pi / 180), degrees + np.log(180 / np.pi))


@pytest.mark.slow
def test_degrees_and_radians_agree_up_to_the_jacobian():
    design = estimation_trials(np.random.default_rng(0).uniform(0, 180, 300), period=180)
    degrees = jc.simulate(jc.models.for_trials("flat", design), design)
    radians = estimation_trials(
        np.radians(degrees.stimuli) - np.pi, np.radians(degrees.response), period=np.pi
    )
    one, other = (jc.fit(jc.models.for_trials("flat", t), t, starts=2) for t in (degrees, radians))
    assert other.log_likelihood - one.log_likelihood == pytest.approx(
        300 * np.log(180 / np.pi), abs=0.01
    )


def test_derivatives_are_finite_at_the_edges():
    trials = estimation_trials([10, 50, 99.99], [12, 55, 95], range=SPACE)
    gradient = jax.jit(Objective.value_and_grad)
    for precision in (1e-12, 800, 1e5):
        model = (
            jc.models.for_trials("bayesian", trials, prior="upward")
            .set(precision=precision)
            .fix(lapse=0)
        )
        bound = BoundModel(model.task, trials)
        slopes = gradient(bound.joint_objective(), bound.linked, np.zeros(bound.width))
        assert all(np.isfinite(part).all() for part in slopes)


@pytest.mark.slow
def test_a_fit_refines_its_grid_until_doubling_changes_nothing():
    design = estimation_trials(np.random.default_rng(0).uniform(15, 95, 1000), range=SPACE)
    model = jc.models.for_trials("bayesian", design, prior="upward", lapse=False, grid=32).fix(
        p=0.7, motor_noise=0.5
    )
    trials = jc.simulate(model.set(precision=1000), design)
    fit = jc.fit(model, trials, starts=2)
    assert fit.model.refinements > 0
    assert_recovered(fit, precision=1000)
    finer = fit.model.refined().set(precision=fit.parameters["estimate"][0])
    assert jc.predict(finer, trials)["log_likelihood"].sum() == pytest.approx(
        fit.log_likelihood, abs=0.01
    )


@pytest.mark.slow
def test_prior_encoder_and_loss_need_several_noise_levels():
    levels, count = {"low": 1.5, "middle": 6, "high": 40}, 90_000
    columns = {"level": np.resize(list(levels), count)}
    design = estimation_trials(
        np.random.default_rng(0).uniform(0, 180, count), columns=columns, period=180
    )
    model = jc.models.for_trials("bayesian", design, decoder="loss", lapse=False).fix(motor_noise=2)
    truth = dict(prior_depth=1.4, p=0.7, q=3)
    rows = [(k, "", x) for k, x in truth.items()] + [("precision", k, x) for k, x in levels.items()]
    values = pd.DataFrame(rows, columns=["name", "condition", "estimate"])
    trials = jc.simulate(model, design, parameters=values, by="precision:level")
    assert_recovered(jc.fit(model, trials, "precision:level", starts=1), **truth)
    one = jc.fit(model, trials[trials.condition("level") == "middle"][:6000], priors=True, starts=1)
    assert any("trade off" in text for text in one.warnings)


def pairs(count, **columns):
    x = np.random.default_rng(0).uniform(30, 70, (count, 2))
    frame = pd.DataFrame(x, columns=["red", "green"]).assign(**columns)
    return x, jc.read_trials(
        frame, range=SPACE, responses=False, **({"time": "t"} if "t1" in columns else {})
    )


def test_equally_precise_options_follow_the_closed_form():
    x, trials = pairs(50, t1=0.5, t2=0.5)
    model = jc.models.for_trials("bayesian", trials, prior="upward", precision="linear").set(
        alpha=120
    )
    code = ((x - 10) / 89.99) ** 2
    expected = ndtr((code[:, 0] - code[:, 1]) * np.sqrt(30))
    np.testing.assert_allclose(jc.predict(model, trials)["predicted"], expected, atol=2e-4)


def test_several_items_use_the_exact_moments():
    frame = pd.DataFrame({"red1": [30], "red2": 80, "green1": 50})
    trials = jc.read_trials(frame, range=SPACE, responses=False)
    model = jc.models.for_trials("bayesian", trials, prior="upward")
    known = jc.analysis.observer_profile(model, [30, 80, 50])[:3]
    weights = np.array([0.5, 0.5, -1])
    z = weights @ (known["x"] + known["bias"]) / np.linalg.norm(weights * known["variability"])
    assert jc.predict(model, trials)["predicted"][0] == pytest.approx(ndtr(z), abs=1e-4)


@pytest.mark.slow
def test_one_precision_a_contrast_is_shared_by_both_options():
    random = np.random.default_rng(1)
    _, design = pairs(
        8000, **{f"contrast{i}": random.choice(["low", "high"], 8000) for i in (1, 2)}
    )
    model = jc.models.for_trials("bayesian", design, prior="upward", encoder="linear")
    values = pd.DataFrame(
        {"name": "precision", "condition": ["high", "low"], "estimate": [300, 30]}
    )
    trials = jc.simulate(model, design, parameters=values, by="precision:contrast")
    found = jc.fit(model, trials, "precision:contrast", starts=2).parameters.query("not fixed")
    assert list(found["condition"]) == ["high", "low"]
    assert (np.abs(found["estimate"] - [300, 30]) < 3 * found["se"]).all()
    assert (found["se"] < 0.15 * found["estimate"]).all()


def test_unequal_exposures_and_a_criterion_match_a_simulated_observer():
    """With a flat prior and a linear encoder, the posterior is a truncated normal."""
    random, width = np.random.default_rng(0), np.ptp(SPACE)

    def estimates(x, time):
        sd = width / np.sqrt(60 * -np.expm1(-time / 0.5))
        r = x + sd * scipy.stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
        return scipy.stats.truncnorm.mean(*((np.array(SPACE)[:, None] - r) / sd), r, sd)

    def predicted(frame, **layout):
        trials = jc.read_trials(frame, range=SPACE, responses=False, time="t", **layout)
        parts = dict(prior="uniform", encoder="linear", precision="saturating")
        model = jc.models.for_trials("bayesian", trials, **parts)
        model = model.fix(initial_precision=0, final_precision=60, tau=0.5)
        return jc.predict(model, trials)["predicted"]

    frame = pd.DataFrame(random.uniform(15, 45, (3, 2)), columns=["red", "green"])
    firsts = [estimates(x, 0.1) for x in frame["red"]]
    wins = [
        np.mean(a[:, None] > estimates(x, 2)) for a, x in zip(firsts, frame["green"], strict=True)
    ]
    np.testing.assert_allclose(predicted(frame.assign(t1=0.1, t2=2)), wins, atol=1e-3)
    above = predicted(frame.assign(t=0.1), options="red", criterion=40)
    np.testing.assert_allclose(above, np.mean(np.array(firsts) > 40, axis=1), atol=1e-3)


def test_a_circular_comparison_matches_von_mises_measurements():
    frame = pd.DataFrame({"red": [175, 20], "green": [5, 10]})
    trials = jc.read_trials(frame, period=180, responses=False)
    model = jc.models.for_trials("bayesian", trials, prior="uniform").set(precision=6)
    noise = np.random.default_rng(0).vonmises(0, 6, (2, 400_000, 1))
    gap = np.radians(2 * (frame["red"] - frame["green"])).to_numpy() + noise[0] - noise[1]
    expected = np.mean(np.sin(gap) > 0, axis=0)
    np.testing.assert_allclose(jc.predict(model, trials)["predicted"], expected, atol=3e-3)


@pytest.mark.slow
def test_a_subject_with_only_motor_noise_is_a_bound_with_the_normal_likelihood():
    stimulus = np.tile(np.linspace(20, 80, 100), 2)
    noise = np.random.default_rng(0).normal(0, 5, 200) * (np.arange(200) < 100)
    trials = estimation_trials(stimulus, stimulus + noise, {"subject": np.arange(200) // 100})
    model = jc.models.for_trials("flat", trials, lapse=False).fix(motor_noise=1)
    fit = jc.fit(model, trials, per_subject=True, starts=1)
    assert fit.converged
    assert ["no sensory noise" in notes for notes in fit.units["notes"]] == [False, True]
    assert fit.units["log_likelihood"][1] == pytest.approx(-50 * np.log(2 * np.pi), abs=0.5)


def test_predictions_on_a_circle_are_averaged_across_the_wrap():
    task = jc.models.flat((0, 180, "circular")).task
    np.testing.assert_allclose(task.average(iter(np.array([[172.0, 10], [4, 30]]))), [178, 20])


@pytest.mark.parametrize(("precision", "motor_noise"), [(60, 0.1), (20_000, 0.12), (2000, 0.02)])
def test_the_samplers_surrogate_holds_at_any_precision_under_a_steep_prior(precision, motor_noise):
    stimulus = np.geomspace(10, 90, 64).round()
    design = estimation_trials(stimulus, scale="log", range=(4, 240))
    model = jc.models.for_trials("bayesian", design)
    truth = model.set(prior_exponent=7, p=6, precision=precision, motor_noise=motor_noise)
    trials = jc.simulate(truth, design)
    bound = BoundModel(truth.task, trials)
    values = bound.coefficients.own_values(truth.coefficients)
    exact = bound.finer().finer().finer().pointwise(values).sum()
    rough = bound.with_task(bound.task.coarsened()).pointwise(values).sum()
    assert rough == pytest.approx(exact, abs=0.5)
    if precision > 10_000:
        assert abs(bound.pointwise(values).sum() - exact) > 1


@pytest.mark.slow
def test_a_hierarchy_in_single_precision_has_nearly_the_same_potential_and_gradient():
    random = np.random.default_rng(0)
    stimulus, columns = random.uniform(0, 180, 60), {"subject": np.arange(60) % 3}
    trials = estimation_trials(stimulus, random.normal(stimulus, 9) % 180, columns, period=180)
    sampled = _unfitted(jc.models.for_trials("flat", trials), trials, None, None, (), None)
    exact, rough = (sampled.hierarchy.with_model(sampled.subjects, x) for x in (False, True))
    position = random.normal(0, 0.3, exact.n_hyper + exact.n_offsets)
    both = jax.jit(jax.value_and_grad(lambda x, hierarchy: hierarchy.potential(x, exact.flat)))
    for one, other in zip(both(position, rough), both(position, exact), strict=True):
        assert one.dtype == other.dtype and (one != other).any()
        np.testing.assert_allclose(one, other, atol=1e-3)


@pytest.mark.parametrize(("prior", "single"), [("normal", True), (lambda x: 1e-60 * x, False)])
def test_only_built_in_parts_are_sampled_in_single_precision(prior, single):
    trials = estimation_trials([20.0, 40, 60, 80], [25.0, 41, 58, 70], {"subject": [1, 1, 2, 2]})
    model = jc.models.for_trials("bayesian", trials, prior=prior)
    sampled = _unfitted(model, trials, None, None, (), None)
    target = Sampler(sampled.hierarchy, sampled.subjects, Checkpoints(), 0)._target(tuning=False)
    assert (target.followed.single_precision, target.model.single_precision) == (single, False)
