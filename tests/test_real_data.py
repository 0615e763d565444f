import numpy as np
import pandas as pd
import pytest
from helpers import SPITZER, reference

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
