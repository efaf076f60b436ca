"""Fits and paths against the reference, the optimality conditions and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from benchmarks.workloads import synthetic
from jaxpenreg import reference
from tests.problems import objectives, random_options, ratios, regression, seeds, worst_violation


@given(seeds, st.integers(25, 70), st.integers(1, 9), ratios)
def test_path_matches_the_reference(seed, n, p, l1_ratio):
    X, y = regression(n, p, seed)
    options = random_options(n, p, seed)
    path = jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=8, **options)
    assert_allclose(path.lambdas, reference.lambda_grid(X, y, l1_ratio=l1_ratio, n_lambdas=8, **options), rtol=1e-8)

    expected = reference.fit_path(X, y, lambdas=path.lambdas, l1_ratio=l1_ratio, **options)
    found, best = (objectives(X, y, models, path.lambdas, l1_ratio, **options) for models in (path, expected))
    assert abs(found - best).max() <= 1e-7
    assert (path.coef >= options.get("lower", -np.inf)).all()
    assert (path.coef <= options.get("upper", np.inf)).all()

    exact = jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=8, tol=1e-12, **options)
    assert_allclose(exact.coef, expected.coef, atol=1e-8)
    assert_allclose(exact.intercept, expected.intercept, atol=1e-8)


@given(
    seeds, st.integers(12, 120), st.integers(33, 48), ratios, st.sampled_from([0, 0.9, 0.9999]), st.integers(-12, 12)
)
def test_hard_problems_are_optimal_at_any_scale(seed, n, p, l1_ratio, correlation, exponent):
    X, y = regression(n, p, seed, correlation)
    X[:, 5], X[:, 6] = X[:, 0] + X[:, 1], -2 * X[:, 2]
    X *= 10.0**exponent
    options = random_options(n, p, seed)
    exact = jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=20, tol=0, **options)
    assert worst_violation(X, y, exact, **options) < 1e-10

    path = jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=20, **options)
    found, best = (objectives(X, y, models, exact.lambdas, l1_ratio, **options) for models in (path, exact))
    assert abs(found - best).max() <= 1e-7


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-7, 1e-10])
@pytest.mark.parametrize("twin_noise", [1, 1e-2, 1e-4])
def test_tol_bounds_the_error_when_one_direction_is_nearly_flat(tol, twin_noise):
    X, y = regression(200, 40, correlation=0)
    X[:, 30] = X[:, 0] + twin_noise * X[:, 0].std() * (y - y.mean() + np.random.default_rng(1).normal(size=200))
    path, exact = (jpr.fit_path(X, y, lambda_min_ratio=1e-6, n_lambdas=30, tol=value) for value in (tol, 0))
    assert worst_violation(X, y, exact) < 1e-9
    assert (objectives(X, y, path, path.lambdas) - objectives(X, y, exact, path.lambdas)).max() <= tol


def test_orthonormal_columns_give_soft_thresholding():
    rng = np.random.default_rng(0)
    X, y = np.linalg.qr(rng.normal(size=(30, 6)))[0] * np.sqrt(30), rng.normal(size=30)
    z = X.T @ y / 30
    fit = jpr.fit(X, y, 0.2, l1_ratio=0.5, intercept=False)
    assert_allclose(fit.coef, np.sign(z) * np.maximum(abs(z) - 0.1, 0) / 1.1, atol=1e-12)
    assert fit.intercept == 0


@pytest.mark.parametrize("shape", [(60, 8), (20, 40)])
def test_ridge_matches_its_closed_form(shape):
    X, y = regression(*shape)
    path = jpr.fit_path(X, y, l1_ratio=0, n_lambdas=6, tol=1e-13)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    for fit in path:
        expected = np.linalg.solve(Z.T @ Z / len(X) + fit.lam * np.eye(shape[1]), Z.T @ y / len(X))
        assert_allclose(fit.coef * X.std(axis=0), expected, atol=1e-12)


@given(seeds, st.sampled_from([1.0, 0.4]))
def test_grid_starts_where_the_penalized_coefficients_just_vanish(seed, l1_ratio):
    X, y = regression(seed=seed)
    options = random_options(60, 8, seed)
    penalized = np.broadcast_to(options.get("penalty_factor", 1), 8) > 0
    path = jpr.fit_path(X, y, l1_ratio=l1_ratio, **options)
    assert not path.coef[0, penalized].any()
    assert not jpr.fit(X, y, path.lambdas[0], l1_ratio=l1_ratio, **options).coef[penalized].any()
    below = jpr.fit(X, y, path.lambdas[0] * (1 - 1e-6), l1_ratio=l1_ratio, tol=0, **options)
    assert below.coef[penalized].any() or path.lambdas[0] == 1


@pytest.mark.parametrize(("shape", "ratio"), [((60, 8), 1e-3), ((8, 8), 1e-3), ((7, 8), 1e-2)])
def test_grid_depth_follows_the_shape(shape, ratio):
    lambdas = jpr.fit_path(*regression(*shape)).lambdas
    assert_allclose(lambdas, lambdas[0] * np.geomspace(1, ratio, 100))


def test_lambdas_come_back_in_the_order_given():
    X, y = regression()
    lambdas = [0.1, 2.0, 0.0, 0.5, 0.1]
    path = jpr.fit_path(X, y, lambdas=lambdas, tol=0)
    assert_array_equal(path.lambdas, lambdas)
    assert_allclose(path.coef, [reference.fit(X, y, lam).coef for lam in lambdas], atol=1e-9)
    assert_array_equal(path.entry_order, jpr.fit_path(X, y, lambdas=sorted(lambdas)[::-1]).entry_order)


def test_path_summaries():
    X, y = regression()
    path = jpr.fit_path(X, y, n_lambdas=150, lambda_min_ratio=0.05, tol=1e-4)
    residuals = y[:, None] - path.predict(X)
    assert_allclose(path.deviance_ratio, 1 - (residuals**2).mean(axis=0) / y.var(), atol=1e-9)
    assert_array_equal(path.n_nonzero, (path.coef != 0).sum(axis=1))
    assert_allclose(path.kkt, [reference.kkt_violation(X, y, fit.coef, fit.lam) for fit in path], atol=1e-9)


def test_entry_order_breaks_ties_by_standardized_size_and_omits_absent_columns():
    Z = np.linalg.qr(np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=(40, 4))]))[0][:, 1:]
    X, y = Z * [1e-3, 1, 1e3, 1], Z @ [2, 0, -3, 9] * np.sqrt(40)
    assert jpr.fit_path(X, y, lambdas=[5, 1]).entry_order.tolist() == [3, 2, 0]


def test_a_coefficient_at_its_bound_is_exactly_the_bound():
    X, y = regression()
    fit = jpr.fit(X, y, 0.01, lower=-0.07, upper=0.11)
    assert fit.coef[:2].tolist() == [0.11, -0.07]


def test_falling_short_warns_once_and_says_so():
    X, y = regression(correlation=0.9)
    with pytest.warns(jpr.ConvergenceWarning, match="max_iter") as caught:
        path = jpr.fit_path(X, y, max_iter=1)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert not path.converged.all()
    assert path.n_iter.max() == 1


def test_tiles_of_a_tall_matrix_merge_to_the_same_answer():
    X, y = regression(30_001, 12)
    X[:, 4] += np.arange(len(X))
    weights = np.r_[np.zeros(9000), np.random.default_rng(0).random(len(X) - 9000)]
    assert worst_violation(X, y, jpr.fit_path(X, y, weights=weights, n_lambdas=5, tol=0), weights=weights) < 1e-12


def test_rounding_does_not_build_up_along_a_long_smooth_path():
    X, y = synthetic(1000, 200, all_pairs=0.9)
    path = jpr.fit_path(X, y, l1_ratio=0.1)
    exact = jpr.fit_path(X, y, l1_ratio=0.1, tol=0)
    ours, best = (objectives(X, y, models, path.lambdas, 0.1) for models in (path, exact))
    assert (ours - best).max() <= 1e-7
    true_kkt = [reference.kkt_violation(X, y, fit.coef, fit.lam, l1_ratio=0.1) for fit in path]
    np.testing.assert_allclose(path.kkt, true_kkt, atol=1e-9)
