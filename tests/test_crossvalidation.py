import numpy as np
import pytest
import scipy.stats
from helpers import Line, line_trials

import jaxcode as jc


@pytest.mark.parametrize("hold_out", ["trials", "subjects"])
def test_held_out_scores_match_least_squares_by_hand(hold_out):
    trials = line_trials(subjects=4, each=30, spread=0.5)
    found = jc.cross_validate(Line(), trials, folds=3, hold_out=hold_out, priors=False)
    x, y, subject = trials.inputs["x"], trials.response, trials.subject_index
    fold = (np.arange(120) if hold_out == "trials" else subject) % 3
    for trial in range(0, 120, 7):
        train = (fold != fold[trial]) & ((subject == subject[trial]) | (hold_out == "subjects"))
        slope = x[train] @ y[train] / (x[train] @ x[train])
        scatter = np.sqrt(np.mean((y - slope * x)[train] ** 2))
        expected = scipy.stats.norm.logpdf(y[trial], slope * x[trial], scatter)
        assert found.pointwise[trial] == pytest.approx(expected, abs=2e-3)


def test_held_out_responses_reach_neither_parameters_nor_orders(experiment):
    model, options = jc.models.noise(experiment.range), dict(folds=2, choose_orders=True)
    first = jc.cross_validate(model, experiment, **options)
    flipped = np.where(first.fold == 0, 1 - experiment.response, experiment.response)
    second = jc.cross_validate(model, experiment.with_response(flipped), **options)
    assert first.orders[0] == second.orders[0]
    np.testing.assert_array_equal(first.points[0], second.points[0])
    assert not np.array_equal(first.points[1], second.points[1])


def test_comparison_prefers_the_true_model_and_gives_errors():
    trials = line_trials(subjects=8, each=40)
    wrong = jc.models.Model(Line()).fix(slope=1.5)
    found = jc.compare({"free": jc.fit(Line(), trials), "wrong": jc.fit(wrong, trials)})
    gain = found.evidence["free"] - found.evidence["wrong"]
    assert list(found.differences.iloc[0]) == [
        "free",
        "wrong",
        pytest.approx(gain.sum()),
        pytest.approx(8 * gain.sem()),
    ]
    assert found.selections["exact"].models["exceedance"][0] > 0.99


def test_fits_of_different_trials_or_units_are_not_compared():
    trials = line_trials()
    with pytest.raises(jc.InputError, match="different trials"):
        jc.compare(
            {
                "a": jc.fit(Line(), trials),
                "b": jc.fit(Line(), trials.with_response(10 * trials.response)),
            }
        )


def test_tuning_picks_the_setting_that_predicts_best(monkeypatch):
    monkeypatch.setitem(jc.models.RECIPES, "held", None)

    @jc.named("custom")
    def held(slope=1.0):
        return jc.models.Model(Line()).fix(slope=slope).task

    model, scores = jc.tune(held(), line_trials(), "slope", [1.0, 2.0, 3.0], folds=2)
    assert model.settings["slope"] == 2
    assert scores["held_out"].idxmax() == 1
