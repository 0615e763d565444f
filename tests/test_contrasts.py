import numpy as np
import pytest
import scipy.stats
from helpers import Gaussian, factorial, gaussian_trials

import jaxcode as jc

MODEL, FRAME = jc.models.Model(Gaussian()).fix(scatter=0.5), factorial()


@pytest.mark.parametrize("effects", [{"by": ["a", "b"]}, {"formulas": "mean ~ a * b"}], ids=str)
def test_differences_ratios_and_interactions_match_the_cells_means(effects):
    fit = jc.fit(MODEL, gaussian_trials(FRAME), **effects)
    means, se, table = FRAME.groupby(["a", "b"])["y"].mean(), 0.5 / np.sqrt(20), fit.contrasts
    assert table["kind"].value_counts().to_dict() == {"pair": 15, "interaction": 3}
    pair = table.set_index(["condition", "minus"]).loc["a=low, b=v", "a=high, b=u"]
    low, high = means["low", "v"], means["high", "u"]
    assert pair["difference"] == pytest.approx(low - high, abs=1e-6)
    assert pair["upper"] - pair["difference"] == pytest.approx(1.96 * se * np.sqrt(2), rel=1e-4)
    reach = 1.96 * np.hypot(se / low, se / high)
    assert pair["ratio_upper"] == pytest.approx(low / high * np.exp(reach), rel=1e-4)
    crossed = table[table["kind"] == "interaction"].iloc[0]
    assert crossed["condition"] == "(a=low, b=v) - (a=low, b=u)"
    expected = means["low", "v"] - means["low", "u"] - means["high", "v"] + means["high", "u"]
    assert crossed["difference"] == pytest.approx(expected, abs=1e-6)
    assert crossed["p_value"] == pytest.approx(
        2 * scipy.stats.norm.sf(abs(expected) / se / 2), rel=1e-3
    )
    weights = {f"a={a}, b={b}": sign / 3 for a, sign in [("high", 1), ("low", -1)] for b in "uvw"}
    main = fit.contrast("mean", weights).iloc[0]
    assert main["difference"] == pytest.approx(means["high"].mean() - means["low"].mean(), abs=1e-6)
    with pytest.raises(jc.InputError, match="no condition 'low'"):
        fit.contrast("mean", {"low": 1})


def test_a_within_subject_contrast_is_the_paired_t_test():
    frame = factorial(8, 60)
    frame["y"] += np.random.default_rng(1).normal(0, [3, 0.6], (8, 2))[frame["subject"]].T[0]
    frame["y"] += np.random.default_rng(2).normal(0, 0.6, 8)[frame["subject"]] * (
        frame["a"] == "low"
    )
    means = frame.groupby(["subject", "a"])["y"].mean().unstack()
    test = scipy.stats.ttest_rel(means["low"], means["high"])
    for effects in ({"by": "a"}, {"formulas": "mean ~ a"}):
        contrast = jc.fit(MODEL, gaussian_trials(frame), **effects).contrasts.iloc[0]
        np.testing.assert_allclose(
            contrast[["lower", "upper"]].astype(float), test.confidence_interval(), rtol=1e-5
        )
        assert contrast["p_value"] == pytest.approx(test.pvalue, rel=1e-4)


def test_a_between_subject_term_gets_welchs_error_and_its_own_subjects_freedom():
    frame = factorial(7, 60)
    frame["group"] = np.where(frame["subject"] < 3, "control", "patient")
    frame["y"] += np.random.default_rng(1).normal(0, 2, 7)[frame["subject"]]
    means = frame.groupby(["group", "subject"])["y"].mean()
    errors = means.groupby("group").sem()
    rows = jc.fit(MODEL, gaussian_trials(frame), formulas="mean ~ group").rows
    np.testing.assert_allclose(rows["se"], [errors["control"], np.hypot(*errors)], rtol=1e-5)
    assert rows["upper"][0] == pytest.approx(
        means["control"].mean() + scipy.stats.t.ppf(0.975, 2) * errors["control"], rel=1e-5
    )


def test_an_effects_band_is_the_regression_lines():
    fit, x = jc.fit(MODEL, gaussian_trials(FRAME), formulas="mean ~ x"), FRAME["x"]
    band = fit.effects
    se = 0.5 * np.sqrt(1 / len(x) + (band["x"] - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2))
    np.testing.assert_allclose(
        band["value"], np.polyval(np.polyfit(x, FRAME["y"], 1), band["x"]), atol=1e-6
    )
    np.testing.assert_allclose(band["upper"] - band["value"], 1.96 * se, rtol=1e-4)
    assert jc.report.result_page(fit)["effects"].figure.axes[0].get_xlabel() == "x"


def test_each_subject_of_a_per_subject_fit_has_the_contrasts_that_they_met():
    frame = factorial(2, 60).query("subject == 0 or b != 'w'")
    fit = jc.fit(MODEL, gaussian_trials(frame), formulas="mean ~ 0 + b", per_subject=True)
    assert list(fit.units["n_parameters"]) == [3, 2]
    assert list(fit.contrasts["subject"]) == ["0", "0", "0", "1"]
    means = frame.query("subject == 1").groupby("b")["y"].mean()
    assert fit.contrasts["difference"].iloc[-1] == pytest.approx(means["v"] - means["u"], abs=1e-6)
