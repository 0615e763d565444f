import jax
import mpmath
import numpy as np
import optax
import pytest
from arviz_stats.base.array import array_stats
from helpers import reference
from scipy.special import logsumexp

import jaxcode as jc
from jaxcode.fitting import bfgs
from jaxcode.numerics.mixtures import with_lapse
from jaxcode.numerics.normal import fast_log, log_mixed_mass, log_ndtr
from jaxcode.numerics.pareto import leave_one_out
from jaxcode.numerics.sphere import log_i0e
from jaxcode.numerics.turns import cosine_and_sine


def test_fast_log_matches_numpy_over_the_whole_range():
    x = np.exp(np.random.default_rng(0).uniform(-700, 700, 5000))
    np.testing.assert_allclose(jax.jit(fast_log)(x), np.log(x), rtol=1e-14)


@pytest.mark.parametrize("z", [-1e4, -40.0, -10.0, -1.0, 0.0, 0.5, 6.0])
def test_probit_tails_match_mpmath_to_the_second_derivative(z):
    with mpmath.workdps(60):
        expected = [
            float(mpmath.diff(lambda x: mpmath.log(mpmath.ncdf(x)), z, n)) for n in range(3)
        ]
    found = [f(z) for f in (log_ndtr, jax.grad(log_ndtr), jax.grad(jax.grad(log_ndtr)))]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_lapse_of_zero_has_finite_derivatives():
    def value(x):
        return with_lapse(x[:1], np.log(0.5), x[1])[0]

    point = np.array([-3.0, 0.0])
    assert value(point) == pytest.approx(-3)
    assert np.isfinite(jax.hessian(value)(point)).all()


def test_the_normaliser_matches_the_reference_in_any_dimension():
    table = reference("log_normaliser")
    function = jax.jit(jax.vmap(jax.value_and_grad(jc.log_normaliser, (0, 1))))
    value, slopes = function(*table[["dimensions", "precision"]].to_numpy(float).T)
    np.testing.assert_allclose(value, table["log_normaliser"], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(slopes, table[["d_dimensions", "d_precision"]].T, rtol=1e-7)


def test_the_normaliser_matches_the_reference_in_a_fixed_dimension():
    for dimensions, table in reference("log_normaliser").groupby("dimensions"):
        function = jax.value_and_grad(lambda k, d=float(dimensions): jc.log_normaliser(d, k))
        value, slope = jax.jit(jax.vmap(function))(table["precision"].to_numpy(float))
        np.testing.assert_allclose(value, table["log_normaliser"], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(slope, table["d_precision"], rtol=1e-7)


@pytest.mark.parametrize("dimensions", [2, 3, 512, np.array(2.5)])
def test_the_normalisers_curvature_is_right_at_the_edges(dimensions):
    precision = np.array([0, 1e-12, 1, 800, 1e5])
    bend = jax.jit(jax.vmap(jax.hessian(lambda k: jc.log_normaliser(dimensions, k))))(precision)

    def exact(k):
        return mpmath.log(mpmath.hyp0f1(float(dimensions) / 2, k**2 / 4))

    with mpmath.workdps(40):
        expected = [float(mpmath.diff(exact, k, 2)) for k in precision]
    np.testing.assert_allclose(bend, expected, rtol=1e-6, atol=1e-13)


@pytest.mark.parametrize("draws", [40, 1000])
def test_smoothed_importance_sampling_matches_arviz(draws):
    random = np.random.default_rng(draws)
    log_likelihood = -(random.normal(1, np.geomspace(0.01, 3, 50), (draws, 50)).T ** 2)
    log_weights, k = array_stats.psislw(log_likelihood)
    expected = [logsumexp(log_weights + log_likelihood, axis=1), k]
    assert k.min() < 0 and k.max() > 1
    np.testing.assert_allclose(leave_one_out(log_likelihood), expected, rtol=1e-8, atol=1e-10)


def test_weights_with_no_tail_are_left_as_they_are():
    floored = np.maximum(np.random.default_rng(0).normal(-5, 1, (1, 1000)), -5)
    few = np.random.default_rng(0).normal(size=(1, 10))
    for log_likelihood, k in [(floored, 0), (0 * floored - 2, 0), (few, np.inf)]:
        harmonic = -np.log(np.exp(-log_likelihood).mean())
        np.testing.assert_allclose(np.ravel(leave_one_out(log_likelihood)), [harmonic, k])


@pytest.mark.parametrize("precision, tolerance", [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_the_circles_normaliser_keeps_its_curvature_at_any_width(precision, tolerance):
    def ours(u):
        return log_i0e(jax.numpy.exp(u))

    def exact(u):
        return mpmath.log(mpmath.besseli(0, mpmath.exp(u))) - mpmath.exp(u)

    points = np.array([-9, -1, 1, 2, 4, 7, 10, 16])
    for order, function in enumerate([ours, jax.grad(ours), jax.grad(jax.grad(ours))]):
        with mpmath.workdps(60):
            expected = [float(mpmath.diff(exact, int(u), order)) for u in points]
        found = jax.jit(jax.vmap(function))(points.astype(precision))
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_the_fast_logarithm_keeps_its_derivatives_inside_a_loop():
    def value_and_slope(x):
        return jax.value_and_grad(lambda x: jax.lax.map(fast_log, x[None])[0])(x)

    np.testing.assert_allclose(jax.jacfwd(value_and_slope)(3.0), [1 / 3, -1 / 9])


def test_the_cosine_and_sine_match_numpy_with_their_slopes():
    turns = np.r_[np.random.default_rng(0).uniform(-9, 9, 2000), np.arange(-8, 9) / 8]
    values, slopes = jax.jvp(cosine_and_sine, (turns,), (np.ones_like(turns),))
    wave = np.exp(2j * np.pi * turns)
    np.testing.assert_allclose(values[0] + 1j * values[1], wave, atol=2e-14)
    np.testing.assert_allclose(slopes[0] + 1j * slopes[1], 2j * np.pi * wave, atol=1e-13)


@pytest.mark.parametrize("low", [-300.0, -41.0, -2.0, -0.2, 0.0, 3.0, 60.0])
@pytest.mark.parametrize("width", [0.01, 1.5, 1e7])
def test_a_mixtures_mass_in_a_bin_matches_mpmath_to_the_second_derivative(low, width):
    weights, centres = np.array([0.3, 0.7]), np.array([0.0, 0.8])

    def ours(x):
        return log_mixed_mass(np.log(weights), x - centres, x + width - centres)

    def exact(x):
        side = -1 if low > 0 else 1
        ends = [[mpmath.ncdf(side * (x + w - c)) for w in (0, width)] for c in centres]
        return mpmath.log(sum(p * abs(b - a) for p, (a, b) in zip(weights, ends, strict=True)))

    with mpmath.workdps(60):
        expected = [float(mpmath.diff(exact, mpmath.mpf(low), n)) for n in range(3)]
    found = [f(low) for f in (ours, jax.grad(ours), jax.grad(jax.grad(ours)))]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-12)


def test_whole_matrices_give_the_directions_of_l_bfgs():
    random = np.random.default_rng(0)
    root = random.normal(size=(5, 5))
    methods = bfgs.BFGS, optax.scale_by_lbfgs(memory_size=20)
    memories = [method.init(np.zeros(5)) for method in methods]
    for point in random.normal(size=(12, 5)):
        gradient = root @ root.T @ point + point**3
        pairs = zip(methods, memories, strict=True)
        directions, memories = zip(*(x.update(gradient, y, point) for x, y in pairs), strict=True)
        np.testing.assert_allclose(*directions, rtol=1e-8)
