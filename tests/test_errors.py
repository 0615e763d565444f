"""Standard errors and intervals, against finite differences and against simulations."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats
from helpers import Line, estimation_trials, line_trials, search_design

import jaxcode as jc
from jaxcode.effects.predictors import predictors_for
from jaxcode.fitting.curvature import Surface, short_steps
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.scores import scores_at

COUNT = 24


def averages(**layout):
    frame = jc.analysis.averaging_design(1, COUNT // 2).to_frame()
    return jc.read_trials(frame, responses=False, **layout)


def pairs(**layout):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(30, 70, (COUNT, 2)), columns=["a", "b"])
    layout = {"options": ("a", "b")} | layout
    return jc.read_trials(frame.assign(t=[0.5, 2] * (COUNT // 2)), responses=False, **layout)


def estimates(**layout):
    stimulus = np.random.default_rng(0).uniform(20, 90, COUNT)
    return estimation_trials(stimulus, columns={"t": [0.5, 2] * (COUNT // 2)}, **layout)


def displays(**layout):
    return search_design(COUNT, **layout)


def angles(**layout):
    values = np.random.default_rng(0).uniform(0, 180, (COUNT, 4))
    frame = pd.DataFrame(values, columns=["x1", "x2", "x3", "target"])
    return jc.read_trials(frame, responses=False, task="search", items="x", period=180, **layout)


TABLE = {"stimuli": [0, 50, 120], "densities": {"": [1, 3, 1]}}
DECISION = dict(bias=True, decision_noise=True, lapse=True)
# Options are combined, since compiling is what takes the time.
CONTRACT = {
    "general": (averages, {}, "general", DECISION | dict(sums=True)),
    "efficient": (averages, dict(options="red", criterion=50), "efficient", {}),
    "power": (averages, {}, "efficient-power", {}),
    "several items": (averages, {}, "bayesian", DECISION | dict(prior="triangular")),
    "two items": (
        pairs,
        dict(scale="log", time="t"),
        "bayesian",
        dict(precision="linear", decoder="mode"),
    ),
    "times": (averages, dict(rt="rt"), "constant", dict(clock="power")),
    "collapse": (pairs, dict(rt="rt", deadline=1.5), "bayesian", dict(bound="collapsing")),
    "criterion": (pairs, dict(options="a", criterion=50, period=180), "bayesian", dict(lapse=True)),
    "density": (estimates, dict(ends=(30, 80)), "bayesian", dict(decoder="loss")),
    "exact bins": (estimates, dict(resolution=10, ends=(30, 80)), "free", {}),
    "log bins": (
        estimates,
        dict(resolution=5, scale="log"),
        "weber",
        dict(prior="lognormal", lapse=False),
    ),
    "learning": (
        *(estimates, dict(scale="log"), "bayesian"),
        dict(
            learning="both", stimulus_noise=True, response_gain=True, loss_scale="linear", grid=32
        ),
    ),
    "narrow bins": (
        *(estimates, dict(resolution=1, time="t"), "bayesian"),
        dict(binning="variance", precision="saturating", prior=TABLE),
    ),
    "circular bins": (
        estimates,
        dict(resolution=10, period=180),
        "bayesian",
        dict(decoder="median"),
    ),
    "search": (displays, dict(absent="none"), "search", dict(match="features", odds="relaxing")),
    "detection": (displays, dict(present=1), "search", dict(precision="printed", spread="sd")),
    "dimensions": (
        displays,
        {},
        "search",
        dict(precision="saturating", dimensions="free", odds="set-size"),
    ),
    "angles": (
        angles,
        {},
        "search",
        dict(precision="linear", encoder="efficient", odds="relaxing-to-set-size"),
    ),
    "trace": (displays, dict(task="trace"), "trace", {}),
}


KINKED = {"power", "several items", "two items", "density", "circular bins", "collapse"}
"""A cusp or a decoder's search leaves small kinks, so curvature is compared over like steps."""


def contract_case(case, subjects=1):
    design, layout, name, settings = CONTRACT[case]
    trials, random = design(**layout), np.random.default_rng(0)
    if trials.layout.task == "estimation":
        response = trials.stimuli * random.lognormal(0, 0.15, COUNT)
        step = trials.layout.resolution or 1e-9
        response = np.clip(np.round(response / step) * step, *(trials.layout.ends or (0, 180)))
    else:
        response = random.integers(2, size=COUNT) * 1.0
    if trials.layout.rt:
        time = random.uniform(0.4, 1.8, COUNT).clip(max=trials.layout.deadline)
        response = np.column_stack([np.where(time == trials.layout.deadline, -1, response), time])
    accuracy = {"tolerance": 1e-10} if name in ("search", "trace") else {}
    model = jc.models.for_trials(name, trials, **settings, **accuracy)
    model = model.free("tau") if name == "trace" else model
    model = model.free("start", "drift_sd", "non_decision_range") if case == "times" else model
    subject = np.sort(np.arange(COUNT) % subjects).astype(str).astype(object)
    return model, dataclasses.replace(trials.with_response(response), subject=subject)


LENGTHY = {"learning", "detection", "several items", "narrow bins", "collapse"}


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.slow] * (x in LENGTHY)) for x in CONTRACT]
)
def test_gradients_scores_and_curvature_match_finite_differences(case):
    model, trials = contract_case(case)
    assert_contract(BoundModel(model.task.adapt(trials), trials), case in KINKED)


