import json

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.stats
import xarray as xr
from helpers import Gaussian, factorial, gaussian_trials

import jaxcode as jc
from jaxcode.effects.predictors import predictors_for
from jaxcode.likelihood.bound import BoundModel

FRAME = factorial()
TRIALS, MODEL = gaussian_trials(FRAME), jc.models.Model(Gaussian())
ONE, X = np.ones(len(FRAME)), FRAME["x"].to_numpy()
LOW, V, W = (FRAME["a"] == "low") * 1.0, (FRAME["b"] == "v") * 1.0, (FRAME["b"] == "w") * 1.0
COLUMNS = {
    "x": {"Intercept": ONE, "x": X},
    "x - 1": {"x": X},
    "0 + a + log(x)": {"a[high]": 1 - LOW, "a[low]": LOW, "log(x)": np.log(X)},
    "a * x": {"Intercept": ONE, "a[low]": LOW, "x": X, "a[low]:x": LOW * X},
    "a:x": {"Intercept": ONE, "a[high]:x": (1 - LOW) * X, "a[low]:x": LOW * X},
    "b * a - a:b": {"Intercept": ONE, "b[v]": V, "b[w]": W, "a[low]": LOW},
    "(a + x):b + a + x - a:b": {
        **{"Intercept": ONE, "a[low]": LOW, "x": X},
        **{"x:b[v]": X * V, "x:b[w]": X * W},
    },
    "I(-x^2 / 1e1) + `x`": {"Intercept": ONE, "I(-x ** 2 / 10.0)": -(X**2) / 10, "x": X},
    "scale(x)": {"Intercept": ONE, "scale(x)": (X - X.mean()) / X.std(ddof=1)},
}


def design(text, trials=TRIALS):
    predictor = predictors_for(MODEL, trials, None, f"mean ~ {text}").formulas["mean"]
    return pd.DataFrame(
        predictor.design.matrix(predictor.read(trials)), columns=predictor.design.names
    )


@pytest.mark.parametrize("text", COLUMNS)
def test_terms_make_the_columns_that_they_do_in_r(text):
    expected = pd.DataFrame(COLUMNS[text])
    pd.testing.assert_frame_equal(design(text), expected)


def test_a_spline_spans_the_cubics_between_its_knots():
    columns, knots = design("bs(x, df=5)"), np.quantile(X, [1 / 3, 2 / 3])
    order = np.argsort(X)
    spline = scipy.interpolate.LSQUnivariateSpline(X[order], FRAME["y"][order], knots)
    np.testing.assert_allclose(columns @ np.linalg.lstsq(columns, FRAME["y"])[0], spline(X))


@pytest.fixture(scope="module")
def crossed():
    return jc.fit(MODEL, TRIALS, formulas="mean ~ a * x")


def test_a_linear_model_gets_least_squares_and_their_errors(crossed):
    columns = pd.DataFrame(COLUMNS["a * x"])
    weights, (squares,), *_ = np.linalg.lstsq(columns, FRAME["y"])
    covariance = np.linalg.inv(columns.T @ columns) * squares / len(FRAME)
    assert list(crossed.rows["term"]) == [*columns, ""]
    np.testing.assert_allclose(crossed.rows["estimate"][:4], weights, atol=1e-6)
    np.testing.assert_allclose(crossed.covariance().iloc[:4, :4], covariance, rtol=1e-5)


def test_a_factors_formula_equals_its_split(experiment, fitted):
    for text in ("0 + prior", "prior"):
        fit = jc.fit(jc.models.noise(experiment.range, 2), experiment, formulas={"noise": text})
        assert fit.log_likelihood == pytest.approx(fitted.log_likelihood, abs=1e-6)
        np.testing.assert_allclose(fit.pointwise, fitted.pointwise, atol=1e-5)
        np.testing.assert_allclose(fit.curves["value"], fitted.curves["value"], rtol=1e-5)
        if text == "0 + prior":
            np.testing.assert_allclose(
                np.exp(fit.rows["estimate"]), fitted.rows["estimate"], rtol=1e-6
            )
            np.testing.assert_allclose(np.exp(fit.rows["upper"]), fitted.rows["upper"], rtol=1e-6)
            assert fit.bic == pytest.approx(fitted.bic, abs=1e-6)


@pytest.mark.parametrize("priors", [False, True])
def test_a_columns_unit_and_origin_change_no_prediction(priors):
    predictions = []
    for unit, origin in [(1, 0), (1e-6, 0), (-3600, 1.7e9)]:
        trials = gaussian_trials(FRAME.assign(z=origin + unit * X))
        fit = jc.fit(MODEL, trials, formulas="mean ~ a * z", priors=priors)
        assert fit.converged and not fit.warnings
        predictions.append(jc.predict(fit).assign(slope=unit * fit.rows["estimate"][2]))
    np.testing.assert_allclose(predictions[1:], predictions[:1] * 2, atol=1e-6)


