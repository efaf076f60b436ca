"""LARS, stagewise and stepwise against the reference, scikit-learn and their defining conditions."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.model_selection import LeaveOneOut, ShuffleSplit

import jaxpenreg as jpr
from benchmarks.workloads import WORKLOADS, arrays
from jaxpenreg import reference
from jaxpenreg._greedy.lane import Room
from jaxpenreg._steps import StepFitter
from tests.problems import least_squares, random_options, regression, seeds, worst_violation

METHODS = {
    "lars": (jpr.lars_path, reference.lars_path, {}),
    "lasso_lars": (jpr.lars_path, reference.lars_path, {"lasso": True}),
    "stagewise": (jpr.stagewise_path, reference.stagewise_path, {"step": 0.02, "n_steps": 120}),
    "stepwise": (jpr.stepwise_path, reference.stepwise_path, {"max_features": 5}),
}
each_method = pytest.mark.parametrize("method", METHODS)
shapes = st.sampled_from([(50, 9), (15, 28)])
X, Y = regression(correlation=0.8)


def design_options(n, seed):
    options = random_options(n, 1, seed)
    return {name: options[name] for name in ("weights", "standardize", "intercept") if name in options}


def own_options(method):
    return {name: value for name, value in METHODS[method][2].items() if name != "lasso"}


def path_of(method, X, y, **options):
    return METHODS[method][0](X, y, **METHODS[method][2], **options)


@each_method
@given(seeds, shapes)
def test_paths_match_the_reference(method, seed, shape):
    X, y = regression(*shape, seed, correlation=0.7)
    options = design_options(len(X), seed)
    path, expected = path_of(method, X, y, **options), METHODS[method][1](X, y, **METHODS[method][2], **options)
    assert_allclose(path.coef, expected.coef, atol=1e-7)
    assert_allclose(path.intercept, expected.intercept, atol=1e-7)
    assert_array_equal(path.coef != 0, expected.coef != 0)
    if path.lambdas is not None:
        assert_allclose(path.lambdas, expected.lambdas, atol=1e-9)
    errors = options.get("weights", np.ones(len(y))) @ (y[:, None] - path.predict(X)) ** 2
    assert_allclose(path.deviance_ratio, 1 - errors / errors[0], atol=1e-9)


@each_method
@pytest.mark.parametrize("shape", [(50, 9), (15, 28)])
@pytest.mark.parametrize("seed", range(4))
def test_cross_validation_matches_the_reference(method, shape, seed):
    X, y = regression(*shape, seed)
    folds = [np.arange(len(X)) % 3, list(ShuffleSplit(3, train_size=0.7, test_size=0.2, random_state=0).split(X))]
    options = {**design_options(len(X), seed), **own_options(method), "folds": folds[seed % 2]}
    options["metric"] = "mae" if seed == 3 else "mse"
    cv = jpr.cross_validate(X, y, method=method, **options)
    if method == "lasso_lars" and shape[0] < shape[1]:
        # At lambda 0 the lasso has many solutions here, and coordinate descent need not find the end of the path.
        exact = jpr.cross_validate(X, y, lambdas=cv.lambdas[:-1], tol=0, **options)
        assert_allclose(cv.fold_scores[:, :-1], exact.fold_scores, rtol=1e-6)
    else:
        expected = reference.cross_validate(X, y, method=method, **options)
        assert_allclose(cv.fold_scores, expected.fold_scores, rtol=1e-6)
        assert_allclose(cv.se, expected.se, rtol=1e-6)
    assert cv.index_min == cv.mean.argmin()
    assert cv.index_1se == np.argmax(cv.mean <= cv.mean.min() + cv.se[cv.index_min])
    assert (cv.lambdas is None) == (cv.lambda_min is None) == (method != "lasso_lars")
    assert_allclose(
        cv.fit_1se.coef, path_of(method, X, y, **design_options(len(X), seed)).coef[cv.index_1se], atol=1e-9
    )


@pytest.mark.parametrize("shape", [(40, 6), (40, 48)])
def test_leave_one_out_predictions(shape):
    X, y = regression(*shape)
    cv = jpr.cross_validate(X, y, method="stepwise", max_features=3, folds=LeaveOneOut(), keep_predictions=True)
    assert_allclose(cv.predictions[-1], jpr.stepwise_path(X[:-1], y[:-1], max_features=3).predict(X[-1:])[0])
    assert_allclose(cv.fold_scores, (cv.predictions - y[:, None]) ** 2)


@pytest.mark.parametrize("lasso", [False, True])
def test_scikit_learn_lars(lasso):
    X, y = load_diabetes(return_X_y=True)
    lambdas, _, coef = linear_model.lars_path(X, y - y.mean(), method="lasso" if lasso else "lar")
    path = jpr.lars_path(X, y, lasso=lasso, standardize=False)
    assert_allclose(path.coef, coef.T, atol=1e-7)
    assert_allclose(path.lambdas, lambdas, atol=1e-10)


@pytest.mark.parametrize("name", ["tecator", "ames", "gasoline", "colon", "riboflavin"])
def test_the_lasso_form_is_optimal_on_real_data(name):
    X, y = WORKLOADS[name]() if name in WORKLOADS else arrays(name)
    path = jpr.lars_path(X, y, lasso=True)
    assert path.lambdas[-1] == 0
    for row in range(0, len(path), len(path) // 12):
        assert reference.kkt_violation(X, y, path.coef[row], path.lambdas[row]) < 1e-8


@pytest.mark.parametrize("lasso", [False, True])
def test_tied_columns_move_together(lasso):
    X = np.zeros((2, 5))
    X[0, 3] = X[1, 1] = -1
    path = jpr.lars_path(X, [-2.5, -2.5], lasso=lasso, intercept=False, standardize=False)
    assert_allclose(path.coef, [[0, 0, 0, 0, 0], [0, 2.5, 0, 2.5, 0]])


def test_simultaneous_drops():
    X, y = load_diabetes(return_X_y=True)
    options = {"intercept": False, "standardize": False}
    single = jpr.lars_path(X, y - y.mean(), lasso=True, **options)
    X, y = scipy.linalg.block_diag(X, X), np.tile(y - y.mean(), 2)
    double = jpr.lars_path(X, y, lasso=True, **options)
    assert worst_violation(X, y, double, **options) < 1e-11
    assert_allclose(double.coef, np.tile(single.coef, 2), atol=1e-7)


@given(seeds, st.sampled_from([(6, 4), (12, 9), (7, 12), (5, 16)]), st.booleans())
def test_small_integer_problems_full_of_ties(seed, shape, intercept):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-1, 2, shape), rng.integers(-2, 3, shape[0])
    options = {"intercept": intercept, "standardize": seed % 2 == 0}
    path = jpr.lars_path(X, y, lasso=True, **options)
    assert worst_violation(X, y, path, **options) < 1e-10
    assert (np.diff(path.lambdas) < -1e-10).all()
    for end in (path, jpr.lars_path(X, y, **options), jpr.stepwise_path(X, y, **options)):
        assert reference.kkt_violation(X, y, end.coef[-1], 0, **options) < 1e-10


@each_method
@pytest.mark.parametrize("shape", [(50, 9), (15, 28)])
def test_duplicate_and_constant_columns_change_no_fitted_value(method, shape):
    X, y = regression(*shape)
    padded = np.column_stack([X, 2 * X[:, 0], np.full(len(X), 0.1), -X[:, 1]])
    path = path_of(method, padded, y)
    assert_allclose(path.predict(padded), path_of(method, X, y).predict(X), atol=1e-8)
    assert not path.coef[:, -2].any()
    assert abs(path.coef[path.coef != 0]).min() > 1e-9


@pytest.mark.parametrize("function", [jpr.lars_path, jpr.stepwise_path])
def test_paths_end_at_least_squares(function):
    end = function(X, Y)[-1]
    assert_allclose(np.r_[end.coef, end.intercept], np.r_[least_squares(X, Y)], atol=1e-10)
    end = function([[1], [2], [3]], [1, 2, 3])[-1]
    assert_allclose([end.coef[0], end.intercept], [1, 0], atol=1e-14)


@each_method
def test_constant_response(method):
    cv = jpr.cross_validate(X, np.full(60, 0.1), method=method)
    assert len(cv.path) == (351 if method == "stagewise" else 1)
    assert cv.index_min == cv.index_1se == 0
    assert not cv.path.coef.any()
    assert_allclose(cv.predict(X), 0.1)


@each_method
@pytest.mark.parametrize("shape", [(60, 8), (20, 30)])
def test_a_held_out_outlier_does_not_reach_its_fold(method, shape):
    X, y = regression(*shape)
    dirty = X.copy()
    dirty[0, 1] = 1e10
    split = [(np.arange(5, len(X)), np.arange(5))]
    cv = jpr.cross_validate(dirty, y, method=method, folds=split, keep_predictions=True, **own_options(method))
    fold = path_of(method, X[5:], y[5:])
    for row in range(4):
        fit = fold.at(lam=cv.lambdas[row]) if method == "lasso_lars" else fold[row]
        assert_allclose(cv.predictions[1:5, row], fit.predict(X[1:5]))


@pytest.mark.parametrize("shape", [(60, 8), (20, 30)])
def test_max_steps_cuts_the_path_short(shape):
    X, y = regression(*shape, correlation=0.8)
    assert_allclose(jpr.lars_path(X, y, lasso=True, max_steps=3).coef, jpr.lars_path(X, y, lasso=True).coef[:4])
    short, long = (jpr.cross_validate(X, y, method="lasso_lars", max_steps=limit) for limit in (3, None))
    assert_allclose(short.mean, long.mean[:4])


@given(seeds, st.floats(0, 1.2))
def test_exact_models_between_knots(seed, share):
    X, y = regression(30, 12, seed, correlation=0.9)
    path = jpr.lars_path(X, y, lasso=True)
    lam = path.lambdas[0] * share**6
    fit, expected = path.at(lam=lam), jpr.fit(X, y, lam, tol=0)
    assert_allclose(fit.predict(X), expected.predict(X), atol=1e-8)
    assert_allclose(path.at(l1_norm=abs(fit.coef) @ X.std(axis=0)).coef, fit.coef, atol=1e-8)

    # Without drops, a coefficient may cross zero between knots, which bends the norm.
    path = jpr.lars_path(X, y)
    for norm in np.linspace(0, path.l1_norm.max(), 25):
        fit = path.at(l1_norm=norm)
        assert_allclose(abs(fit.coef) @ X.std(axis=0), norm, atol=1e-10)
        assert_allclose(path.at(lam=fit.lam).coef, fit.coef, atol=1e-8)


@pytest.mark.parametrize("lasso", [False, True])
def test_min_lambda_stops_at_the_first_knot_that_reaches_it(lasso):
    whole = jpr.lars_path(X, Y, lasso=lasso)
    for least, length in ((whole.lambdas[3], 4), (whole.lambdas[3] * 0.999, 5), (1e9, 1)):
        path = jpr.lars_path(X, Y, lasso=lasso, min_lambda=least)
        assert path.converged.all()
        assert_allclose(path.coef, whole.coef[:length])
    with pytest.raises(ValueError, match="min_lambda must be finite and at least 0"):
        jpr.lars_path(X, Y, min_lambda=-1)


def test_only_some_folds_may_need_more_room(monkeypatch):
    X, y = regression(15, 130)
    folds = [(np.arange(3), [14]), (np.arange(14), [14])]
    expected = jpr.cross_validate(X, y, method="lasso_lars", folds=folds)
    rooms = StepFitter._rooms
    monkeypatch.setattr(StepFitter, "_rooms", lambda self, limit: [Room(8, 16, 24), *rooms(self, limit)])
    cv = jpr.cross_validate(X, y, method="lasso_lars", folds=folds)
    assert cv.converged
    assert_allclose(cv.fold_scores, expected.fold_scores)


def test_nothing_is_clamped_or_interpolated_silently():
    short = jpr.lars_path(X, Y, max_steps=2)
    with pytest.raises(ValueError, match="at least the path's last"):
        short.at(lam=0)
    with pytest.raises(ValueError, match="the path's largest"):
        short.at(l1_norm=1e6)
    with pytest.raises(ValueError, match="call `fit`"):
        jpr.fit_path(X, Y).at(lam=0.1)
    coef = jax.vmap(lambda lam: short.at(lam=lam).coef)(np.array([0, 1.01 * short.lambdas[-1]]))
    assert np.isnan(coef).all(axis=1).tolist() == [True, False]


@each_method
@pytest.mark.usefixtures("x64")
def test_cross_validation_under_jit_and_vmap(method):
    X, y = regression(*((50, 9) if method in ("lars", "stagewise") else (15, 28)))

    def run(y):
        return jpr.cross_validate(X, y, method=method, folds=3, schedule=2, **own_options(method))

    eager, batch = run(y), jax.jit(jax.vmap(run))(np.array([y, y * np.nan]))
    assert batch.converged.tolist() == [True, False]
    assert np.isnan(batch.path.coef[1]).all()
    rows = np.minimum(np.arange(len(batch.path)), eager.path.n_steps)
    assert (batch.path.n_steps[0], batch.index_min[0]) == (eager.path.n_steps, eager.index_min)
    assert_allclose(batch.path.coef[0], eager.path.coef[rows], atol=1e-8)
    assert_allclose(batch.mean[0], eager.mean[rows], rtol=1e-7)


@each_method
def test_float32_under_jit(method):
    path, eager = jax.jit(lambda X, y: path_of(method, X, y))(X, Y), path_of(method, X, Y)
    assert path.coef.dtype == np.float32
    assert path.converged.all()
    assert_allclose(path.coef[: len(eager)], eager.coef, atol=2e-4)


def test_the_accelerator_route_trims_its_padding(monkeypatch):
    expected = jpr.cross_validate(X, Y, method="lasso_lars", folds=3, keep_predictions=True)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cv = jpr.cross_validate(X, Y, method="lasso_lars", folds=3, keep_predictions=True)
    for found, wanted in zip(jax.tree.leaves(cv), jax.tree.leaves(expected), strict=True):
        assert_allclose(found, wanted, atol=1e-9)


def test_wide_data_need_no_square_matrix():
    X, y = regression(30, 40_000, correlation=0)
    tracemalloc.start()
    path = jpr.lars_path(X, y, lasso=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * X.nbytes
    assert path.n_nonzero[-1] == 29
    assert reference.kkt_violation(X, y, path.coef[20], path.lambdas[20]) < 1e-11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lar"}, "method must be"),
        ({"step": 0.1}, "step does not apply to method='elastic_net'"),
        ({"method": "lars", "n_steps": 5}, "n_steps does not apply"),
        ({"method": "lars", "l1_ratio": 0.5}, "l1_ratio does not apply"),
        ({"method": "stepwise", "offset": Y}, "offset does not apply"),
        ({"method": "lasso_lars", "n_lambdas": 5}, "n_lambdas does not apply"),
        ({"method": "stagewise", "step": 0}, "step must be positive"),
        ({"method": "stagewise", "n_steps": 10**9}, "the limit is 1000000"),
        ({"method": "stepwise", "max_features": -1}, "max_features must be a whole number"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jpr.cross_validate(X, Y, **options)


@each_method
@pytest.mark.parametrize("shape", [(60, 8), (20, 30)])
def test_bad_data(method, shape):
    X, y = regression(*shape)
    with pytest.raises(TypeError, match="no option 'penalty_factor'"):
        path_of(method, X, y, penalty_factor=2)
    X[4, 5] = np.inf
    with pytest.raises(ValueError, match="X must be finite, but is inf at row 4, column 5"):
        jpr.cross_validate(X, y, method=method)


@given(seeds)
def test_the_step_that_fits_every_row_does_not_depend_on_their_order(seed):
    X, y = regression(10, 15, seed)
    assert_array_equal(jpr.stepwise_path(X, y).entry_order, jpr.stepwise_path(X[::-1], y[::-1]).entry_order)


@pytest.mark.parametrize("function", [jpr.lars_path, jpr.stepwise_path])
def test_ending_short_of_least_squares_is_not_converged(function):
    twins = X.copy()
    twins[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    with pytest.warns(jpr.ConvergenceWarning, match="collinear"):
        converged = function(twins, Y).converged
    assert converged[0]
    assert not converged[-1]


def test_a_column_that_later_ones_make_useless_is_exactly_zero():
    X = np.random.default_rng(0).normal(size=(40, 3))
    columns = np.column_stack([X[:, :2], X[:, 0] + X[:, 1] + 0.3 * X[:, 2]])
    path = jpr.stepwise_path(columns, X[:, 0] + X[:, 1])
    assert (path.entry_order[0], path.coef[-1, 2]) == (2, 0)
