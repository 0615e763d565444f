"""Response times, from the file to the report."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import assert_recovered, assert_same, read_text

import jaxcode as jc
from jaxcode.cli import main

LAYOUT = dict(options="x", criterion=0, first=1, rt="rt")
TRUTH = dict(noise=0.5, bound=1.0, non_decision=0.3)
TEXT = "x,choice,rt\n1,1,0.5\n-1,0,0.7\n0.5,,\n0.2,1,1.4\n2,1,0.45\n-2,0,0.4\n0.1,,0.3\n"


def simulated(count=2000, subjects=1, truth=TRUTH, settings=None, formulas=None, **layout):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(-1, 1, count), "pupil": random.normal(size=count)})
    frame["subject"] = np.arange(count) % subjects
    design = jc.read_trials(frame, responses=False, **LAYOUT | layout)
    model = jc.models.for_trials("constant", design, **settings or {})
    return jc.simulate(model.set(**truth), design, formulas=formulas)


def fitted(trials, **options):
    return jc.fit(jc.models.constant(trials.range), trials, **options)


@pytest.fixture(scope="module")
def fit():
    return fitted(simulated())


def test_missed_trials_are_left_out_or_with_a_deadline_censored(tmp_path):
    plain = read_text(tmp_path, TEXT, **LAYOUT)
    assert (len(plain), plain.n_dropped) == (5, 2)
    cut = read_text(tmp_path, TEXT, deadline=1, **LAYOUT)
    assert cut.response[2:4].tolist() == [[-1, 1], [-1, 1]] and cut.n_dropped == 1
    assert "2 that have no answer by the deadline" in repr(cut)
    for code, missing in [
        (",0", ()),
        (",0.998", ()),
        ("0,-9", "-9"),
        ("1,NA", ()),
        ("0,late", "late"),
    ]:
        text = TEXT.replace("0.5,,", f"0.5,{code}")
        assert_same(read_text(tmp_path, text, deadline=1, missing=missing, **LAYOUT), cut)
    as_saved = "Title\n\n" + TEXT.upper().replace(",", ";").replace(".", ",")
    assert_same(read_text(tmp_path, as_saved, deadline=1, **LAYOUT), cut)


@pytest.mark.parametrize(
    "change, options, message",
    [
        (lambda t: t.mask(t.index == 3, 0), {}, r"row 5: '0.0' is no response time"),
        (lambda t: t.mask(t.index == 3, -1), {}, r"row 5.*--missing.*'rt>0'"),
        (lambda t: t.mask(t.index == 3, 9999), {}, "--missing 9999"),
        (lambda t: t * 1000, {}, "--time-unit ms"),
        (lambda t: t, {"time_unit": "ms"}, "does not suit --time-unit ms"),
        (lambda t: t.mask(t.index > 30, t * 1000), {}, "row 33.*another unit"),
        (lambda t: t * 1000, {"time_unit": "ms", "deadline": 2}, "--deadline 2"),
        (lambda t: t, {"deadline": 2000}, "--deadline 2000"),
        (lambda t: t, {"rt": None, "deadline": 2}, "and --rt"),
        (lambda t: t, {"task": "estimation"}, "two answers"),
    ],
)
def test_times_that_cannot_be_right_are_refused(change, options, message, tmp_path):
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 40), "rt": np.linspace(0.3, 1.2, 40)})
    text = frame.assign(choice=(frame["x"] > 0) * 1, rt=change(frame["rt"])).to_csv(index=False)
    with pytest.raises(jc.InputError, match=message):
        read_text(tmp_path, text, **LAYOUT | options)


def test_a_fit_recovers_its_values_and_opens_again(fit, tmp_path):
    assert_recovered(fit, **TRUTH)
    jc.save(fit, tmp_path / "result.nc")
    np.testing.assert_allclose(jc.predict(jc.load(tmp_path))["log_likelihood"], fit.pointwise)


def test_a_few_very_fast_or_slow_answers_do_not_move_the_fit(fit):
    frame = fit.trials.to_frame()
    wild = frame[:6].assign(rt=["0.001", "0.02", "0.1", "9", "30", "400"])
    moved = fitted(jc.read_trials(pd.concat([frame, wild]), **LAYOUT))
    assert (np.abs(moved.rows["estimate"] - fit.rows["estimate"]) / fit.rows["se"])[:3].max() < 0.5


def test_milliseconds_give_the_same_fit(fit):
    frame = fit.trials.to_frame().assign(rt=1000 * fit.trials.response[:, 1])
    other = fitted(jc.read_trials(frame, time_unit="ms", **LAYOUT))
    np.testing.assert_allclose(other.rows["estimate"] / [1, 1, 1000, 1], fit.rows["estimate"], 1e-5)
    np.testing.assert_allclose(other.pointwise + np.log(1000), fit.pointwise, atol=1e-5)
    with pytest.raises(jc.InputError, match="unit of time"):
        jc.predict(fit, other.trials)


def test_models_with_and_without_times_are_not_compared(fit):
    choices = jc.read_trials(fit.trials.to_frame(), **LAYOUT | {"rt": None})
    with pytest.raises(jc.InputError, match=r"Only one of .* response times"):
        jc.compare({"with": fit, "without": fitted(choices)})
    with pytest.raises(jc.InputError, match="--rt"):
        jc.fit(fit.model, choices)


def test_the_report_checks_means_quantiles_and_distributions(fit):
    page = jc.report.result_page(fit)
    checks, (first, time) = page["checks"].data, fit.trials.response.T
    assert "reproduces the data well" in page.findings[-1]
    assert len(page["checks"].figure.axes) == 6
    x = fit.trials.inputs["items"][0]
    easiest = (np.abs(x) > np.quantile(np.abs(x), 5 / 6)) & ((first == 1) == (x >= 0))
    medians = checks.query("check == 'time of right answers, 50% quantile'")["observed"]
    assert medians.iloc[-1] == pytest.approx(np.median(time[easiest]))


@pytest.mark.slow
def test_a_deadline_that_loses_a_seventh_of_the_trials_leaves_no_bias():
    truth, settings = TRUTH | dict(bound=1.4, collapse=0.6), dict(bound="collapsing")
    trials = simulated(1100, truth=truth, settings=settings, deadline=1.3)
    assert 0.13 < np.isnan(trials.choices).mean() < 0.2
    assert_same(jc.read_trials(trials.to_frame(), trials.layout), trials)
    model = jc.models.for_trials("constant", trials, **settings).set(**truth).fix(lapse=0.03)
    summary = jc.analysis.recover(model, trials, runs=25).summary
    assert (summary["converged"] == 1).all() and (summary["coverage"] > 0.8).all()
    assert (summary["bias"].abs() < 3 * summary["sd"] / 25**0.5).all()
    assert (summary["sd"] < 0.2 * summary["truth"]).all()


class Detector(jc.AbstractTask):
    gain: jc.Parameter
    diffusion: jc.Diffusion

    def respond(self, features):
        return self.diffusion(self.gain.value * features["x"])


def test_a_task_of_ones_own_gets_times_formulas_and_a_finer_grid():
    formula, truth = "bound ~ pupil", TRUTH | {"bound:pupil": 0.2}
    frame = simulated(truth=truth, formulas=formula).to_frame()
    trials = jc.read_trials(frame, task="custom", inputs="x", rt="rt")
    task = Detector(jc.positive("gain", 1.0), jc.Diffusion.for_trials(trials))
    rows = jc.fit(task, trials, formulas=formula).rows
    assert (np.abs(rows["estimate"][:4] - [2, 0, 0.2, 0.3]) < 3 * rows["se"][:4]).all()
    collapsing = Detector(task.gain, jc.Diffusion.for_trials(trials, "collapsing"))
    assert task.refined() is None and collapsing.refined().diffusion.grid == 128


@pytest.mark.slow
def test_every_command_takes_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated(900, 3, deadline=2).to_frame().to_csv("t.csv", index=False)
    data = "t.csv --options x --criterion 0 --first 1 --rt rt --deadline 2"
    for line in (
        f"sample {data} --model constant --bound collapsing --out posterior",
        f"fit {data} --model constant --free start --free drift_sd --clock power --map --out fit",
        f"compare {data} --model constant --model constant:bound=collapsing --out compare",
        "predict posterior t.csv",
        "simulate posterior",
        "sensitivity fit",
        "recover fit --runs 4 --map",
    ):
        assert main(line.split()) == 0
    assert json.loads((tmp_path / "compare/summary.json").read_text())["n_trials"] == 900
