import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import SPITZER, Probit, reference

import jaxcode as jc


def read(data, name, unit=1.0):
    frame = pd.read_csv(data / f"{name}.csv")
    stimuli = frame.filter(regex=r"^(x|red|green)\d+$")
    return jc.read_trials(
        frame.assign(**stimuli * unit), **(SPITZER if name == "spitzer2017" else {})
    )


def reach_reference(data, name, unit, seed):
    """Each reference row beside its fit."""
    trials = read(data, name, unit)
    trials = trials.grouped_by("prior") if trials.table.find("prior") else trials
    for row in reference("comparison_fits").query("data == @name").itertuples():
        orders = {
            k: int(n) for k in ("noise_nodes", "transform_nodes") if (n := getattr(row, k)) > 1
        }
        model = jc.models.for_trials(row.model, trials, **orders, capacity=4)
        yield row, jc.fit(model, trials, row.by if isinstance(row.by, str) else None, seed=seed)


@pytest.mark.parametrize("unit, seed", [(1, 0), (1000, 1), (0.001, 2)])
@pytest.mark.parametrize("name", ["averaging_simulated", "spitzer2017"])
def test_the_best_known_fits_are_reached_in_any_unit(data, name, unit, seed):
    found = list(reach_reference(data, name, unit, seed))
    for row, fit in found:
        assert fit.converged
        assert (len(fit.trials), fit.n_parameters) == (row.n_trials, row.n_parameters)
        assert fit.log_likelihood > row.log_likelihood - 0.01
        assert fit.bic < row.bic + 0.03
    assert min(found, key=lambda pair: pair[1].bic)[0].model == "efficient"


def test_the_waskom_fits(data):
    trials = jc.read_trials(
        data / "waskom2018.csv", options="llr", criterion=0, response="response", first=1
    )
    fit = jc.fit(jc.models.constant(trials.range), trials, per_subject=True)
    noise = [0.42428, 0.45685, 0.47568, 0.56842, 0.41172]
    np.testing.assert_allclose(fit.parameters["estimate"], noise, atol=1e-4, rtol=0)
    scores = [-925.781, -920.391, -954.744, -1123.667, -880.606]
    np.testing.assert_allclose(fit.units["log_likelihood"], scores, atol=0.002, rtol=0)


def test_the_file_as_its_authors_saved_it_gives_the_clean_fit(data):
    clean = jc.read_trials(
        data / "garcia2023.csv", options=("n2", "n1"), response="chose_n2", first=1
    )
    saved = jc.read_trials(
        data / "garcia2023_as_saved.csv", options=("n2", "n1"), first=True, where="rt!=-1"
    )
    one, other = (jc.fit(jc.models.noise(t.range, 2), t) for t in (clean, saved))
    assert (len(saved), other.log_likelihood) == (13_756, pytest.approx(one.log_likelihood))


@pytest.mark.slow
def test_growing_precision_explains_numerosity_better(data):
    layout = dict(stimulus="shown", response="estimate", time="duration", scale="log")
    trials = jc.read_trials(data / "cheyette2019.csv", task="estimation", **layout)
    constant, growing = (
        jc.fit(jc.models.for_trials("bayesian", trials, precision=law), trials)
        for law in ("constant", "linear")
    )
    assert constant.converged and growing.converged
    assert growing.log_likelihood > constant.log_likelihood + 30


ESTIMATES = dict(task="estimation", response="estimate", stimulus="shown")
ANGLES = dict(task="estimation", response="response", period=180)
SEARCH = dict(task="search", items="x", target="target", period=6.283185, response="response")
SPEEDS = dict(options=("test", "ref"), response="test_faster", first=1)


@pytest.mark.parametrize(
    "name, layout, count",
    [
        ("garcia2023", dict(options=("n2", "n1"), response="chose_n2", first=1), 13_756),
        ("cheyette2019", ESTIMATES | dict(time="duration"), 1664),
        ("glasauer2021", ESTIMATES | dict(where="valid=1"), 11_115),
        ("stocker2006", SPEEDS, 24_479),
        ("pascucci2019", ANGLES | dict(stimulus="orientation"), 4400),
        ("noel2021", ANGLES | dict(stimulus="target"), 14_299),
        ("mihali2020", SEARCH | dict(where="task=localize"), 17_600),
        ("mihali2020", SEARCH | dict(where="task=detect", present=1), 17_600),
        ("roitman2002", dict(options="coherence", criterion=0, response="correct", first=1), 6149),
        ("tonality", dict(task="custom", inputs="tuning", response="major"), 1200),
    ],
)
def test_real_extremes_and_skewed_stimuli_pass(data, name, layout, count):
    positive = name in ("garcia2023", "cheyette2019", "glasauer2021", "stocker2006")
    for scale in ["linear"] + ["log"] * positive:
        trials = jc.read_trials(data / f"{name}.csv", scale=scale, **layout)
        trials.require_one_direction()
        assert len(trials) == count


@pytest.mark.slow
def test_the_default_observer_converges_on_orientations(data):
    trials = jc.read_trials(data / "pascucci2019.csv", stimulus="orientation", **ANGLES)
    fit = jc.fit(jc.models.for_trials("bayesian", trials), trials)
    assert fit.converged and "the encoder is flat" in " ".join(fit.warnings)


