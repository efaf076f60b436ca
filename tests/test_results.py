import dataclasses
import inspect
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression()


def test_a_path_is_a_sequence_of_fits():
    path = jpr.fit_path(X, Y, n_lambdas=7)
    assert len(path) == len(list(path)) == 7
    assert path[-1].lam == path.lambdas[6]
    assert_allclose(path[3].predict(X), path.predict(X)[:, 3])
    assert_allclose(path[3].predict(X, kind="link"), X @ path.coef[3] + path.intercept[3])
    with pytest.raises(IndexError, match="outside a path of 7"):
        path[7]


def test_a_model_with_an_offset_needs_one_to_predict():
    offset = np.linspace(0, 1, 60)
    cv = jpr.cross_validate(X, Y, offset=offset, n_lambdas=60)
    for model in (cv, cv.path, cv.fit_1se):
        with pytest.raises(ValueError, match="needs `offset`"):
            model.predict(X)
    assert_allclose(cv.path.predict(X, offset=offset), X @ cv.path.coef.T + cv.path.intercept + offset[:, None])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, :3]}, "X has 3 columns, but the model was fitted on 8"),
        ({"X": np.where(X[2, 7] == X, np.nan, X)}, "X must be finite.*row 2, column 7"),
        ({"X": X, "offset": np.full(60, np.inf)}, "offset must be finite"),
        ({"X": X, "kind": "class"}, "kind must be"),
    ],
)
def test_predict_checks_its_input(arguments, message):
    for model in (jpr.fit(X, Y, 1.0), jpr.fit_path(X, Y, lambdas=[0.01, 100])):
        with pytest.raises(ValueError, match=message):
            model.predict(**arguments)


@pytest.mark.parametrize("lam", [0, 0.3])
def test_a_fit_is_the_path_at_its_lambda(lam):
    collinear = np.column_stack([X, X[:, 0] + 1e-6 * X[:, 1] ** 2])
    options = {"l1_ratio": 0.7, "offset": X[:, 0], "weights": np.arange(60)}
    fit, path = jpr.fit(collinear, Y, lam, **options), jpr.fit_path(collinear, Y, lambdas=[lam], **options)
    jax.tree.map(lambda *pair: assert_array_equal(*pair, strict=True), fit, path[0])


def test_numpy_input_gives_writable_arrays_and_numpy_scalars():
    results = [jpr.fit(X, Y, 1), jpr.fit_path(X, Y), jpr.lars_path(X, Y), jpr.fit(*regression(20, 300), 1.0)]
    results += [jpr.cross_validate(X, Y, keep_predictions=True), jpr.cross_validate(X, Y, method="lars")]
    for path, leaf in jax.tree.leaves_with_path(results):
        assert isinstance(leaf, np.generic) or (type(leaf) is np.ndarray and leaf.ndim and leaf.flags.writeable), path


def test_results_are_frozen_pytrees_that_pickle():
    cv = jpr.cross_validate(X, Y)
    with pytest.raises(dataclasses.FrozenInstanceError):
        cv.mean = None
    assert_array_equal(pickle.loads(pickle.dumps(cv)).predict(X), cv.predict(X))
    assert_allclose(jax.jit(lambda cv: cv.path[cv.index_min].predict(X))(cv), cv.predict(X), atol=1e-5)


def test_results_share_no_memory_with_the_input():
    lambdas = np.array([1.0, 0.1])
    cv = jpr.cross_validate(X, Y, lambdas=lambdas)
    lambdas[:] = 7
    assert cv.lambdas.tolist() == cv.path.lambdas.tolist() == [1, 0.1]


def test_reprs_are_short_summaries():
    cv = jpr.cross_validate(X, Y)
    assert f"lambda_1se={cv.lambda_1se:.4g}: deviance {cv.mean[cv.index_1se]:.6g}" in repr(cv)
    assert repr(cv.path).startswith("Path(100 lambdas from")
    assert "0 of 8 coefficients nonzero" in repr(cv.path[0])


def test_shared_keywords_show_in_signatures_and_help():
    assert inspect.signature(jpr.cross_validate).parameters["n_lambdas"].default == 100
    assert "lambdas" not in inspect.signature(jpr.fit).parameters
    assert "penalty_factor: Scalar or (p,)" in jpr.fit.__doc__
