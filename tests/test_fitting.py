import jax
import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
import scipy.optimize
from helpers import Line, estimates, line_trials

import jaxcode as jc
from jaxcode.effects.predictors import Predictors
from jaxcode.fitting import starts
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.objective import Selection


def test_a_task_of_ones_own_fits_like_least_squares_and_simulates():
    trials = line_trials()
    x, y, fit = trials.inputs["x"], trials.response, jc.fit(Line(), trials)
    slope = x @ y / (x @ x)
    scatter = np.sqrt(np.mean((y - slope * x) ** 2))
    np.testing.assert_allclose(fit.parameters["estimate"], [slope, scatter], rtol=1e-6)
    errors = [scatter / np.sqrt(x @ x), scatter / np.sqrt(2 * len(x))]
    np.testing.assert_allclose(fit.parameters["se"], errors, rtol=1e-5)
    np.testing.assert_allclose(np.diag(fit.covariance()), np.square(errors), rtol=1e-5)
    assert fit.curves["upper"].iloc[-1] == pytest.approx(slope + 1.96 * errors[0], rel=1e-5)
    assert np.std(jc.simulate(fit).response - slope * x) == pytest.approx(scatter, rel=0.15)


def test_pooled_errors_are_clustered_by_subject():
    trials = line_trials(subjects=20, each=50, spread=0.5)
    x, y = trials.inputs["x"], trials.response
    fit = jc.fit(jc.models.Model(Line()).fix(scatter=0.5), trials)
    scores = np.bincount(trials.subject_index, x * (y - estimates(fit)["slope"] * x))
    assert fit.parameters["se"][0] == pytest.approx(
        np.sqrt(scores @ scores * 20 / 19) / (x @ x), rel=1e-5
    )


@pytest.mark.parametrize("optimiser", [optax.adam(0.02), optax.lbfgs()])
def test_any_optax_optimiser_reaches_the_same_optimum(optimiser):
    trials = line_trials()
    found = jc.fit(Line(), trials, optimiser=optimiser, starts=1)
    assert found.converged
    assert found.log_likelihood == pytest.approx(jc.fit(Line(), trials).log_likelihood, abs=1e-3)


def test_a_fit_that_stops_early_says_so():
    fit = jc.fit(Line(), line_trials(), max_steps=2)
    assert not fit.converged
    assert "not converged" in fit.warnings[0]


def test_priors_are_in_natural_units_and_replaceable():
    trials = line_trials(each=10)
    model = jc.models.Model(Line()).fix(scatter=0.5).with_priors(slope=dist.Normal(0, 0.2))
    x, y = trials.inputs["x"], trials.response
    expected = (x @ y / 0.25) / (x @ x / 0.25 + 25)
    assert estimates(jc.fit(model, trials, priors=True))["slope"] == pytest.approx(
        expected, rel=1e-6
    )


def test_a_misspelt_name_lists_the_valid_ones():
    with pytest.raises(jc.InputError, match="'slope', 'scatter'"):
        jc.models.Model(Line()).with_priors(slop=dist.Normal())


def test_bounds_and_undetermined_parameters_are_named(experiment):
    model = jc.models.constant(experiment.range, decision_noise=True)
    fit = jc.fit(model, experiment)
    assert "undetermined" in fit.warnings[0]
    assert fit.parameters["se"].isna().all()
    exact = experiment.with_response(
        (jc.predict(model, experiment)["predicted"] > 0.5).to_numpy() * 1.0
    )
    fit = jc.fit(jc.models.constant(experiment.range), exact)
    assert "noise sits on its bound" in " ".join(fit.warnings)


def test_split_parameters_equal_separate_fits_and_bic_counts_their_trials(fitted, experiment):
    priors, model = experiment.condition("prior"), jc.models.noise(experiment.range, 2)
    apart = [jc.fit(model, experiment[priors == prior]) for prior in np.unique(priors)]
    assert fitted.log_likelihood == pytest.approx(sum(f.log_likelihood for f in apart), abs=1e-5)
    assert fitted.bic == pytest.approx(sum(f.bic for f in apart), abs=1e-4)


