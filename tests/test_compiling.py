"""What saves compiling must not change an answer."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import Line, line_trials

import jaxcode as jc
from jaxcode.analysis.checks import observed_summaries
from jaxcode.effects.predictors import predictors_for
from jaxcode.execution import tracing
from jaxcode.fitting import regridding, starts
from jaxcode.fitting.jobs import Jobs, evaluate
from jaxcode.fitting.lanes import Lanes
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.scores import curve_slopes
from jaxcode.tasks.comparison import Comparison
from jaxcode.tasks.task import Batching


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "folder", tmp_path)
    jax.clear_caches()
    return tmp_path


def estimation(count, seed=0, space=(1, 100, "log"), precision=300):
    stimuli = np.random.default_rng(seed).uniform(5, 50, count).round(2)
    layout = {"task": "estimation", "scale": "log", "responses": False}
    design = jc.read_trials(pd.DataFrame({"stimulus": stimuli}), **layout)
    model = jc.models.bayesian(space, grid=16)
    return model, jc.simulate(model.set(precision=precision, motor_noise=0.1), design, seed)


def test_a_kept_program_is_not_traced_again(kept, experiment, monkeypatch):
    model = jc.models.efficient(experiment.range, 3).set(noise=[10, 20, 40])
    first = jc.predict(model.set(p=0.5), experiment)
    jax.clear_caches()
    monkeypatch.setattr(Comparison, "respond", None)
    pd.testing.assert_frame_equal(jc.predict(model.set(p=0.5), experiment), first)
    assert not np.allclose(jc.predict(model.set(p=0.9), experiment), first)
    with pytest.raises(TypeError):
        jc.predict(model.rebuild(sums=True), experiment)


def test_a_users_part_is_traced_again_after_its_code_changes(kept, monkeypatch):
    trials, respond = line_trials(each=20), Line.respond
    before = jc.predict(Line(), trials)["predicted"]
    jax.clear_caches()
    monkeypatch.setattr(
        Line, "respond", lambda self, features: respond(self, {"x": -features["x"]})
    )
    np.testing.assert_allclose(jc.predict(Line(), trials)["predicted"], -before)
    assert not list(kept.iterdir())


def test_a_users_function_inside_a_built_in_part_is_never_kept(kept):
    observer = jc.models.bayesian((1, 100, "linear"), prior=lambda x: x).task.observer
    assert tracing._file(jc.fit, jax.tree.structure(observer)) is None
    assert tracing._file(jc.fit, jax.tree.structure(observer.dynamics)).parent == kept


def test_slightly_different_data_need_the_same_programs():
    def signature(model, trials):
        bound = BoundModel(model.task, trials)
        return jax.tree.structure(bound.linked), bound.blocks.rows.shape

    assert signature(*estimation(460)) == signature(*estimation(430, 1, (1.2, 130, "log")))


@pytest.mark.parametrize(
    "precision, most_milliseconds, compiles", [(60, 0, False), (300, 20, False), (300, 0, True)]
)
@pytest.mark.slow
def test_a_fine_grids_optimum_is_reached_from_a_coarse_one(
    precision, most_milliseconds, compiles, monkeypatch
):
    """By a tilt where the grids are close, and else by differences or the fine grid's optimiser."""
    model, trials = estimation(400, precision=precision)
    model, grids, minimise = model.fix(p=1, lapse=0.01).rebuild(grid=32), set(), Lanes.minimise

    def watched(lanes, *rest):
        grids.add(lanes.task.task.observer.encoding.grid)
        return minimise(lanes, *rest)

    monkeypatch.setattr(Lanes, "minimise", watched)
    monkeypatch.setattr(regridding, "MOST_MILLISECONDS", most_milliseconds)
    fit = jc.fit(model, trials, priors=True)
    assert fit.converged and fit.model.refinements
    assert grids == {32, fit.task.observer.encoding.grid if compiles else 32}
    direct = jc.fit(model.refined(fit.model.refinements), trials, priors=True).rows
    assert np.abs((direct["estimate"] - fit.rows["estimate"]) / direct["se"]).max() < 0.01
    np.testing.assert_allclose(fit.rows["se"], direct["se"], rtol=0.005)


class SlowLine(Line):
    """It claims to be slow enough for its starts to be run on a sample."""

    @property
    def batching(self):
        return Batching(512, at_once=512, cost=10)


