import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import Line, estimation_trials, line_trials, search_design

import jaxcode as jc
from jaxcode import analysis


def case(task):
    if task == "comparison":
        trials = analysis.averaging_design(1, 10)
        return jc.models.efficient(trials.range, 3).set(p=0.7, noise=[20, 30, 50]), trials, "items"
    if task == "estimation":
        trials = estimation_trials(np.linspace(20.1, 80.1, 9), range=(10, 100))
        return jc.models.for_trials("bayesian", trials), trials, "stimulus"
    trials = search_design(12, task=task)
    return jc.models.for_trials(task, trials, tolerance=1e-10), trials, "similarity"


@pytest.mark.parametrize("task", ["comparison", "estimation", "search", "trace"])
def test_derivatives_match_differences(task):
    model, trials, stimulus = case(task)
    local = analysis.local_sensitivity(model, trials=trials)
    for name, value in model.parameters.query("prior != 'fixed'")[["name", "value"]].to_numpy():
        step = 1e-5 * (abs(value) or 1)
        up, down = (
            jc.predict(model.set(**{name: value + s}), trials)["predicted"] for s in (step, -step)
        )
        np.testing.assert_allclose(
            local["derivative"].sel(parameter=name), (up - down) / (2 * step), rtol=1e-4, atol=1e-7
        )
    move = np.zeros_like(trials.inputs[stimulus])
    np.atleast_2d(move)[0] = 1e-6
    up, down = (
        jc.predict(
            model,
            dataclasses.replace(
                trials, inputs={**trials.inputs, stimulus: trials.inputs[stimulus] + s}
            ),
        )["predicted"]
        for s in (move, -move)
    )
    found = (
        analysis.stimulus_sensitivity(model, trials)[stimulus].to_numpy().reshape(len(trials), -1)
    )
    np.testing.assert_allclose(found[:, 0], (up - down) / 2e-6, rtol=1e-4, atol=1e-7)


def test_elasticities_of_a_curve_and_of_a_users_function():
    line = analysis.local_sensitivity(Line(3.0), "line")
    np.testing.assert_allclose(line["derivative"].sel(parameter="slope"), line["x"])
    own = analysis.local_sensitivity(
        Line(3.0), lambda task: task.slope.value**2 / task.scatter.value
    )
    np.testing.assert_allclose(own["elasticity"][0], [2, -1])


class Ishigami(jc.AbstractTask):
    inputs: tuple = tuple(
        jc.Parameter(f"x{n}", 0.0, dist.Uniform(-np.pi, np.pi)) for n in (1, 2, 3)
    )

    def respond(self, features):
        raise NotImplementedError

    def value(self):
        x1, x2, x3 = (each.value for each in self.inputs)
        return jnp.sin(x1) * (1 + 0.1 * x3**4) + 7 * jnp.sin(x2) ** 2


def test_global_measures_match_the_ishigami_closed_forms():
    table = analysis.global_sensitivity(Ishigami(), Ishigami.value, points=8192).sort_values("name")
    squares = np.array(
        [(1 + 0.2 * np.pi**4 / 5 + 0.01 * np.pi**8 / 9) / 2, 49 / 2, 0.08 * np.pi**6 / 7]
    )
    variance = 49 / 8 + 0.1 * np.pi**4 / 5 + 0.01 * np.pi**8 / 18 + 0.5
    np.testing.assert_allclose(table["mean_squared_derivative"], squares, rtol=0.01)
    assert (np.abs(table["importance"] - 4 * squares / variance) < 4 * table["se"]).all()
    assert (table["importance"] > [0.5576, 0.4424, 0.2437]).all()


def test_the_bound_is_tight_for_a_function_linear_in_normal_variables():
    table = analysis.global_sensitivity(
        Line(), lambda t: t.slope.value + jnp.log(t.scatter.value), points=4096
    )
    np.testing.assert_allclose(table["importance"], [0.8, 0.2], rtol=0.02)


def test_planning_matches_the_closed_forms_of_a_regression():
    trials = line_trials(subjects=10, each=50)
    model = jc.models.Model(Line()).fix(scatter=1)
    weights = np.bincount(trials.subject_index, trials.inputs["x"] ** 2)
    alike, varied = (analysis.identifiability(model, trials, spread=s) for s in (0, 0.1))
    assert alike.table["se"][0] == pytest.approx(weights.sum() ** -0.5, rel=0.01)
    assert varied.table["se"][0] == pytest.approx(
        np.sum(1 / (1 / weights + 0.04)) ** -0.5, rel=0.01
    )
    assert alike.needed("slope", alike.errors()[0] / 1.999) == {"subjects": 40, "trials": 200}
    assert varied.needed("slope", 0.01)["trials"] == np.inf
    assert analysis.plan(alike, [40], [50])["se"][0] == pytest.approx(alike.errors()[0] / 2)
    wider = dataclasses.replace(trials, inputs={"x": 3 * trials.inputs["x"]})
    designs = analysis.compare_designs(model, {"narrow": trials, "wide": wider})
    np.testing.assert_allclose(designs["relative_se"], [3, 1], rtol=1e-6)


@pytest.mark.slow
def test_an_unnormalised_transform_has_two_undetermined_directions(experiment):
    loose, usual = (jc.models.transform(experiment.range, 4, normalise=n) for n in (False, True))
    assert analysis.identifiability(loose, experiment).n_undetermined == 2
    assert analysis.identifiability(usual, experiment).n_undetermined == 0


@pytest.mark.slow
def test_predicted_errors_and_coverage_agree_with_500_refits():
    design = analysis.averaging_design(subjects=1, trials=1000)
    model = jc.models.constant(design.range, bias=True).set(noise=15, bias=1)
    summary = analysis.recover(model, design, runs=500).summary
    np.testing.assert_allclose(
        analysis.identifiability(model, design).table["se"], summary["sd"], rtol=0.15
    )
    assert summary["coverage"].between(0.92, 0.98).all()


@pytest.mark.slow
def test_distinct_models_are_told_apart():
    sources = {"flat": jc.models.Model(Line()).fix(slope=0), "sloped": Line(1.0)}
    assert np.diag(analysis.confusion(sources, line_trials(), runs=40)).min() > 0.85


def test_planning_from_a_posterior_uses_the_spread_of_a_vector(experiment):
    prior = jc.sample_prior(jc.models.noise(experiment.range, 2), experiment, draws=50)
    spread = prior.parameters.query("level == 'spread'")["estimate"].item()
    np.testing.assert_allclose(np.linalg.norm(analysis.identifiability(prior).root, axis=2), spread)