def test_a_column_that_cannot_split_is_refused(experiment):
    with pytest.raises(jc.InputError, match="'red1' has"):
        jc.fit(jc.models.constant(experiment.range), experiment, by="red1")


def test_everything_may_be_fixed():
    trials = line_trials()
    fit = jc.fit(jc.models.Model(Line()).fix(slope=2, scatter=0.5), trials)
    expected = dist.Normal(2 * trials.inputs["x"], 0.5).log_prob(trials.response).sum()
    assert (fit.n_parameters, fit.log_likelihood) == (0, pytest.approx(expected))


def odd_subjects(experiment):
    frame = experiment.to_frame()
    frame["subject"] = frame["subject"].map(
        dict(zip("123456", ["10", "2", "a", "007", "7", "z"], strict=True))
    )
    return frame.drop(frame.index[frame["subject"] == "2"][50:]).drop(
        frame.index[frame["subject"] == "a"][5:]
    )


@pytest.mark.slow
def test_batched_fits_equal_single_ones_whatever_the_rows_order(experiment):
    frame, model = odd_subjects(experiment), jc.models.noise(experiment.range, 2)
    trials = jc.read_trials(frame.sample(frac=1, random_state=0), range=experiment.range)
    together = jc.fit(model, trials, "prior", per_subject=True, priors=True).parameters
    assert list(together["subject"].unique()) == ["2", "007", "7", "10", "a", "z"]
    for name in ("2", "007", "a"):
        own = jc.read_trials(frame[frame["subject"] == name], range=experiment.range)
        alone = jc.fit(model, own, "prior", priors=True).parameters
        batched = together[together["subject"] == name]
        np.testing.assert_allclose(
            batched[["estimate", "se"]], alone[["estimate", "se"]], rtol=1e-3
        )


def test_hopeless_subjects_are_flagged_and_spoil_nobody(experiment):
    frame, model = experiment.to_frame(), jc.models.constant(experiment.range)
    extra = [frame[:1].assign(subject="once"), frame[:200].assign(subject="stuck", choice="red")]
    fit = jc.fit(
        model, jc.read_trials(pd.concat([frame, *extra]), range=experiment.range), per_subject=True
    )
    assert list(fit.units["converged"]) == [True] * 6 + [False] * 2
    assert not fit.converged
    clean = jc.fit(model, experiment, per_subject=True)
    np.testing.assert_allclose(
        fit.parameters["estimate"][:6], clean.parameters["estimate"], rtol=1e-5
    )


def test_padding_reaches_neither_value_nor_gradient():
    trials = line_trials(subjects=2, each=50)[45:]
    bound = BoundModel(Line(), trials, per_subject=True)
    jobs = Selection(np.arange(2), np.zeros(2, int), *bound.blocks_of(np.arange(2)))
    objectives = jax.vmap(lambda job: jax.device_put(bound.objective(None)).select(job, 9))(jobs)
    found = jax.vmap(lambda o: o.value_and_grad(bound.linked, jax.numpy.zeros(16)))(objectives)
    for unit in (0, 1):
        own = trials[trials.subject_index == unit]

        def loss(u, x=own.inputs["x"], y=own.response):
            return np.sum(
                (y - (1 + 2 * u[0]) * x) ** 2 / np.exp(2 * u[1]) / 2 + u[1] + np.log(2 * np.pi) / 2
            )

        assert found[0][unit] == pytest.approx(loss([0, 0]))
        np.testing.assert_allclose(
            found[1][unit, :2], scipy.optimize.approx_fprime([0, 0], loss), rtol=1e-5
        )


def test_predicting_a_level_that_was_never_fitted_is_an_error(fitted, experiment):
    other = jc.read_trials(experiment.to_frame().assign(prior="flat"), range=experiment.range)
    with pytest.raises(jc.InputError, match="'flat'"):
        jc.predict(fitted, other)
    each = jc.fit(Line(), line_trials(subjects=2), per_subject=True)
    with pytest.raises(jc.InputError, match="subject '2'"):
        jc.predict(each, line_trials(subjects=3))