@pytest.mark.parametrize("priors", [False, True])
def test_a_sample_of_a_slow_models_trials_shares_their_program(priors, monkeypatch):
    trials, seen, minimise = line_trials(each=8000), [], Lanes.minimise

    def watched(lanes, *rest):
        seen.append((lanes.objective.weights.shape, int(lanes.objective.weights.sum())))
        return minimise(lanes, *rest)

    monkeypatch.setattr(Lanes, "minimise", watched)
    fit = jc.fit(SlowLine(), trials, priors=priors)
    shapes, counts = map(set, zip(*seen, strict=True))
    assert len(shapes) == 1 and min(counts) < 2200 < max(counts) == 8000
    plain = jc.fit(Line(), trials, priors=priors)
    pd.testing.assert_frame_equal(fit.parameters, plain.parameters, rtol=1e-6)


def test_a_sample_that_would_fill_as_many_blocks_is_not_padded():
    class Grouped(SlowLine):
        shared_inputs = property(lambda _: ("x",))

    trials = jc.Trials.from_frame(
        pd.DataFrame({"x": np.arange(8000) % 20, "y": np.arange(8000.0)}), ["x"], "y"
    )
    assert starts._sample(BoundModel(SlowLine(), trials))
    assert BoundModel(Grouped(), trials).milliseconds > starts.MANY_MILLISECONDS
    assert starts._sample(BoundModel(Grouped(), trials)) is None


def test_spare_blocks_change_neither_the_loss_nor_the_priors():
    whole = BoundModel(SlowLine(), line_trials(each=4000), penalised=True)
    padded = whole.subset(np.arange(4000) < 600)
    plain = BoundModel(Line(), padded.trials, penalised=True)
    assert padded.blocks.spare.sum() == 6
    jobs = Jobs.each_unit(plain.padded(np.array([[0.7, -0.4]])))
    one, other = (evaluate(each, jobs, Optimiser()) for each in (padded, plain))
    np.testing.assert_allclose([one.loss, one.log_likelihood], [other.loss, other.log_likelihood])
    np.testing.assert_allclose(one.gradient, other.gradient)


def test_curves_slopes_match_automatic_differentiation(experiment):
    model = jc.models.efficient(experiment.range, 3)
    bound = BoundModel(model.task, experiment, predictors_for(model, experiment, "prior", None))
    points = bound.scatter(np.random.default_rng(0).normal(0, 0.3, len(bound.coefficients)))

    def curve(point, cell, name):
        position = bound.coefficients.by_cell(bound.coefficients.column("position"), 0, cell)
        entries = bound.linked_alone.constrain(point[position])[0]
        return bound.linked_alone.curves(entries, bound.coefficients.typical_designs(cell))[name][1]

    found = [each for each in curve_slopes(bound, points) if each[1] == "threshold"]
    assert len(found) == 3
    for cell, name, _, _, slopes in found:
        exact = jax.jit(jax.jacfwd(curve), static_argnums=(1, 2))(points[0, :10], cell, name)
        np.testing.assert_allclose(slopes, exact, atol=1e-6 * np.abs(exact).max())


def test_checks_of_choices_match_those_of_simulated_trials(experiment):
    fit = jc.fit(jc.models.constant(experiment.range), experiment)
    checks = jc.analysis.predictive_checks(fit, 400)
    means = [
        observed_summaries(experiment.with_response(each))["observed"]
        for each in jc.replicate(fit, count=40)
    ]
    sd = (checks["upper"] - checks["lower"]) / 3.92
    assert np.abs((checks["predicted"] - np.mean(means, 0)) / sd).max() < 4 / np.sqrt(40)
    assert np.mean(np.std(means, 0, ddof=1) / sd) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("options", [("test", "standard"), ("standard", "test")])
def test_a_few_standards_give_what_the_general_way_does(options, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"test": random.uniform(5, 90, 60), "standard": [10, 30, 70] * 20})
    trials = jc.read_trials(frame.assign(choice=[0, 1] * 30), options=options, first=1)
    bound = BoundModel(jc.models.for_trials("bayesian", trials).task, trials)
    estimates = bound.coefficients.estimates(random.normal(0, 0.3, len(bound.coefficients)))
    assert bound.task.shortcuts(trials)
    quick = bound.pointwise(estimates)
    monkeypatch.setattr(type(bound.task), "shortcuts", lambda *_: {})
    general = BoundModel(bound.task, trials).pointwise(estimates)
    np.testing.assert_allclose(np.exp(quick), np.exp(general), rtol=1e-12)
