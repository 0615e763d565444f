import jax
import mpmath
import numpy as np
import pytest
from helpers import reference

import jaxcode as jc
from jaxcode.numerics.mixtures import with_lapse
from jaxcode.numerics.normal import fast_log, log_ndtr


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