def test_priors_hold_at_the_columns_means_and_for_each_sd():
    fit, z = jc.fit(MODEL, TRIALS[:8], formulas="scatter ~ x", priors=True), X[:8] - X[:8].mean()

    def loss(u):
        scatter = np.exp(u[1] + u[2] * z / z.std())
        log_likelihood = scipy.stats.norm.logpdf(FRAME["y"][:8], 2 * u[0], scatter).sum()
        return u @ u / 2 - log_likelihood

    mean, level, slope = scipy.optimize.minimize(loss, np.zeros(3), tol=1e-10).x
    expected = [2 * mean, level - slope * X[:8].mean() / z.std(), slope / z.std()]
    np.testing.assert_allclose(fit.rows["estimate"], expected, atol=1e-5)


def test_new_trials_get_the_fitted_levels_centres_and_knots(tmp_path):
    fit = jc.fit(MODEL, TRIALS, formulas="mean ~ b + bs(scale(x), 3)")
    jc.save(fit, tmp_path / "r.nc")
    few = gaussian_trials(FRAME[FRAME["b"] == "w"][:5])
    loaded = jc.load(tmp_path / "r.nc", MODEL)
    expected = jc.predict(fit)["predicted"][FRAME["b"] == "w"][:5]
    np.testing.assert_allclose(jc.predict(loaded, few)["predicted"], expected)
    pd.testing.assert_frame_equal(jc.load(tmp_path / "r.nc").effects, fit.effects)
    with pytest.raises(jc.InputError, match="'b' was never fitted at the level 'new'"):
        jc.predict(loaded, gaussian_trials(FRAME.assign(b="new")))


def test_a_split_gives_each_condition_the_formulas_coefficients(crossed):
    fit = jc.fit(MODEL, TRIALS, "mean:a", formulas="mean ~ x")
    assert fit.log_likelihood == pytest.approx(crossed.log_likelihood, abs=1e-6)
    slopes = fit.rows.query("term == 'x'").set_index("condition")["estimate"]
    assert slopes["low"] - slopes["high"] == pytest.approx(crossed.rows["estimate"][3], abs=1e-6)


def test_one_element_can_have_a_formula_of_its_own(experiment):
    model, formula = jc.models.noise(experiment.range, 2), "noise[10] ~ red1"
    truth = model.set(noise=[10, 30], **{"noise[10]:red1": 0.02})
    first, second = jc.predict(truth, experiment, formulas=formula)["predicted"][:2]
    red = experiment.inputs["items"][0]
    for row, predicted in enumerate([first, second]):
        plain = model.set(noise=[10 * np.exp(0.02 * red[row]), 30])
        assert jc.predict(plain, experiment)["predicted"][row] == pytest.approx(predicted)
    with pytest.raises(jc.InputError, match="number of nodes"):
        jc.fit(jc.models.noise(experiment.range), experiment, formulas=formula)


def test_an_options_column_gives_each_option_its_own_value():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(40, 60, (48, 2)), columns=["a", "b"])
    frame[["a_contrast", "b_contrast"]] = random.choice([0.1, 0.8], (48, 2))
    trials = jc.read_trials(frame, options=("a", "b"), range=(0, 100), responses=False)
    model = jc.models.for_trials("bayesian", trials, prior="uniform", encoder="linear")
    truth = model.set(precision=500, **{"precision:log(contrast)": 0.5})
    precisions = 500 * np.sqrt(frame[["a_contrast", "b_contrast"]])
    z = (frame["a"] - frame["b"]) / 100 / np.sqrt((1 / precisions).sum(axis="columns"))
    predicted = jc.predict(truth, trials, formulas="precision ~ log(contrast)")["predicted"]
    np.testing.assert_allclose(predicted, scipy.stats.norm.cdf(z), atol=1e-3)
    with pytest.raises(jc.InputError, match="belongs to an option"):
        jc.fit(jc.models.constant(trials.range), trials, formulas="noise ~ contrast")


@pytest.mark.slow
def test_formulas_work_in_every_study(crossed):
    truth, formula = MODEL.set(mean=1, **{"mean:x": 0.5}), "mean ~ x"
    simulated = jc.simulate(truth, TRIALS, formulas=formula)
    assert abs(np.std(simulated.response - 1 - 0.5 * X) - 1) < 0.15
    summary = jc.analysis.recover(truth, TRIALS, formulas=formula, runs=200).summary
    np.testing.assert_allclose(summary["truth"], [1, 0.5, 1])
    assert summary["coverage"].between(0.9, 0.99).all()
    expected = np.sqrt(np.diag(np.linalg.inv([[len(X), X.sum()], [X.sum(), X @ X]])))
    planned = jc.analysis.identifiability(truth, TRIALS, formulas=formula).table["se"]
    np.testing.assert_allclose(planned[:2], expected, rtol=0.03)
    slopes = jc.analysis.local_sensitivity(crossed)["derivative"]
    np.testing.assert_allclose(slopes[:, :4], pd.DataFrame(COLUMNS["a * x"]))
    ranking = jc.analysis.global_sensitivity(truth, trials=TRIALS, formulas=formula, points=2048)
    np.testing.assert_allclose(ranking["importance"], [0.5, 0.5, 0], atol=0.02)
    comparison = jc.compare([jc.fit(MODEL, TRIALS), crossed])
    assert comparison.best == "custom with mean ~ a * x"
    assert comparison.differences["difference"][0] > 40


