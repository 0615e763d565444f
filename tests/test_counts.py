"""Rows that are not one number from one trial: counts, and responses of several parts."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats

import jaxcode as jc

LAYOUT = dict(options="level", criterion=0, response="yes")


def counts(subjects=3):
    random, level = np.random.default_rng(0), np.tile([-3, -2, -1, 0.5, 1, 2, 4], subjects)
    total = random.integers(5, 40, len(level))
    yes = random.binomial(total, scipy.stats.norm.cdf((level + 0.3) / 1.5))
    return pd.DataFrame(
        {"subject": np.arange(len(level)) // 7, "level": level, "yes": yes, "n": total}
    )


@pytest.mark.slow
def test_counts_give_the_fit_of_their_trials(tmp_path):
    frame = counts()
    single = frame.loc[frame.index.repeat(frame["n"])]
    single = single.assign(yes=(single.groupby(level=0).cumcount() < single["yes"]) * 1)
    single = single.sample(frac=1, random_state=0)
    trials = [
        jc.read_trials(frame, out_of="n", **LAYOUT),
        jc.read_trials(single, first=1, **LAYOUT),
    ]
    counted, plain = (jc.fit(jc.models.constant(t.range, bias=True), t) for t in trials)
    pd.testing.assert_frame_equal(counted.parameters, plain.parameters, rtol=1e-6)
    assert (counted.bic, counted.summary["n_trials"]) == pytest.approx((plain.bic, len(single)))
    checks = [jc.analysis.predictive_checks(fit) for fit in (counted, plain)]
    np.testing.assert_allclose(checks[0]["observed"], checks[1]["observed"])
    np.testing.assert_allclose(checks[0]["upper"], checks[1]["upper"], atol=0.06)
    errors = [jc.analysis.identifiability(fit).table["se"] for fit in (counted, plain)]
    np.testing.assert_allclose(*errors, rtol=0.05)
    pd.testing.assert_frame_equal(*map(jc.analysis.performance_ratios, (counted, plain)), rtol=1e-6)

    jc.save(counted, tmp_path / "r.nc")
    predicted = jc.predict(loaded := jc.load(tmp_path / "r.nc"))
    chance = predicted["predicted"]
    expected = frame["yes"] * np.log(chance) + (frame["n"] - frame["yes"]) * np.log1p(-chance)
    np.testing.assert_allclose(predicted["log_likelihood"], expected, rtol=1e-6)
    simulated = jc.simulate(loaded)
    again = jc.read_trials(simulated.to_frame(), loaded.trials.layout)
    np.testing.assert_array_equal(again.response, simulated.response)


@pytest.mark.parametrize(
    "change, message",
    [
        (dict(yes=50), "no whole count from 0"),
        (dict(yes=0.5), "no whole count from 0"),
        (dict(n=-1), "no whole number of trials"),
        (dict(n=1e7), "past the limit"),
        (dict(yes=lambda frame: frame["n"] - frame["yes"]), "below chance"),
    ],
)
def test_impossible_counts_are_refused(change, message):
    with pytest.raises(jc.InputError, match=message):
        jc.read_trials(counts().assign(**change), out_of="n", **LAYOUT)


class Pointing(jc.AbstractTask):
    gain: jc.Parameter

    def respond(self, features):
        return dist.Normal(self.gain.value * features["x"][:, None] * np.array([1, -2]), 0.5), 0


def test_a_response_of_two_parts_is_fitted_predicted_simulated_and_saved(tmp_path):
    random = np.random.default_rng(0)
    x, task = random.uniform(1, 2, 50), Pointing(jc.real("gain", 1.0, 2.0))
    frame = pd.DataFrame(
        {"x": x, "across": random.normal(3 * x, 0.5), "up": random.normal(-6 * x, 0.5)}
    )
    frame.loc[0, "up"] = np.nan
    trials = jc.read_trials(frame, task="custom", inputs=["x"], response="across", parts=["up"])
    assert (len(trials), trials.n_dropped) == (49, 1)
    x, across, up = frame[1:].to_numpy().T
    jc.save(fit := jc.fit(task, trials), tmp_path / "r.nc")
    gain = x @ (across - 2 * up) / (5 * x @ x)
    np.testing.assert_allclose(
        fit.rows[["estimate", "se"]], [[gain, 0.5 / np.sqrt(5 * x @ x)]], rtol=1e-6
    )
    loaded = jc.load(tmp_path / "r.nc", task)
    np.testing.assert_allclose(jc.predict(loaded)["predicted_up"], -2 * gain * x, rtol=1e-6)
    simulated = jc.simulate(loaded).to_frame()
    assert np.std(simulated["up"].astype(float) + 2 * gain * x) == pytest.approx(0.5, abs=0.15)
    assert set(jc.report.result_page(loaded)["checks"].data["check"]) == {"mean across", "mean up"}
    assert jc.analysis.recover(loaded, runs=50).summary["coverage"][0] > 0.85
