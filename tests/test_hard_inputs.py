"""Valid inputs of the kinds that have broken other lasso tools."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from benchmarks.workloads import data_file
from jaxpenreg import reference
from tests.problems import least_squares, regression, seeds

IDS = np.arange(60) % 5


def assert_same_model(found, expected, columns=slice(None)):
    assert_allclose(found.lambdas, expected.lambdas, rtol=1e-10)
    assert_allclose(found.mean, expected.mean, rtol=1e-9)
    assert_allclose(found.se, expected.se, rtol=1e-8)
    assert_allclose(found.path.coef[:, columns], expected.path.coef, atol=1e-10)


@pytest.mark.parametrize("value", [0.1, 0, -1e9 / 3])
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"l1_ratio": 0}])
def test_constant_column(value, options):
    X, y = regression()
    options = {**options, "weights": np.random.default_rng(0).random(60), "tol": 0}
    padded = np.column_stack([X, np.full(60, value)])
    cv = jpr.cross_validate(padded, y, **options)
    assert not cv.path.coef[:, -1].any()
    assert_same_model(cv, jpr.cross_validate(X, y, **options), slice(-1))
    options.pop("l1_ratio", None)
    assert jpr.fit(padded, y, 0, **options).coef[-1] == 0


def test_column_constant_within_a_fold():
    X, y = regression()
    X[:, 4] = np.arange(60) == 7
    cv = jpr.cross_validate(X, y, folds=IDS, lambdas=[0.5, 0.01, 0], tol=0)
    assert_allclose(cv.fold_scores, reference.cross_validate(X, y, folds=IDS, lambdas=cv.lambdas).fold_scores)


@given(seeds)
def test_duplicate_columns_leave_no_dust(seed):
    X, y = regression(seed=seed)
    doubled = np.column_stack([X, 2 * X[:, 0], -X[:, 1] / 3 + 1])
    for tol in (None, 0):
        path = jpr.fit_path(doubled, y, tol=tol)
        assert_allclose(path.predict(doubled), jpr.fit_path(X, y, tol=0).predict(X), atol=1e-9 if tol == 0 else 2e-3)
        assert abs(path.coef[path.coef != 0]).min() > 1e-9


@pytest.mark.parametrize("value", [1, 0.1, 0])
def test_constant_response(value):
    cv = jpr.cross_validate(regression()[0], np.full(60, value))
    assert cv.lambdas[0] == cv.lambda_min == cv.lambda_1se == 1
    assert not cv.path.coef.any()
    assert not cv.path.deviance_ratio.any()
    assert_allclose(cv.path.intercept, value)
    assert_allclose(cv.mean, 0, atol=1e-30)


def test_response_constant_in_one_training_fold():
    X, y = regression()
    y[IDS > 0] = 0.3
    cv = jpr.cross_validate(X, y, folds=IDS, keep_predictions=True)
    assert_allclose(cv.predictions[IDS == 0], 0.3)


def test_integer_weights_equal_repeated_rows():
    X, y = regression()
    weights = np.tile([10, 1], 30)
    rows = np.repeat(np.arange(60), weights)
    cv = jpr.cross_validate(X, y, folds=IDS, weights=weights, tol=0)
    assert cv.path.n_nonzero[0] == 0 < cv.path.n_nonzero[1]
    assert_same_model(cv, jpr.cross_validate(X[rows], y[rows], folds=IDS[rows], tol=0))


@pytest.mark.parametrize("metric", ["mse", "mae"])
def test_zero_weights_equal_deleted_rows_whatever_they_hold(metric):
    X, y = regression()
    kept = (IDS != 2) & (np.arange(60) > 6)
    X[~kept], y[~kept] = 1e200, -1e200
    cv = jpr.cross_validate(X, y, folds=IDS, weights=kept, metric=metric, tol=0)
    assert np.isfinite(cv.fold_scores).all()
    assert_same_model(cv, jpr.cross_validate(X[kept], y[kept], folds=IDS[kept], metric=metric, tol=0))


@pytest.mark.parametrize("factor", [1000, 1e300, 1e-300])
def test_only_the_ratios_of_weights_matter(factor):
    X, y = regression()
    weights = np.linspace(1, 2, 60)
    assert_same_model(*(jpr.cross_validate(X, y, weights=weights * c, tol=0) for c in (factor, 1)))


def test_free_columns_are_fitted_at_every_lambda():
    X, y = regression()
    path = jpr.fit_path(X, y, penalty_factor=0)
    assert path.lambdas[0] == 1
    assert_allclose(path.coef, np.tile(least_squares(X, y)[0], (100, 1)), atol=1e-11)
    path = jpr.fit_path(X, y, penalty_factor=np.arange(8) < 6)
    assert_allclose(path.coef[0, 6:], least_squares(X[:, 6:], y)[0])
    assert path.coef[:, 6:].all()


def test_excluded_columns_equal_dropped_ones():
    X, y = regression()
    factors = np.array([1, np.inf, 2, 1, np.inf, 0, 1, 1])
    kept = np.isfinite(factors)
    cv = jpr.cross_validate(X, y, penalty_factor=factors, tol=0)
    assert_same_model(cv, jpr.cross_validate(X[:, kept], y, penalty_factor=factors[kept], tol=0), kept)
    assert not jpr.fit(X, y, 0, penalty_factor=factors).coef[~kept].any()


@pytest.mark.parametrize("outlier", [1e10, 1e100])
def test_a_held_out_outlier_does_not_reach_its_fold(outlier):
    X, y = regression()
    options = {"folds": IDS, "lambdas": [0.5, 0.05], "keep_predictions": True}
    clean = jpr.cross_validate(X, y, **options).predictions
    X[0, 1] = y[0] = outlier
    assert_array_equal(jpr.cross_validate(X, y, **options).predictions[5::5], clean[5::5])


def test_a_perfect_fit_never_scores_below_zero():
    X, _ = regression(400)
    cv = jpr.cross_validate(X, X @ np.arange(8.0), lambdas=[1e-12, 0], tol=0)
    assert ((cv.fold_scores >= 0) & (cv.fold_scores < 1e-10)).all()


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_large_means_in_float32(transform):
    X, y = regression(500)
    X, y = (X / X.std(axis=0) + 1e4).astype(np.float32), y.astype(np.float32)
    expected = reference.fit_path(X, y, lambdas=[0.5, 0.01])
    path = transform(lambda X, y: jpr.fit_path(X, y, lambdas=[0.5, 0.01], tol=0))(jnp.asarray(X), jnp.asarray(y))
    assert_allclose(path.coef, expected.coef, atol=1e-5)


@pytest.mark.parametrize("c", [1e-100, 1e-3, 1e12])
def test_the_lasso_scales_with_the_response(c):
    X, y = (array / abs(array).max() * 0.06 for array in regression())
    assert_allclose(jpr.fit(X, c * y, c * 1e-4).coef / c, jpr.fit(X, y, 1e-4).coef, rtol=1e-9)


def test_one_fit_at_a_tiny_lambda_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(256, 512))
    y = X[:, :100] @ rng.normal(size=100)
    assert reference.kkt_violation(X, y, jpr.fit(X, y, 4e-5).coef, 4e-5) < 1e-9


def test_no_penalty_is_least_squares():
    X, y = regression(10, 9)
    fit = jpr.fit(X, y, 0)
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[least_squares(X, y)], rtol=1e-9)


@given(seeds)
def test_no_penalty_on_dependent_columns_gives_the_least_squares_fitted_values(seed):
    X, y = regression(8 + seed % 30, 14, seed)
    X[:, 3] = X[:, 0] - X[:, 1]
    coef, intercept = least_squares(X, y)
    assert_allclose(jpr.fit(X, y, 0).predict(X), X @ coef + intercept, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "digits"),
    [
        ("longley", 10),
        ("filip", 6),
        ("wampler1", 8),
        ("wampler2", 11),
        ("wampler3", 8),
        ("wampler4", 7),
        ("wampler5", 5),
    ],
)
def test_no_penalty_gives_the_certified_digits(name, digits):
    table = pd.read_csv(data_file(f"nist/{name}.csv"))
    certified = json.loads(data_file("nist/certified.json").read_text())[name]["beta"]
    X = table.drop(columns="y").to_numpy(float) ** (1 if name == "longley" else np.arange(1, len(certified)))
    fit, with_ones = jpr.fit(X, table["y"], 0), jpr.fit(np.insert(X, 0, 1, axis=1), table["y"], 0, intercept=False)
    assert_allclose([np.r_[fit.intercept, fit.coef], with_ones.coef], [certified] * 2, rtol=10.0**-digits)


def test_no_penalty_finds_a_signal_between_columns_that_a_gram_cannot_tell_apart(monkeypatch):
    monkeypatch.setattr("jaxpenreg._least_squares._NUMBERS_AT_ONCE", 1)
    X, y = regression()
    close = np.column_stack([X[:, 7] + 1e-9 * X[:, 0], X[:, 1:], 2 * X[:, 1], np.ones(60)])
    options = {"weights": np.arange(60) % 4, "offset": X[:, 5] ** 2, "lambdas": [0, 1]}
    path, expected = jpr.fit_path(close, y, **options), jpr.fit_path(X, y, **options)
    assert_allclose(path[0].predict(close, offset=0 * y), expected[0].predict(X, offset=0 * y), atol=1e-4)
    assert_allclose(path.deviance_ratio[0], expected.deviance_ratio[0], rtol=1e-6)
    assert path.n_nonzero[0] == 8
    assert_allclose(jpr.fit_path(close, y, penalty_factor=0, **options).deviance_ratio, path.deviance_ratio[0])


def test_columns_too_collinear_for_a_gram_matrix_are_not_called_converged():
    table = pd.read_csv(data_file("nist/filip.csv"))
    with pytest.warns(jpr.ConvergenceWarning, match="collinear"):
        assert not jpr.summarize([(table[["x"]].to_numpy() ** np.arange(1, 11), table["y"])]).fit(0).converged


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, np.float16, np.float32, object])
@pytest.mark.parametrize("intercept", [True, False])
def test_any_real_dtype_equals_float64(dtype, intercept):
    X, y = regression()
    X, y = (X > 0).astype(dtype), y.round().astype(int)
    assert_same_model(
        *(jpr.cross_validate(*pair, intercept=intercept) for pair in ((X, y), (X.astype(float), 1.0 * y)))
    )


@pytest.mark.parametrize(
    "convert",
    [np.copy, np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[:, ::2], lambda X: X.astype(">f8"), pd.DataFrame],
)
def test_odd_arrays_give_the_same_result_and_are_not_modified(convert):
    X, y = regression()
    odd, column = convert(X), y[:, None].copy()
    column.flags.writeable = False
    assert_same_model(jpr.cross_validate(odd, column, tol=0), jpr.cross_validate(X.tolist(), y.tolist(), tol=0))
    assert_array_equal(odd, X)


def test_one_row():
    fit = jpr.fit([[1.0, 2.0]], [3.0], 0.1)
    assert (fit.coef.tolist(), fit.intercept) == ([0, 0], 3)
