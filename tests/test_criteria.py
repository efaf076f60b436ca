"""AIC and BIC, and the Zou-Hastie form."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoLarsIC

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression()


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_scikit_learn_criteria(criterion):
    found = jpr.information_criteria(jpr.lars_path(X, Y, lasso=True, standardize=False), X, Y)
    assert_allclose(getattr(found, criterion), LassoLarsIC(criterion).fit(X, Y).criterion_)


@pytest.mark.parametrize(
    "make_path",
    [
        lambda y: jpr.fit_path(X, y, l1_ratio=0.3, lambdas=[1, 0.1, 0], upper=0.5, penalty_factor=np.arange(8), tol=0),
        lambda y: jpr.fit_path(X, y, l1_ratio=0, lambdas=[3], standardize=False, tol=0),
        lambda y: jpr.zou_hastie_path(X, y, lambda1=[5, 1], lambda2=0.7),
    ],
)
def test_degrees_of_freedom_are_the_divergence_of_the_fitted_values(make_path):
    path = make_path(Y)
    slopes = [(make_path(Y + 1e-6 * bump).predict(X) - path.predict(X))[i] / 1e-6 for i, bump in enumerate(np.eye(60))]
    assert_allclose(jpr.information_criteria(path, X, Y).df + 1, np.sum(slopes, axis=0), atol=1e-4)


def test_zero_weights_equal_deleted_rows():
    kept = np.arange(60) >= 9
    weighted = jpr.information_criteria(jpr.stepwise_path(X, Y, weights=3 * kept), X, Y, weights=kept)
    assert_allclose(weighted.bic, jpr.information_criteria(jpr.stepwise_path(X[9:], Y[9:]), X[9:], Y[9:]).bic)


def test_criteria_refuse_what_they_cannot_know():
    with pytest.raises(ValueError, match="that the path was fitted on"):
        jpr.information_criteria(jpr.fit_path(X, Y, weights=np.arange(60)), X, Y)
    wide, y = regression(10, 14)
    path = jpr.lars_path(wide, y)
    with pytest.raises(ValueError, match="noise_variance"):
        jpr.information_criteria(path, wide, y)
    assert np.isfinite(jpr.information_criteria(path, wide, y, noise_variance=1).aic).all()


def test_zou_hastie_is_a_rescaled_elastic_net():
    padded = np.column_stack([X, np.full(60, 0.1)])
    path = jpr.zou_hastie_path(padded, Y, lambda1=[0.5, 6], lambda2=2)
    for fit in path:
        l1 = fit.lam / np.sqrt(60)
        naive = jpr.fit(padded, Y, l1 + 2, l1_ratio=l1 / (l1 + 2), tol=0)
        assert_allclose(fit.coef, 3 * naive.coef, atol=1e-12)
        assert_allclose(fit.predict(padded).mean(), Y.mean())


@pytest.mark.usefixtures("x64")
def test_both_work_under_jit():
    def run(y, lambda2):
        return jpr.information_criteria(jpr.zou_hastie_path(X, y, lambda1=[5.0, 1.0], lambda2=lambda2), X, y).bic

    assert_allclose(jax.jit(run)(Y, 0.5), run(Y, 0.5))


def test_constant_and_dependent_columns_do_not_count():
    padded = np.column_stack([X, np.full(60, 0.1), X[:, 0] - X[:, 1]]) + 1e4
    found = jpr.information_criteria(jpr.fit_path(padded, Y), padded, Y)
    assert_allclose(found.noise_variance, LassoLarsIC().fit(X, Y).noise_variance_)
    flat = np.full(60, 0.1)
    assert jpr.information_criteria(jpr.lars_path(X, flat), X, flat, noise_variance=1).df.tolist() == [0]
    with pytest.raises(ValueError, match="With no noise_variance given"):
        jpr.information_criteria(jpr.lars_path(X, flat), X, flat)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
@pytest.mark.usefixtures("x64")
def test_traced_integers_equal_floats(dtype):
    def run(X, y):
        return jpr.information_criteria(jpr.zou_hastie_path(X, y, lambda1=[0.1], lambda2=1), X, y).aic

    integers = (X > 0).astype(dtype), (Y > 3).astype(dtype)
    assert_allclose(jax.jit(run)(*integers), run(*integers))


def test_only_the_noise_variance_traced():
    path = jpr.fit_path(X, Y, l1_ratio=0.5, n_lambdas=3)
    batch = jax.vmap(lambda variance: jpr.information_criteria(path, X, Y, noise_variance=variance).aic)(
        np.array([1.0, 2])
    )
    assert_allclose(batch[1], jpr.information_criteria(path, X, Y, noise_variance=2).aic, rtol=1e-4)


def test_jax_input_keeps_its_dtype():
    device_X = jax.numpy.asarray(X)
    path = jpr.zou_hastie_path(device_X, Y, lambda1=[1], lambda2=1)
    for array in (path.coef, jpr.information_criteria(path, device_X, Y).aic):
        assert isinstance(array, jax.Array)
        assert array.dtype == np.float32
