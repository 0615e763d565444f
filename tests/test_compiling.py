"""What saves compiling must not change an answer."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import Line, line_trials

import jaxcode as jc
from jaxcode.execution import tracing
from jaxcode.fitting.lanes import Lanes
from jaxcode.likelihood.bound import BoundModel
from jaxcode.tasks.comparison import Comparison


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


@pytest.mark.parametrize("precision, far", [(60, False), (300, True)])
@pytest.mark.slow
def test_a_fine_grids_optimum_is_reached_from_a_coarse_one(precision, far, monkeypatch):
    model, trials = estimation(400, precision=precision)
    model, grids, minimise = model.fix(p=1, lapse=0.01).rebuild(grid=32), set(), Lanes.minimise

    def watched(lanes, *rest):
        grids.add(lanes.task.task.observer.encoding.grid)
        return minimise(lanes, *rest)

    monkeypatch.setattr(Lanes, "minimise", watched)
    fit = jc.fit(model, trials, priors=True)
    assert fit.converged and fit.model.refinements
    assert grids == {32, fit.task.observer.encoding.grid if far else 32}
    direct = jc.fit(model.refined(fit.model.refinements), trials, priors=True).rows
    assert np.abs((direct["estimate"] - fit.rows["estimate"]) / direct["se"]).max() < 0.01
    np.testing.assert_allclose(fit.rows["se"], direct["se"], rtol=0.005)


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