def test_a_model_refuses_trials_outside_its_range(experiment):
    with pytest.raises(jc.InputError, match="outside the model's range"):
        jc.fit(jc.models.constant((0, 50)), experiment)


def test_parameters_that_vanish_together_have_not_converged():
    class Ratio(Line):
        def respond(self, features):
            slope, scatter = self.slope.value, self.scatter.value
            return dist.Normal(slope / scatter * features["x"] + scatter, 0.5), 0

    trials = line_trials()
    model = jc.models.Model(Ratio()).with_priors(slope=dist.LogNormal(0, 1))
    found = jc.fit(model, trials.with_response(trials.response - 1))
    assert not found.converged
    assert "run away" in found.warnings[0]


def test_arguments_of_the_wrong_kind_point_to_the_right_function():
    trials = line_trials()
    with pytest.raises(jc.InputError, match="read_trials"):
        jc.fit(Line(), trials.to_frame())
    with pytest.raises(jc.InputError, match="for_trials"):
        jc.fit(trials, Line())
    with pytest.raises(jc.InputError, match="for_trials"):
        jc.models.constant(trials)


class Wave(Line):
    """The slope is a frequency, so the likelihood has many local optima."""

    def respond(self, features):
        return dist.Normal(jax.numpy.sin(self.slope.value * features["x"]), self.scatter.value), 0


def many_waves():
    random = np.random.default_rng(0)
    x, kind = random.uniform(-3, 3, starts.MANY_TRIALS), np.arange(starts.MANY_TRIALS) % 2
    kind[:30] = 2
    y = np.sin(np.array([-1.5, 3.0, 1.0])[kind] * x) + random.normal(0, 0.5, len(x))
    return pd.DataFrame({"x": x, "y": y, "kind": kind})


def test_starts_on_a_sample_of_many_trials_reach_each_conditions_best_optimum():
    frame = many_waves()
    trials, model = jc.Trials.from_frame(frame, ["x"], "y"), jc.models.Model(Wave())
    rows, _ = starts._sample(BoundModel(Wave(), trials, Predictors({"slope": ("kind",)})))
    assert rows.mean() < 0.15
    fit = jc.fit(model.fix(scatter=0.5), trials, "kind")
    for (_, own), found in zip(frame.groupby("kind"), fit.parameters["estimate"], strict=False):
        x, y = own["x"].to_numpy(), own["y"].to_numpy()

        def error(slope, x=x, y=y):
            return np.sum((y - np.sin(slope * x)) ** 2)

        near = min(np.arange(-6, 6, 0.2), key=error)
        best = scipy.optimize.minimize_scalar(error, (near - 0.1, near + 0.1)).x
        assert found == pytest.approx(best, abs=1e-5)


def test_held_out_trials_stay_out_of_the_sample_that_starts_are_run_on():
    frame = many_waves()
    flipped = frame.assign(y=frame["y"] * np.where(frame.index % 3, 1, -1))
    one, other = (
        jc.cross_validate(Wave(), jc.Trials.from_frame(each, ["x"], "y"), "kind", folds=3).points
        for each in (frame, flipped)
    )
    np.testing.assert_allclose(one[0], other[0], atol=1e-9)
    assert not np.allclose(one[1], other[1], atol=1e-3)


class Squared(Line):
    """A slope of 0 is a saddle, with no gradient to leave it by."""

    def respond(self, features):
        return dist.Normal(self.slope.value**2 * features["x"], self.scatter.value), 0


def test_a_saddle_is_not_taken_for_a_maximum():
    trials = line_trials()
    stuck = jc.fit(Squared(0.0), trials, priors=True, starts=1)
    assert not stuck.converged and "stopped short" in stuck.warnings[0]
    assert jc.fit(Squared(0.0), trials, priors=True).converged
