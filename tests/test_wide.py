"""Wide and sparse X: working sets, their growth, and solves by products."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from jaxpenreg import reference
from jaxpenreg.reference import Glm
from tests.problems import excess, family_problem, random_options, ratios, regression, seeds, worst_step
from tests.stress import judge, make_case

FOLDS = np.arange(30) % 3


@settings(max_examples=20)
@given(seeds, ratios)
def test_wide_paths_are_optimal_under_any_options(seed, l1_ratio):
    X, y = regression(30, 600, seed)
    options = random_options(30, 600, seed) | {"l1_ratio": l1_ratio}
    if "penalty_factor" in options:
        options["penalty_factor"][20:] += 0.1
    problem, exact = Glm(X, y, **options), jpr.fit_path(X, y, n_lambdas=25, tol=0, **options)
    assert worst_step(problem, exact) < 1e-8
    assert excess(problem, jpr.fit_path(X, y, n_lambdas=25, **options), exact).max() < 1e-7


def test_a_wide_cross_validation_is_that_of_lars():
    X, y = regression(30, 600)
    expected = jpr.cross_validate(X, y, folds=FOLDS, method="lasso_lars", max_steps=25, keep_predictions=True)
    cv = jpr.cross_validate(X, y, folds=FOLDS, lambdas=expected.lambdas, tol=0, keep_predictions=True)
    assert_allclose(cv.fold_scores, expected.fold_scores, rtol=1e-8)
    assert_allclose(cv.predictions, expected.predictions, rtol=1e-8)
    assert_allclose(cv.path.deviance_ratio, expected.path.deviance_ratio, atol=1e-9)
    assert_allclose(jpr.fit_path(X, y).lambdas, reference.lambda_grid(X, y))
    assert_array_equal(cv.path.entry_order, expected.path.entry_order)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "cox"])
def test_wide_paths_of_other_families_are_optimal(family):
    X, y = family_problem(family, 30, 600)
    problem, exact = Glm(X, y, family=family), jpr.fit_path(X, y, family=family, tol=0)
    assert worst_step(problem, list(exact)[::9]) < 1e-8
    assert excess(problem, jpr.fit_path(X, y, family=family), exact).max() < 1e-7


def test_a_support_that_outgrows_the_working_set_under_jit(x64):
    X, y = regression(100, 20_000)
    traced = jax.jit(lambda X, l1_ratio: jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=6))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    for l1_ratio in (0.0, 0.05, 1.0):
        exact = jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=6, tol=0)
        problem, path = Glm(X, y, l1_ratio=l1_ratio), jax.device_get(traced(X, l1_ratio))
        assert worst_step(problem, exact) < 1e-8
        assert path.converged.all()
        assert excess(problem, path, exact).max() < 1e-7
        assert (exact.n_nonzero[-1] > 300) == (l1_ratio < 1)
        if not l1_ratio:
            ridge = Z.T @ np.linalg.solve(Z @ Z.T + 100 * exact.lambdas[-1] * np.eye(100), y - y.mean())
            assert_allclose(exact.coef[-1] * X.std(axis=0), ridge, atol=1e-10)


def test_duplicates_leave_no_dust_and_a_tiny_lambda_is_reached():
    X, y = regression(30, 300)
    path = jpr.fit_path(np.hstack([X, 2 * X]), y)
    assert abs(path.coef[path.coef != 0]).min() > 1e-9
    for lam in (1e-6, 0):
        assert reference.kkt_violation(X, y, jpr.fit(X, y, lam, tol=0).coef, lam) < 1e-10


def sparse_problem(n, p, density):
    X = scipy.sparse.random_array((n, p), density=density, rng=0, format="csr")
    return X, X[:, :20] @ np.arange(20) + np.random.default_rng(0).normal(size=n)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array])
@pytest.mark.parametrize("shape", [(60, 8, 0.3), (30, 600, 0.1)])
def test_small_sparse_data_gives_the_dense_answer(kind, shape):
    X, _ = sparse_problem(shape[0], 600, shape[2])
    X, y = X[:, : shape[1]], regression(shape[0])[1]
    options = {"weights": np.arange(shape[0]) % 4, "l1_ratio": 0.9, "n_lambdas": 10, "folds": 3, "tol": 0}
    cv, dense = (jpr.cross_validate(data, y, **options) for data in (kind(X), X.toarray()))
    assert_allclose(cv.mean, dense.mean, rtol=1e-8)
    assert_allclose(cv.path.predict(kind(X)), dense.path.predict(X.toarray()), atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_large_sparse_data_is_optimal_and_never_dense(family):
    X, y = sparse_problem(1000, 4000, 0.004)
    y = y if family == "gaussian" else (y > 0) * 1.0
    exact = jpr.fit_path(X, y, family=family, n_lambdas=15, tol=0)
    tracemalloc.start()
    path = jpr.fit_path(X, y, family=family, n_lambdas=15)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 4000 / 5
    problem = Glm(X.toarray(), y, family=family)
    assert worst_step(problem, list(exact)[::2]) < 1e-8
    assert excess(problem, path, exact).max() < 1e-7


def test_sparse_data_under_jit(x64):
    X, y = sparse_problem(30, 600, 0.1)
    options = {"folds": FOLDS, "l1_ratio": 0.9, "tol": 0}
    traced = jax.jit(lambda lambdas: jpr.cross_validate(X, y, lambdas=lambdas, **options))(np.array([0.1, 1.0]))
    assert_allclose(traced.mean, jpr.cross_validate(X.toarray(), y, lambdas=[0.1, 1], **options).mean, rtol=1e-8)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csc_array])
def test_a_bad_value_in_wide_data_is_named(kind):
    X, y = regression(30, 600)
    X[4, 500] = np.nan
    with pytest.raises(ValueError, match="X must be finite, but is nan at row 4, column 500"):
        jpr.cross_validate(kind(X), y)
    X[:, 500] = 1e200 * np.arange(30)
    with pytest.raises(ValueError, match="Column 500 of X reaches"):
        jpr.fit_path(kind(X), y)


def test_a_problem_beyond_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"would need about [\d,]+ GB.*fewer lambdas"):
        jpr.fit_path(scipy.sparse.csr_array((10, 10**11)), np.arange(10))


@pytest.mark.parametrize("seed", range(12))
def test_a_slice_of_the_stress_sweep(seed):
    assert judge(*make_case(seed, ["gaussian", "binomial"], [(60, 8), (400, 500)])) == "right"


@pytest.mark.parametrize("seed", [133, 272])
def test_tiny_groups_with_bounds_turn_or_leave(seed):
    assert judge(*make_case(seed)) == "right"


def test_unpenalized_sparse_columns_are_always_in_the_working_set():
    X, y = sparse_problem(400, 500, 0.02)
    fit = jpr.fit(X, y, 1.0, l1_ratio=0, tol=0)
    assert reference.kkt_violation(X.toarray(), y, fit.coef, 1.0, l1_ratio=0) < 1e-10


@pytest.mark.parametrize("seed", [230, 1008, 1396, 1464, 3731, 2485])
def test_problems_too_flat_for_a_first_estimate_of_the_curvature(seed):
    assert judge(*make_case(seed)) == "right"


def test_a_sparse_column_far_from_zero_keeps_its_digits():
    X, y = sparse_problem(400, 500, 0.02)
    X = X.toarray()
    X[:, 7] = np.round(y * 64) / 64 + np.arange(400) % 5
    expected = jpr.fit_path(scipy.sparse.csr_array(X), y, n_lambdas=10, tol=0)
    X[:, 7] += 1e9
    path = jpr.fit_path(scipy.sparse.csr_array(X), y, lambdas=expected.lambdas, tol=0)
    assert_allclose(path.predict(X), expected.predict(X - 1e9 * (np.arange(500) == 7)), atol=1e-5)


@pytest.mark.parametrize(("columns", "value"), [(slice(3), 1e10), (slice(None), 1e4), (slice(3), 1e100)])
def test_wide_folds_are_screened_rightly_beside_an_outlier(columns, value):
    X, y = regression(30, 600)
    X[0, columns] = value
    train, test, lambdas = np.arange(5, 30), np.arange(1, 5), np.geomspace(2, 0.02, 30)
    cv = jpr.cross_validate(X, y, folds=[(train, test)], lambdas=lambdas, tol=0)
    alone = jpr.fit_path(X[train], y[train], lambdas=lambdas, tol=0)
    assert_allclose(cv.mean, ((alone.predict(X[test]).T - y[test]) ** 2).mean(axis=1), rtol=1e-8)


def test_one_fit_outgrows_its_few_columns():
    X, y = regression(300, 520)
    fit = jpr.fit(X, y, 0.02, tol=0)
    assert np.count_nonzero(fit.coef) > 128
    assert reference.kkt_violation(X, y, fit.coef, 0.02) < 1e-10


def test_very_sparse_tall_data_forms_no_dense_gram():
    X, y = sparse_problem(4000, 2000, 0.002)
    exact = jpr.fit_path(X, y, n_lambdas=15, tol=0)
    tracemalloc.start()
    path = jpr.fit_path(X, y, n_lambdas=15)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000**2 / 4
    problem = Glm(X.toarray(), y)
    assert worst_step(problem, list(exact)[::7]) < 1e-8
    assert excess(problem, path, exact).max() < 1e-7
