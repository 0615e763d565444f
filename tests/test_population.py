import jax
import numpy as np
import pandas as pd
import pytest
from helpers import Gaussian, factorial, gaussian_trials
from numpyro.infer.util import potential_energy

import jaxcode as jc
from jaxcode.sampling.hierarchy import KNEE

MODEL = jc.models.Model(Gaussian()).fix(scatter=0.5)


def weighted_by_prior(frame, fixed, covariances, count):
    """Weights for draws of a linear mixed model's covariances, with all means summed out.

    `fixed` has standardised columns, and `covariances(rows)` is by draw. Also returns each draw's
    posterior mean of the fixed effects.
    """
    precision, pull, log_weight = np.eye(fixed.shape[1]) / 4, 0, np.zeros(count)
    for rows in frame.groupby("subject").indices.values():
        covariance = covariances(rows) + 0.25 * np.eye(len(rows))
        both = np.column_stack([fixed[rows], frame["y"].to_numpy()[rows]])
        products = both.T @ np.linalg.solve(covariance, both)
        precision, pull = precision + products[:, :-1, :-1], pull + products[:, :-1, -1]
        log_weight -= (products[:, -1, -1] + np.linalg.slogdet(covariance)[1]) / 2
    means = np.linalg.solve(precision, pull[..., None])[..., 0]
    log_weight += (np.sum(pull * means, axis=1) - np.linalg.slogdet(precision)[1]) / 2
    weights = np.exp(log_weight - log_weight.max())
    return weights / weights.sum(), means


def assert_means(rows, weights, values):
    expected = weights @ values
    error = rows["se"] * np.sqrt(1 / rows["ess_bulk"] + np.sum(weights**2))
    assert (np.abs(rows["estimate"] - expected) < 4 * error).all(), (rows, expected)


@pytest.mark.slow
def test_correlated_slopes_match_the_marginal_likelihood(tmp_path):
    frame, random, count = factorial(10, 6), np.random.default_rng(0), 40_000
    x = frame["x"].to_numpy()
    own = random.multivariate_normal([0, 0], [[1, -0.4], [-0.4, 0.3]], 10)[frame["subject"]]
    frame["y"] += own[:, 0] + own[:, 1] * x
    posterior = jc.sample(MODEL, gaussian_trials(frame), formulas="mean ~ x + (1 + x | subject)")
    assert posterior.converged

    standard = np.column_stack([0 * x + 1, (x - x.mean()) / x.std()])
    sd, rho = 2 * random.gamma(2, 0.25, (count, 2)), 2 * random.beta(2, 2, count) - 1
    between = sd[:, :, None] * sd[:, None] * np.where(np.eye(2), 1, rho[:, None, None])
    weights, means = weighted_by_prior(
        frame, standard, lambda rows: standard[rows] @ between @ standard[rows].T, count
    )
    to_user = np.array([[1, -x.mean() / x.std()], [0, 1 / x.std()]])
    between = to_user @ between @ to_user.T
    sd = np.sqrt(np.diagonal(between, axis1=1, axis2=2))
    rows = posterior.rows[:5]
    assert list(rows["level"]) == ["group", "group", "spread", "spread", "correlation"]
    assert_means(
        rows, weights, np.column_stack([means @ to_user.T, sd, between[:, 0, 1] / sd.prod(1)])
    )

    jc.save(posterior, tmp_path / "r.nc")
    loaded = jc.load(tmp_path / "r.nc", MODEL)
    np.testing.assert_array_equal(loaded.draws, posterior.draws)
    strangers = gaussian_trials(pd.DataFrame({"subject": np.arange(100, 500), "x": 4.0, "y": 0}))
    variance = np.var(jc.replicate(loaded, strangers, 200), axis=1).mean()
    assert variance == pytest.approx(weights @ (between @ [1, 4] @ [1, 4]) + 0.25, rel=0.1)


@pytest.fixture(scope="module")
def paired():
    frame, random = factorial(10, 6), np.random.default_rng(1)
    frame["y"] = np.linspace(-3, 3, 10)[frame["subject"]] + random.normal(0, 0.5, len(frame))
    frame = frame.query("subject > 0 or a == 'low'").reset_index(drop=True)
    return frame, jc.sample(MODEL, gaussian_trials(frame), "a")