BAD = {
    "mean ~ pupil": "no column 'pupil'",
    "mean ~ tan(x)": "'tan' is none of the functions",
    "size ~ x": "'size' is none of the free parameters",
    "mean ~ x + I(2 * x + 1)": r"'I\(2 \* x \+ 1\)' is collinear with .*'x'",
    "mean ~ x + subject": "'subject' is the same on every trial",
    "mean ~ a + C(subject)": r"'C\(subject\)' is the same on every trial",
    "mean ~ blanks": "column 'blanks', row 3: '' is blank",
    "mean ~ slip": "column 'slip', row 3: '2..5' is not a number",
    "mean ~ coded": "looks like a code for a missing value",
    "mean ~ log(x - 2)": r"'log\(x - 2\)' has no finite value in .*row",
    "mean ~ log(a)": "column 'a', row 1: 'low' is not a number",
    "mean ~ x a": "an operator is missing",
    "mean ~ x^2": "inside I",
    "mean ~ I(x:x)": "cannot be computed",
    "mean ~ 0": "no term is left",
    "mean ~ y": "is the response",
    "mean x": "reads 'NAME ~ TERMS'",
    "mean ~ bs(x, 100000000)": "needs a df",
    "mean ~ C(x) * b": "limit of 200",
    "mean ~ " + "*".join(f"log(x + {n})" for n in range(30)): "limit of 200",
    "mean ~ " + "x + " * 200 + "x": "at most 500 characters",
    "mean ~ x + (1 | subject)": "needs a population. Use sample",
    "mean ~ x + (1 | a)": "only 'subject' may stand after a bar",
    "mean ~ 1 + (x | subject)": "'x' varies by subject, so must also stand outside",
    "mean ~ x + 1 | subject": "needs brackets",
}


@pytest.mark.parametrize("formula", BAD, ids=lambda text: text[:30])
def test_a_bad_formula_gets_a_message_that_names_the_cause(formula):
    odd = {"blanks": "", "slip": "2..5", "coded": "-999"}
    frame = FRAME.assign(
        **{k: FRAME["x"].astype(str).mask(FRAME.index == 2, x) for k, x in odd.items()}
    )
    with pytest.raises(jc.InputError, match=BAD[formula]):
        jc.fit(MODEL, gaussian_trials(frame), formulas=formula)


def test_a_term_that_is_constant_within_a_subject_is_named_with_the_subject():
    trials = gaussian_trials(factorial(3, 12).assign(age=np.repeat([20, 31, 45], 12)))
    with pytest.raises(jc.InputError, match="'age' is the same on every trial for subject '0'"):
        jc.fit(MODEL, trials, formulas="mean ~ age", per_subject=True)


CALLS = [
    "open(`ran`, `w`)",
    "__import__('os').mkdir('ran')",
    "I(os.mkdir(`ran`))",
    "np.log(x)",
    "log(x).__class__",
    "I((lambda: x)())",
    "`open`(x)",
    "I(x if x else x)",
    "log(x, **x)",
    "{x}",
]


@pytest.mark.parametrize("text", CALLS)
def test_a_formula_calls_nothing_outside_its_list_typed_or_loaded(
    text, crossed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jc.InputError, match="In the formula"):
        jc.fit(MODEL, TRIALS, formulas=f"mean ~ {text}")
    jc.save(crossed, "r.nc")
    tree = xr.load_datatree("r.nc")
    notes = json.loads(tree.attrs["notes"])
    notes["formulas"][0][0] = f"mean ~ {text}"
    tree.attrs["notes"] = json.dumps(notes)
    tree.to_netcdf("r.nc", engine="h5netcdf")
    with pytest.raises(jc.InputError, match="In the formula"):
        jc.load("r.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["r.nc"]


def test_random_formulas_are_refused_or_make_distinct_columns():
    random, accepted = np.random.default_rng(0), 0
    words = ["x", "a", "b", "log(x)", "1", "0", "(a + x)", "(1 | subject)", "(", "^2", "bs(x)", "y"]
    for _ in range(300):
        parts = [
            random.choice(words) + random.choice([*"++*:- "]) for _ in range(random.integers(3))
        ]
        text = "mean ~ " + "".join([*parts, random.choice(words)])
        try:
            predictors = predictors_for(MODEL, TRIALS, None, text)
        except jc.InputError:
            continue
        coefficients = BoundModel(MODEL.task, TRIALS, predictors).coefficients
        coordinates, accepted = random.normal(size=len(coefficients)), accepted + 1
        estimates = coefficients.estimates(coordinates)
        np.testing.assert_allclose(coefficients.coordinates(estimates), coordinates, atol=1e-8)
        assert np.linalg.matrix_rank(coefficients.effects[0].matrix) == len(coefficients) - 1
    assert accepted > 60