@pytest.mark.slow
def test_a_mode_decoders_errors_are_borne_out_by_a_step(data):
    trials = jc.read_trials(data / "stocker2006.csv", where="subject=2", scale="log", **SPEEDS)
    model = jc.models.for_trials("bayesian", trials, decoder="mode")
    fit = jc.fit(model, trials, "precision:contrast")
    table = fit.parameters
    for row in table.index[(table["name"] == "precision") & (table["condition"] != "0.05")]:
        step = (table.index == row) * table["se"][row] / table["estimate"][row]
        moved = (table.assign(estimate=table["estimate"] * np.exp(x)) for x in (step, -step))
        scores = [
            jc.predict(dataclasses.replace(fit, parameters=x))["log_likelihood"] for x in moved
        ]
        assert fit.log_likelihood - np.sum(scores) / 2 > 0.25
    assert (table["se"] / table["estimate"]).min() > 0.03


@pytest.mark.slow
def test_starts_reach_the_prior_that_favours_slow_speeds(data):
    # Starts that all lie near a central prior agree on the opposite slope, 100 log units lower.
    trials = jc.read_trials(data / "stocker2006.csv", where="subject=2", **SPEEDS)
    model = jc.models.for_trials("bayesian", trials, decoder="mode")
    fit = jc.fit(model, trials, "precision:contrast")
    assert fit.converged and fit.log_likelihood > -3657


@pytest.mark.slow
def test_a_probit_with_correlated_slopes_agrees_with_lme4(data):
    frame = pd.read_csv(data / "tonality.csv")
    # lme4's reference level was the oboe, and ours is the first in the alphabet.
    frame["instrument"] = frame["instrument"].replace("oboe", "an oboe")
    trials = jc.read_trials(frame, task="custom", inputs="tuning", response="major", out_of="total")
    formula = "z ~ tuning * instrument + (1 + tuning | subject)"
    posterior = jc.sample(Probit(), trials, formulas=formula)
    assert posterior.converged
    group, spread = (posterior.rows.query(f"level == '{level}'") for level in ("group", "spread"))
    intercepts, slopes = [0.529, 0.496, 0.407, 0.821], [0.101, 0.035, 0.028, -0.011]
    gap = group["estimate"] - [-0.450, 0.932, *intercepts, *slopes]
    assert (gap.abs() < group["se"] / 2).all() and (gap[:2].abs() < [0.078 / 2, 0.127 / 2]).all()
    np.testing.assert_allclose(spread["estimate"], [0.467, 0.837], rtol=0.2)


@pytest.mark.slow
def test_precision_falls_with_set_size(data):
    where = ["task=localize", "condition=perception"]
    trials = jc.read_trials(data / "mihali2020.csv", where=where, **SEARCH)
    model = jc.models.for_trials("search", trials, precision="constant")
    fit = jc.fit(model, trials, formulas="precision ~ log(set_size)")
    assert fit.converged and fit.log_likelihood > -7680
    frame = trials.to_frame().assign(predicted=jc.predict(fit)["predicted"].to_numpy())
    accuracy = frame.groupby("set_size")["predicted"].mean()
    np.testing.assert_allclose(accuracy, [0.877, 0.737, 0.609, 0.335], atol=0.06)


@pytest.mark.slow
def test_starts_reach_a_flat_encoders_optimum_beyond_an_efficient_ones(data):
    # From this seed, starts that all lie near p = 1 agree on an optimum 388 log units lower.
    trials = jc.read_trials(data / "noel2021.csv", stimulus="target", **ANGLES)
    fit = jc.fit(jc.models.for_trials("bayesian", trials), trials, "block", priors=True, seed=1)
    assert fit.converged and fit.log_likelihood > -54_310


@pytest.mark.parametrize(
    "bound, best, values",
    [
        ("constant", -205.487, [1 / 10.308, 0.7460, 0.3079]),
        ("collapsing", 317.57, [1 / 9.104, 2.629, 2.175, 0.1483]),
    ],
)
@pytest.mark.slow
def test_the_monkeys_times_reach_their_best_fits_from_ten_seeds(data, bound, best, values):
    layout = dict(options="coherence", criterion=0, response="correct", first=1, rt="rt")
    where = ["subject=1", "rt>0.1", "rt<1.65"]
    trials = jc.read_trials(data / "roitman2002.csv", deadline=2, where=where, **layout)
    model = jc.models.for_trials("constant", trials, bound=bound).fix(lapse=0.02)
    for seed in range(10):
        fit = jc.fit(model, trials, seed=seed)
        assert fit.converged and fit.log_likelihood == pytest.approx(best, abs=0.1)
        np.testing.assert_allclose(fit.rows["estimate"], values, rtol=2e-3)


DURATIONS = ESTIMATES | dict(scale="log", range=(0.1, 5), score="valid=1", sequence="sequence")


@pytest.mark.slow
def test_one_learner_explains_durations_in_both_orders(data):
    trials = jc.read_trials(data / "glasauer2021.csv", **DURATIONS)
    model = jc.models.for_trials("weber", trials, prior="lognormal", learning="decoder")
    fit = jc.fit(model, trials)
    assert fit.converged and fit.log_likelihood == pytest.approx(1925, abs=2)
    slopes = jc.analysis.predictive_checks(fit).query("check == 'slope'")
    np.testing.assert_allclose(slopes["observed"], [0.544, 0.905], atol=0.002)
    np.testing.assert_allclose(slopes["predicted"], [0.61, 0.88], atol=0.025)


@pytest.mark.slow
def test_speeds_are_fitted_as_well_as_by_their_authors(data):
    trials = jc.read_trials(data / "stocker2006.csv", range=(0, 100), **SPEEDS)
    parts = dict(prior="offset-power", decoder="mode", lapse=True)
    model = jc.models.for_trials("bayesian", trials, **parts)
    fit = jc.fit(model, trials, "precision:contrast", per_subject=True)
    assert fit.converged and fit.log_likelihood > -14_742
