"""Learned priors, against a direct computation and on files in any order."""

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
from helpers import assert_recovered

import jaxcode as jc
from jaxcode.cli import main
from jaxcode.observers.learning import AbstractRule
from jaxcode.results.predicting import bind

LAYOUT = dict(task="estimation", range=(0, 100), resolution=0)
OBSERVER = dict(prior_mean=45, prior_sd=30, p=0.5, precision=60, learning_width=12)
DECODER = dict(learning_weight=0.6, memory=3)
ENCODER = dict(adaptation_weight=0.4, adaptation_memory=5)


def frame_of(count=80, seed=0):
    random, row = np.random.default_rng(seed), np.arange(count)
    stimulus = random.uniform(15, 85, count)
    frame = pd.DataFrame({"subject": row // 40, "block": row // 20 % 2, "trial": row % 20})
    return frame.assign(stimulus=stimulus, choice=stimulus + random.normal(0, 6, count))


def learner(trials, learning="decoder", **settings):
    model = jc.models.for_trials("bayesian", trials, learning=learning, lapse=False, **settings)
    values = OBSERVER | DECODER | ENCODER | {"motor_noise": 4}
    return model.set(**{k: x for k, x in values.items() if k in set(model.parameters["name"])})


def scores(model, trials):
    return jc.predict(model, trials)["log_likelihood"].to_numpy()


def directly(shown, parts, precision=60, period=None):
    """For each trial: a dense grid of stimuli, their codes, measurements, and the estimates."""
    x = np.linspace(0, 100, 801)
    r = np.linspace(0, 1, 400, endpoint=False) if period else np.linspace(-0.9, 1.9, 700)

    def bell(centre, sd):
        gap = np.sin(np.pi * (x - centre) / 100) * 100 / np.pi if period else x - centre
        return np.exp(-((gap / sd) ** 2) / 2) / np.trapezoid(np.exp(-((gap / sd) ** 2) / 2), x)

    def measured(code):
        gap = np.subtract.outer(r, code)
        return np.exp(precision * (np.cos(2 * np.pi * gap) - 1 if period else -(gap**2) / 2))

    recent = {"decoder": bell(45, 30), "encoder": bell(45, 30)}
    for items in shown:
        priors = {}
        for part, (weight, memory) in {"decoder": (0.6, 3), "encoder": (0.4, 5)}.items():
            weight, keep = weight * (part in parts), np.exp(-1 / memory)
            priors[part] = (1 - weight) * bell(45, 30) + weight * recent[part]
            bump = np.mean([bell(item, 12) for item in items], axis=0)
            recent[part] = keep * recent[part] + (1 - keep) * bump
        code = scipy.integrate.cumulative_trapezoid(priors["encoder"] ** (1 / 1.5), x, initial=0)
        posterior = measured(code / code[-1]) * priors["decoder"]
        mean = np.trapezoid(posterior * (np.exp(2j * np.pi * x / 100) if period else x), x)
        mean = np.angle(mean) * 50 / np.pi if period else mean / np.trapezoid(posterior, x)
        chances = measured(np.interp(items, x, code / code[-1]))
        yield mean, (chances / chances.sum(0)).T


@pytest.mark.parametrize("learning, period", [("decoder", None), ("both", 100)])
def test_estimates_match_a_direct_computation(learning, period):
    frame, precision = frame_of(40), 8 if period else 60
    trials = jc.read_trials(frame, period=period, **LAYOUT)
    parts, expected = {"both": "decoder encoder"}.get(learning, learning), []
    steps = directly(frame[["stimulus"]].to_numpy(), parts, precision, period)
    for response, (estimates, (chances,)) in zip(frame["choice"], steps, strict=True):
        error = response - estimates
        if period:
            circle = scipy.stats.vonmises((100 / (2 * np.pi * 4)) ** 2)
            expected.append(chances @ circle.pdf(2 * np.pi * error / 100) * 2 * np.pi / 100)
        else:
            expected.append(chances @ scipy.stats.norm.pdf(error, scale=4))
    model = learner(trials, learning, prior="normal").set(precision=precision)
    np.testing.assert_allclose(scores(model, trials), np.log(expected), atol=1e-3)


def test_choices_match_a_direct_computation():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(30, 70, (10, 2)), columns=["a", "b"])
    trials = jc.read_trials(frame, options=("a", "b"), range=(0, 100), responses=False)
    model = learner(trials, "both", decision_noise=True).set(decision_noise=3).fix(p=0.5)
    expected = [
        first @ scipy.special.ndtr(np.subtract.outer(estimates, estimates) / 3) @ second
        for estimates, (first, second) in directly(frame.to_numpy(), "decoder encoder")
    ]
    np.testing.assert_allclose(jc.predict(model, trials)["predicted"], expected, atol=2e-4)


class Leaky(AbstractRule):
    """The built-in rule, written as a user would."""

    weight: jc.Parameter

    def update(self, state, bump):
        return np.exp(-1 / 3) * state + (1 - np.exp(-1 / 3)) * bump

    def prior(self, state, lasting):
        return (1 - self.weight.value) * lasting + self.weight.value * state


@pytest.mark.slow
def test_a_rule_of_ones_own_is_used_and_a_weight_of_0_is_no_learning():
    trials = jc.read_trials(frame_of(), **LAYOUT)
    rule = Leaky(jc.positive("weight", 0.6))
    np.testing.assert_allclose(
        scores(learner(trials, rule), trials), scores(learner(trials), trials)
    )
    expected = 0.6 * (1 - np.exp(-1 / 3)) * np.exp(-np.arange(30) / 3)
    np.testing.assert_allclose(rule.weights_by_lag(), expected)
    static = scores(learner(trials, None), trials)
    np.testing.assert_allclose(scores(learner(trials).fix(learning_weight=0), trials), static, 1e-5)


def test_missed_and_unscored_trials_stay_in_the_history_and_dropped_ones_do_not(tmp_path):
    frame = frame_of()
    model = learner(whole := jc.read_trials(frame, **LAYOUT))
    expected, kept = scores(model, whole), frame["trial"] != 5
    missed = jc.read_trials(frame.assign(choice=frame["choice"].where(kept)), **LAYOUT)
    for trials in (missed, jc.read_trials(frame, score="trial!=5", **LAYOUT), whole[kept]):
        np.testing.assert_allclose(scores(model, trials), expected[kept])
    dropped = jc.read_trials(frame, where="trial!=5", **LAYOUT)
    assert np.abs(scores(model, dropped) - expected[kept]).max() > 0.05
    written = jc.simulate(model, missed).to_frame(unscored=True)
    assert (written["choice"] == "").tolist() == (~kept).tolist()
    changed = jc.read_trials(frame.assign(choice=frame["choice"].where(kept, 50)), **LAYOUT)
    np.testing.assert_array_equal(scores(model, changed)[kept], expected[kept])


def test_order_comes_from_the_rows_or_from_columns():
    frame = frame_of()
    model = learner(trials := jc.read_trials(frame, **LAYOUT))
    shuffled = frame.sample(frac=1, random_state=0)
    ordered = jc.read_trials(shuffled, order=["block", "trial"], **LAYOUT)
    np.testing.assert_array_equal(scores(model, ordered), scores(model, trials))
    afresh = scores(model, jc.read_trials(frame, sequence="block", **LAYOUT))
    assert np.isclose(afresh, scores(model, trials))[[0, 19, 20, 40]].tolist() == [1, 1, 0, 1]
    with pytest.raises(jc.InputError, match="--order block trial"):
        jc.read_trials(frame, order="trial", **LAYOUT)
    by_stimulus = frame.drop(columns="trial").sort_values(["subject", "stimulus"])
    for rows, message in [
        (by_stimulus, "sorted by stimulus"),
        (shuffled, "order of column 'trial'"),
    ]:
        with pytest.raises(jc.InputError, match=message):
            scores(model, unordered := jc.read_trials(rows, **LAYOUT))
        assert np.isfinite(scores(learner(unordered, None), unordered)).all()


@pytest.mark.slow
def test_a_formula_on_a_number_leaves_the_history_whole():
    trials = jc.read_trials(frame_of(600).assign(subject=0), **LAYOUT)
    bound, estimates = bind(learner(trials), trials, None, "motor_noise ~ stimulus")
    assert bound.linked.trial_by_trial
    np.testing.assert_allclose(bound.pointwise(estimates[0]), scores(learner(trials), trials))


@pytest.mark.slow
def test_a_learning_decoder_attracts_and_a_learning_encoder_repels():
    frame = pd.DataFrame({"subject": [1, 1, 2, 2], "stimulus": [40, 50, 60, 50]})
    trials = jc.read_trials(frame, task="estimation", period=100, responses=False)
    pulls = {}
    for part in ("decoder", "encoder"):
        model = jc.models.for_trials("bayesian", trials, prior="uniform", learning=part)
        after = jc.predict(model, trials)["predicted"]
        pulls[part] = after[3] - after[1]
    assert pulls["decoder"] > 0.1 and pulls["encoder"] < -0.1


@pytest.mark.slow
def test_a_saved_fit_keeps_its_history_and_its_report_shows_the_learning(tmp_path):
    frame = frame_of(600).assign(subject=0)
    design = jc.read_trials(frame, responses=False, score="trial>1", sequence="block", **LAYOUT)
    model = jc.models.for_trials("flat", design, learning="decoder", lapse=False)
    model = model.set(precision=60, **DECODER).fix(learning_width=12, motor_noise=4)
    fit = jc.fit(model, jc.simulate(model, design), starts=2)
    assert_recovered(fit, precision=60)
    jc.save(fit, tmp_path / "result.nc")
    np.testing.assert_allclose(jc.predict(jc.load(tmp_path))["log_likelihood"], fit.pointwise)
    page = jc.report.result_page(fit)
    assert page["checks"].table["condition"].tolist() == ["0", "1"]
    assert "previous minus present stimulus" in set(page["checks"].data["axis"])
    priors = page["learning"].data.groupby("step")["density"].mean()
    np.testing.assert_allclose(priors, 1 / 100, rtol=0.01)
    assert "weight" in set(fit.curves["curve"])


@pytest.mark.slow
def test_both_memories_are_recovered_from_one_simulation():
    frame = pd.DataFrame({"stimulus": np.random.default_rng(0).uniform(0, 180, 3000)})
    design = jc.read_trials(frame, task="estimation", period=180, responses=False)
    model = jc.models.for_trials("bayesian", design, prior="uniform", learning="both", grid=32)
    truth = dict(learning_weight=0.6, memory=1.5, adaptation_weight=0.8, adaptation_memory=6)
    model = model.fix(p=0, lapse=0.01, motor_noise=4)
    trials = jc.simulate(model.set(precision=5, learning_width=15, **truth), design)
    assert_recovered(jc.fit(model, trials, starts=2), **truth)


@pytest.mark.slow
def test_every_command_takes_a_learning_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame_of(120).to_csv("t.csv", index=False)
    data = "t.csv --task estimation --score trial>0 --fix motor_noise=3"
    for line in (
        f"sample {data} --model flat --learning decoder --shared memory --out posterior",
        f"fit {data} --model flat --learning decoder --map --out fit",
        f"compare {data} --model flat --model flat:learning=decoder --folds 3",
        "predict posterior t.csv",
        "simulate posterior --out again",
        "sensitivity fit --points 32",
        "recover fit --runs 3 --map",
    ):
        assert main(line.split()) == 0
    assert pd.read_csv("again/trials.csv")["choice"].isna().sum() == 6