def varied(**layout):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(30, 70, (200, 3)), columns=["stimulus", "b", "pupil"])
    frame = frame.assign(drug=["on", "off"] * 100, n=5, yes=random.integers(6, size=200))
    frame = frame.assign(choice=frame["stimulus"] + random.normal(0, 5, 200), one=frame["yes"] % 2)
    return jc.read_trials(frame, **layout)


PAIRED = dict(options=("stimulus", "b"))
FORMULAS = {
    "counts, trial by trial": (
        PAIRED | dict(response="yes", out_of="n"),
        "constant",
        "noise ~ drug * pupil",
    ),
    "interpolated estimates": (dict(task="estimation"), "flat", "precision ~ pupil"),
    "interpolated choices": (
        PAIRED | dict(response="one", first=1),
        "bayesian",
        "precision ~ pupil",
    ),
}


@pytest.mark.parametrize("layout, name, formula", FORMULAS.values(), ids=FORMULAS)
def test_so_do_those_of_formulas(layout, name, formula):
    trials = varied(**layout)
    model = jc.models.for_trials(name, trials)
    bound = BoundModel(
        model.task.adapt(trials), trials, predictors_for(model, trials, None, formula)
    )
    assert bound.linked.trial_by_trial if name == "constant" else bound.interpolates
    assert_contract(bound)


def assert_contract(bound, kinked=False):
    """Against differences of the trials' log-likelihoods alone."""
    bound.prior_share[:] = 0
    size = bound.coefficients.sizes[0]
    point, axes = 0.1 * np.random.default_rng(1).normal(size=size), np.eye(size)

    def pointwise(move):
        return bound.pointwise(bound.coefficients.estimates(point + move))

    def bend(direction, step=2e-4):
        return (
            -np.sum(pointwise(step * direction) + pointwise(-step * direction) - 2 * here) / step**2
        )

    def rise(move):
        """Of the slope, from one side of the point to the other."""
        ends = [
            [np.sum(pointwise(side * move - x) - pointwise(side * move + x)) for x in 1e-6 * axes]
            for side in (1, -1)
        ]
        return np.subtract(*ends) / 2e-6

    def assert_close(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())

    here, scores = pointwise(0), scores_at(bound, points := bound.scatter(point))
    slopes = np.array([pointwise(1e-5 * x) - pointwise(-1e-5 * x) for x in axes]) / 2e-5
    gradient, hessian = Surface(bound, points, Optimiser()).curvatures(scores.information)[0]
    assert np.isfinite(here).all() and np.abs(slopes).max(1).all()
    assert_close(gradient, -slopes.sum(1))
    assert_close(scores.by_subject[0, :size], slopes.sum(1))
    if not bound.trials.counted:
        assert_close(scores.information[0, :size, :size], slopes @ slopes.T)
    directions = np.vstack([axes, np.random.default_rng(2).normal(size=(size, size)) / size**0.5])
    expected = list(map(bend, directions))
    if kinked:
        steps = short_steps(scores.information[0, :size, :size]).T
        over_steps = np.linalg.solve(steps, [(8 * rise(x) - rise(2 * x)) / 12 for x in steps])
        expected = [x @ over_steps @ x for x in directions]
    assert_close([x @ hessian @ x for x in directions], expected)


def test_an_optimum_on_a_kink_gets_the_error_of_the_slope_around_it():
    trials = line_trials()
    x, y = trials.inputs["x"], trials.response
    best = x @ y / (x @ x)

    class Notched(Line):
        def respond(self, features):
            away = self.slope.value - best
            slope = self.slope.value + 0.005 * jnp.tanh(away / 1e-4)
            return dist.Normal(slope * features["x"], self.scatter.value), 0

    fit = jc.fit(jc.models.Model(Notched()).fix(scatter=0.5), trials)
    assert fit.converged
    assert fit.parameters["se"][0] == pytest.approx(0.5 / np.sqrt(x @ x), rel=0.25)


def coverage(sizes, runs=2000, together=40):
    """Many experiments at once, each a condition with its own subjects and its own slope."""
    random, covered = np.random.default_rng(len(sizes)), []
    subject = np.repeat(np.arange(together * len(sizes)), np.tile(sizes, together))
    for _ in range(runs // together):
        x = random.normal(size=len(subject))
        y = random.normal(2, 0.5, subject.max() + 1)[subject] * x + random.normal(0, 0.5, len(x))
        frame = pd.DataFrame({"subject": subject, "run": subject // len(sizes), "x": x, "y": y})
        model = jc.models.Model(Line()).fix(scatter=0.5)
        fit = jc.fit(model, jc.Trials.from_frame(frame, ["x"], "y"), "slope:run", starts=1)
        free = fit.parameters.query("not fixed")
        covered += list((free["lower"] < 2) & (free["upper"] > 2))
    return np.mean(covered)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[200, 20, 20, 40, 20], [40] * 3, [40] * 5, [40] * 20], ids=str)
def test_intervals_from_few_subjects_cover(sizes):
    assert coverage(sizes) >= 0.93


def test_the_interval_is_students_on_the_subjects_that_inform_it():
    frame = line_trials(subjects=8, each=30, spread=0.5).to_frame()
    frame["group"] = frame["subject"].astype(int) < 5
    fit = jc.fit(Line(), jc.Trials.from_frame(frame, ["x"], "y"), "slope:group")
    slopes = fit.parameters.query("name == 'slope'")
    factors = scipy.stats.t.ppf(0.975, [2, 4])
    np.testing.assert_allclose((slopes["upper"] - slopes["estimate"]) / slopes["se"], factors)
