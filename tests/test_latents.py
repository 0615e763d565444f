"""Latent values, thresholds and points of equality, against formulas and the references."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import scipy.special
from helpers import Line, estimation_trials, line_trials, reference, search_design
from test_storage import STORED

import jaxcode as jc

QUARTILE = scipy.special.ndtri(0.75)


def test_a_comparisons_latents_join_back_to_the_files_rows(tmp_path):
    frame = pd.DataFrame(
        {"a1": [20, 30, 40, 50], "a2": [60, 35, None, 70], "b": 45, "w": [0, 1, 2, 3]}
    )
    frame.assign(choice=["a", None, "b", "a"]).to_csv(tmp_path / "t.csv", index=False)
    trials = jc.read_trials(tmp_path / "t.csv", options=("a", "b"), range=(0, 100))
    model = jc.models.constant(trials.range).set(noise=10, **{"noise:w": 0.2})
    found = jc.latents(model, trials, formulas="noise ~ w")
    assert found["row"].tolist() == [2, 4, 5]
    rows = frame.iloc[found["row"] - 2]
    noise, items = 10 * np.exp(0.2 * rows["w"]), rows[["a1", "a2"]]
    drift = (items.mean(axis=1) - 45) / noise / np.sqrt(1 + 1 / items.count(axis=1))
    np.testing.assert_allclose(found["drift"], drift)
    np.testing.assert_allclose(found["expected_estimate_2"], rows["a2"])
    np.testing.assert_allclose(found["fisher_information_3"], noise**-2)


def test_an_observers_latents_match_the_reference():
    known = reference("observer_interval").query("decoder == 'mean'")
    known = known[known["precision"] == known["precision"].min()]
    x, precision, space = known["stimulus"].to_numpy(), known["precision"].iloc[0], (10, 99.99)
    slope = (1 + 1 / 1.7) * ((x - 10) / 89.99) ** (1 / 1.7) / 89.99
    expected = np.column_stack([precision + 0 * x, precision * slope**2, known[["mean", "sd"]]])
    names = ["precision", "fisher_information", "expected_estimate", "estimate_sd"]
    pairs = jc.read_trials(pd.DataFrame({"red": 50, "green": x}), range=space, responses=False)
    for trials, suffix in [(estimation_trials(x, range=space), ""), (pairs, "_2")]:
        model = jc.models.for_trials("bayesian", trials, prior="upward")
        found = jc.latents(model.fix(p=0.7, precision=precision), trials)
        np.testing.assert_allclose(found[[name + suffix for name in names]], expected, rtol=2e-3)
    z = (((40 / 89.99) ** (2.7 / 1.7)) - ((x - 10) / 89.99) ** (2.7 / 1.7)) * np.sqrt(precision / 2)
    np.testing.assert_allclose(found["drift"], z, atol=2e-3)


@pytest.mark.parametrize("task", ["search", "trace"])
def test_items_values_follow_the_precision_at_the_trials_time(task):
    design = search_design(12, task=task)
    model = jc.models.for_trials(task, design, precision="linear").set(alpha=3)
    found, inputs = jc.latents(model, design), design.inputs
    precision = 3 * (inputs["time"] - 0.1 * (task == "trace"))
    ratio = precision * inputs["similarity"] - np.log(np.sinh(precision) / precision)
    values = np.where(inputs["shown"], scipy.special.expit(ratio - np.log(3)), np.nan)
    np.testing.assert_allclose(found["precision"], precision)
    np.testing.assert_allclose(found.filter(like="value").T, values)


def test_a_task_declares_its_own_latents():
    class Declaring(Line):
        def latents(self, inputs):
            return {"level": self.slope.value * inputs["x"], "scatter": self.scatter.value}

    found = jc.latents(Declaring(2.0), trials := line_trials(each=5))
    np.testing.assert_allclose(found["level"], 2 * trials.inputs["x"])
    assert (found["scatter"] == 1).all()


def test_equality_thresholds_and_information_follow_a_constant_noise():
    frame = pd.DataFrame({"red": np.linspace(20, 80, 400), "green": 50})
    design = jc.read_trials(frame, responses=False)
    model = jc.models.constant(design.range, bias=True)
    fit = jc.fit(model, jc.simulate(model.set(noise=6, bias=3), design))
    noise, bias = fit.rows[["estimate", "se"]].to_numpy()
    points = jc.analysis.psychometric(fit).set_index("measure")
    expected = {"pse": [50 - bias[0], bias[1]], "jnd": np.sqrt(2) * QUARTILE * noise}
    for name, (value, se) in expected.items():
        ends = points.loc[name, ["lower", "estimate", "upper"]].to_numpy(float)
        np.testing.assert_allclose(ends, value + 1.959964 * se * np.array([-1, 0, 1]), rtol=1e-4)
    curves = fit.curves.groupby("curve")[["lower", "value", "upper"]].first()
    np.testing.assert_allclose(curves.loc["threshold"], ends, rtol=1e-4)
    assert curves.loc["fisher information", "value"] == pytest.approx(noise[0] ** -2)


def test_an_observers_curves_agree_with_its_profile():
    model = jc.models.bayesian((1, 100, "log"), grid=128).fix(prior_exponent=1.5)
    curves = {key.split("|")[0]: xy for key, xy in model.task.curves().items()}
    profile = jc.analysis.observer_profile(model)[1:-1]
    for name in ("fisher information", "threshold"):
        np.testing.assert_allclose(curves[name][1][1:-1], profile[name.replace(" ", "_")], 3e-3)


def test_arviz_scores_a_saved_posterior():
    posterior = jc.load(STORED[0].with_name("format2_posterior.nc"))
    theirs = arviz_stats.loo(jc.with_log_likelihood(posterior))
    assert theirs.elpd == pytest.approx(jc.loo(posterior)["elpd"].sum(), abs=0.2)
    assert len(jc.analysis.psychometric(posterior).dropna()) >= 2
