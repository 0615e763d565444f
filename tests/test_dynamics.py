import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from helpers import reference
from scipy.special import expit, hyp0f1

import jaxcode as jc
from jaxcode.analysis.trajectories import note_trajectories
from jaxcode.dynamics.beliefs import Display

NOTE = jc.models.search().fix(alpha=1, beta=500)
DISPLAY = np.array([0, 0.05, 0.1, 0.9])


def values(precision, odds=3.0, dimensions=3):
    return expit(precision * DISPLAY - np.log(odds * hyp0f1(dimensions / 2, precision**2 / 4)))


def test_trajectories_match_the_reference():
    for key, known in reference("trajectories").groupby(["alpha", "beta", "s1", "s2", "s3", "s4"]):
        found = jc.analysis.trajectory(
            NOTE.fix(alpha=key[0], beta=key[1]), key[2:], 2.5, len(known)
        )
        np.testing.assert_allclose(found["precision"], known["precision"], rtol=1e-5)
        np.testing.assert_allclose(
            found["spread"], known["tracked_variance"], rtol=1e-5, atol=1e-30
        )


def test_the_notes_findings():
    table = note_trajectories(NOTE).query("law == 'modulated'")
    precision = table.pivot(index="time", columns=["foils", "target"], values="precision")[1:]
    far, near = (precision[foils] for foils in table["foils"].unique())
    for _, run in table.groupby(["foils", "target"]):
        best = run["value4"].to_numpy()
        assert 0 < best.argmax() < 75
        assert abs(best[-1] - best[-2]) < 0.15 * np.abs(np.diff(best)).max()
    assert (np.diff(far) > 0).all() and (np.diff(near) > 0).all()
    assert (near[:30] < far[:30]).all(axis=None)
    assert np.abs(near.iloc[-1] / far.iloc[-1] - 1).max() < 0.02
    control = note_trajectories(NOTE, until=10).query("law == 'control' and time == 10")
    assert control.filter(like="value").to_numpy().max() < 0.06


def test_the_printed_form_obeys_its_implicit_solution_or_says_it_is_singular():
    printed = jc.models.search(precision="printed").fix(alpha=4, beta=10)
    last = jc.analysis.trajectory(printed, DISPLAY).iloc[-1]
    assert last["precision"] == pytest.approx(
        10 + 10 * values(last["precision"]).var(ddof=1), rel=1e-5
    )
    with pytest.raises(jc.InputError, match="singular"):
        jc.analysis.trajectory(printed.fix(alpha=1, beta=500), DISPLAY)


@pytest.mark.parametrize(
    "settings, fixed, spread",
    [
        ({}, {"tau": 0.003}, lambda k, t: values(k).var(ddof=1)),
        ({"spread": "sd", "dimensions": 40}, {}, lambda k, t: values(k, 3, 40).std(ddof=1)),
        (
            {"odds": "relaxing-to-set-size"},
            {"initial_odds": 20, "odds_tau": 0.5},
            lambda k, t: values(k, 3 + 17 * np.exp(-2 * t)).var(ddof=1),
        ),
        (
            {"match": "features"},
            {"chance": 0.4, "match_value": 2, "nonmatch_value": -1},
            lambda k, t: (3 * ((1 + DISPLAY) / 2) ** k / (1 + 3 * 0.4**k)).var(ddof=1),
        ),
    ],
)
def test_swapped_parts_match_scipy(settings, fixed, spread):
    model = jc.models.search(**settings).fix(alpha=2, beta=20, initial_precision=0.5, **fixed)

    def field(t, state):
        lag = (spread(state[0], t) - state[1]) / fixed.get("tau", 1)
        return [2 + 20 * lag, lag]

    exact = scipy.integrate.solve_ivp(
        field, (0, 2.5), [0.5, spread(0.5, 0)], "LSODA", rtol=1e-10, atol=1e-12
    )
    last = jc.analysis.trajectory(model, DISPLAY).iloc[-1]
    np.testing.assert_allclose(last[["precision", "spread"]], exact.y[:, -1], rtol=1e-5)


def test_the_saturating_law_solves_its_equation():
    model = jc.models.search(precision="saturating").fix(
        initial_precision=1, final_precision=9, tau=0.7
    )
    found = jc.analysis.trajectory(model, DISPLAY)
    exact = scipy.integrate.solve_ivp(
        lambda t, k: (9 - k) / 0.7, (0, 2.5), [1], t_eval=found["time"], rtol=1e-10
    )
    np.testing.assert_allclose(found["precision"], exact.y[0], rtol=1e-5)


def test_a_solve_that_runs_out_of_steps_is_reported():
    with pytest.raises(jc.InputError, match="step budget"):
        jc.analysis.trajectory(NOTE.fix(tau=1e-7), DISPLAY)


def test_displays_of_different_sizes_share_a_batch():
    similarity = np.array([[0.9, 0.2, 0.7, 0.7, 0.7, 0.7], [0.8, 0.1, 0.3, -0.5, 0, 0.6]]).T
    shown = np.arange(6)[:, None] < [2, 6]

    @jax.jit
    @jax.value_and_grad
    def total(similarity, shown):
        time = jax.numpy.ones(similarity.shape[1])
        return NOTE.task.searcher.dynamics.solve(time, Display(similarity, shown)).precision.sum()

    value, slope = total(similarity, shown)
    (small, small_slope), (large, large_slope) = (
        total(similarity[:n, [i]], shown[:n, [i]]) for i, n in enumerate((2, 6))
    )
    assert value == pytest.approx(float(small + large), rel=1e-6)
    np.testing.assert_allclose(
        slope.T, [np.r_[small_slope[:, 0], np.zeros(4)], large_slope[:, 0]], rtol=1e-3, atol=1e-4
    )


def test_the_best_precision_maximises_the_spread():
    exact = scipy.optimize.minimize_scalar(lambda k: -values(k).var(), bounds=(1, 40))
    assert jc.analysis.best_precision(NOTE, DISPLAY) == pytest.approx(exact.x, rel=1e-5)