def test_the_default_hierarchy_has_a_deviation_that_conditions_share(paired):
    (frame, posterior), count = paired, 40_000
    levels = pd.get_dummies(frame["a"]).to_numpy(float)
    sd = 2 * np.random.default_rng(0).gamma(2, 0.25, (count, 2))
    variances = sd.T[..., None, None] ** 2
    weights, means = weighted_by_prior(
        frame,
        levels,
        lambda rows: variances[0] + variances[1] * (levels[rows] @ levels[rows].T),
        count,
    )
    assert posterior.converged and list(posterior.rows["term"][2:4]) == ["", "a"]
    assert_means(posterior.rows[:4], weights, np.column_stack([means, sd]))
    contrast = posterior.contrasts.iloc[0]
    assert contrast["upper"] - contrast["lower"] < posterior.rows["se"][0] * 2


def test_a_subject_keeps_their_deviation_in_a_condition_that_they_never_met(paired):
    _, posterior = paired
    unmet = gaussian_trials(pd.DataFrame({"subject": [0], "a": "high", "x": 1, "y": 0}))
    high, low, shared, apart, own = posterior.draws[:, :5].T
    expected = np.mean(high + (own - low) * shared**2 / (shared**2 + apart**2))
    assert jc.predict(posterior, unmet, 2000)["predicted"][0] == pytest.approx(expected, abs=0.03)
    assert abs(expected - high.mean()) > 0.3


@pytest.mark.parametrize(
    "formula, spreads, own",
    [
        ("x + age", ["", "x"], ["Intercept", "x"]),
        ("a * x", ["", "a", "x", "a:x"], ["Intercept", "a[low]", "x", "a[low]:x"]),
        ("age * x", ["", "x"], ["Intercept", "x"]),
        ("0 + x", ["x"], ["x"]),
        ("a + x + (1 | subject)", ["Intercept"], ["Intercept"]),
        ("x + (1 + x || subject)", ["Intercept", "x"], ["Intercept", "x"]),
    ],
)
def test_what_varies_between_subjects(formula, spreads, own):
    frame = factorial(4, 12).assign(age=np.repeat([20, 31, 45, 60], 12))
    rows = jc.sample_prior(
        MODEL, gaussian_trials(frame), formulas=f"mean ~ {formula}", draws=20
    ).rows
    assert list(rows.query("level == 'spread'")["term"]) == spreads
    assert list(rows.query("subject == '0'")["term"]) == own
    assert "correlation" not in set(rows["level"])


def test_the_samplers_potential_is_that_of_the_numpyro_model():
    trials = gaussian_trials(factorial(subjects=3, each=24))
    hierarchy = jc.numpyro_model(Gaussian(), trials, formulas="mean ~ a + x + (1 + x | subject)")
    random = np.random.default_rng(0)
    roots = random.normal(size=hierarchy.flat.curvature.shape)
    weights, curvature = np.asarray(hierarchy.loadings.weights), roots @ roots.mT
    approximation = hierarchy.flat._replace(
        pull=roots[..., 0], curvature=curvature, loaded=weights.mT @ curvature @ weights
    )

    @jax.jit
    def by_sites(position):
        group, spreads, pairs, offsets = jax.numpy.split(position, np.cumsum(hierarchy._sizes))
        logs = jax.numpy.log(KNEE * jax.nn.softplus(spreads / KNEE))
        slopes = jax.nn.sigmoid(spreads / KNEE) / jax.numpy.exp(logs)
        values = {"spread": logs, "correlation_1": pairs, "offsets": offsets}
        for site in hierarchy.sites:
            own = group[np.array(site.rows)]
            values[site.name] = hierarchy._element(site).raw(own) if site.is_level else own
        return (
            potential_energy(hierarchy, (approximation,), {}, values) - jax.numpy.log(slopes).sum()
        )

    position = random.normal(0, 0.3, hierarchy.n_hyper + hierarchy.n_offsets)
    gradient = jax.jit(jax.grad(lambda x: hierarchy.potential(x, approximation)))(position)
    steps = 1e-6 * np.eye(len(position))
    expected = [(by_sites(position + x) - by_sites(position - x)) / 2e-6 for x in steps]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)
