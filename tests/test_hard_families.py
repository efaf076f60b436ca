"""Data on which Newton's method is known to fail, and input that the families refuse."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

import jaxpenreg as jpr
from jaxpenreg.reference import Glm
from tests.problems import excess, family_problem, regression, worst_step

X, Y = regression()
RNG = np.random.default_rng(0)
HEAVY = RNG.standard_cauchy(X.shape)
OFFSET = 200 + 5 * RNG.normal(size=60)
HARD = {
    "separable": (X, X[:, 0] > 0, {"family": "binomial", "lambda_min_ratio": 1e-8}),
    "separable classes": (X, np.eye(3)[X[:, :3].argmax(axis=1)], {"family": "multinomial", "lambda_min_ratio": 1e-8}),
    "collinear groups": (
        X[:, :1] + 1e-3 * X,
        np.column_stack([Y, X[:, 5]]),
        {"grouped": True, "lambda_min_ratio": 1e-7},
    ),
    "collinear groups within bounds": (
        X[:, :1] + 1e-3 * X,
        np.column_stack([Y, X[:, 5]]),
        {"grouped": True, "lower": -1e-9, "upper": 0.3, "lambda_min_ratio": 1e-7},
    ),
    "heavy tails": (HEAVY, HEAVY[:, 0] + RNG.normal(size=60) > 0, {"family": "binomial", "lambda_min_ratio": 1e-5}),
    "large counts": (X, RNG.poisson(1e7 * np.exp(X[:, 0] / X[:, 0].std())), {"family": "poisson"}),
    "large offsets": (X, RNG.poisson(np.exp(OFFSET - 200)), {"family": "poisson", "offset": OFFSET}),
    "large logistic offsets": (X, family_problem("binomial")[1], {"family": "binomial", "offset": OFFSET}),
    "skewed": (HEAVY, RNG.lognormal(sigma=4, size=60), {"family": "gamma"}),
    "perfect ranks": (X, np.column_stack([X[:, 0].argsort().argsort(), np.ones(60)]), {"family": "cox"}),
    "large means": (X + 1e6, family_problem("binomial")[1], {"family": "binomial"}),
    "duplicates": (np.column_stack([X, 2 * X[:, :3]]), family_problem("poisson")[1], {"family": "poisson"}),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_data_converges_at_every_lambda(name):
    X, y, options = HARD[name]
    path, exact = jpr.fit_path(X, y, **options), jpr.fit_path(X, y, tol=0, **options)
    model = {name: value for name, value in options.items() if name != "lambda_min_ratio"}
    problem = Glm(X, y, **model)
    assert np.isfinite(path.coef).all()
    assert worst_step(problem, list(exact)[::11]) < 1e-4 * exact.lambdas[0]
    assert excess(problem, path, exact).max() < 1e-7
    alone = jpr.fit(X, y, path.lambdas[-1], **model)
    assert excess(problem, [path[0], alone], [exact[0], exact[-1]]).max() < 1e-7


@pytest.mark.parametrize(("family", "unit"), [("poisson", 1e6), ("gamma", 3), ("binomial", 1)])
def test_a_constant_response_gives_an_intercept_alone(family, unit):
    for value in unit * np.linspace(0.03, 0.9, 30):
        cv = jpr.cross_validate(X, np.full(60, value), family=family, folds=3, n_lambdas=2)
        assert cv.lambdas[0] == 1
        assert not cv.path.coef.any()
        assert not cv.path.deviance_ratio.any()
        assert (cv.mean >= 0).all()
        assert_allclose(cv.predict(X), value)


def test_a_constant_response_explains_nothing_in_float32():
    fit_path = jax.jit(lambda y: jpr.fit_path(X, y, family="gamma", n_lambdas=2))
    for value in np.logspace(-5, 5, 50):
        path = fit_path(np.full(60, value))
        assert (path.lambdas[0], path.converged.all(), path.deviance_ratio.any()) == (1, True, False)


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_a_held_out_outlier_and_rows_of_no_weight_change_nothing(family):
    _, y = family_problem(family)
    wild = np.column_stack([X, np.full(60, 0.1)])
    wild[0] = 1e100
    weights = RNG.uniform(1, 2, 60) * (np.arange(60) > 0)
    path = jpr.fit_path(wild, y, family=family, weights=weights, tol=0)
    without = jpr.fit_path(X[1:], y[1:], family=family, weights=weights[1:], tol=0)
    assert_allclose(path.coef, np.column_stack([without.coef, np.zeros(100)]), atol=1e-9)
    assert_allclose(path.deviance_ratio, without.deviance_ratio, atol=1e-9)


def test_folds_are_stratified_and_a_lost_class_is_named():
    X, _ = regression(66)
    y = np.where(np.arange(66) < 2, "rare", "common")
    for seed in range(20):
        assert np.isfinite(jpr.cross_validate(X, y, family="binomial", seed=seed, n_lambdas=3).mean).all()
    with pytest.raises(ValueError, match="fold 0 no training row of class 'rare'"):
        jpr.cross_validate(X, y, family="binomial", folds=np.arange(66) // 11)


def test_folds_of_groups_are_stratified_too():
    y, groups, seen = np.arange(60) < 6, np.arange(60) // 2, []

    def record(y, prediction, weights):
        seen.append((y.sum(), len(y)))
        return 0.0

    for seed in range(10):
        jpr.cross_validate(X, y, family="binomial", groups=groups, folds=3, seed=seed, n_lambdas=1, metric=record)
    assert seen == [(2, 20)] * 30


def test_scores_match_scikit_learn_and_the_best_auc_is_the_highest():
    _, y = family_problem("binomial")
    options = {"family": "binomial", "folds": np.arange(60) % 3, "weights": RNG.uniform(1, 2, 60), "n_lambdas": 6}
    auc, deviance = (jpr.cross_validate(X, y, metric=metric, **options) for metric in ("auc", "deviance"))
    assert auc.mean[auc.index_min] == auc.mean.max()
    assert auc.lambda_1se >= auc.lambda_min
    by_call = jpr.cross_validate(X, y, metric=lambda y, p, w: -roc_auc_score(y, p, sample_weight=w), **options)
    assert_allclose((by_call.mean, by_call.se), (-auc.mean, auc.se))
    by_call = jpr.cross_validate(X, y, metric=lambda y, p, w: 2 * log_loss(y, p, sample_weight=w), **options)
    assert_allclose(by_call.fold_scores, deviance.fold_scores)


@pytest.mark.parametrize("method", ["elastic_net", "lars"])
def test_a_callable_scores_gaussian_fits(method):
    options = {"method": method, "weights": RNG.uniform(1, 2, 60)}
    by_call = jpr.cross_validate(*regression(), metric=lambda y, p, w: w @ abs(y - p) / w.sum(), **options)
    assert_allclose(by_call.fold_scores, jpr.cross_validate(*regression(), metric="mae", **options).fold_scores)


def test_the_c_index_counts_pairs_within_strata():
    _, y = family_problem("cox")
    strata, test = np.arange(60) % 2, np.arange(60) < 40
    options = {"strata": strata, "folds": [(~test, test)], "n_lambdas": 4, "keep_predictions": True, "ties": "efron"}
    cv = jpr.cross_validate(X, y, family="cox", metric="c_index", **options)
    (time, event), risk = y[test].T, cv.predictions[test]
    later = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = later & (event[:, None] == 1) & (strata[test] == strata[test, None])
    assert_allclose(cv.mean, (np.sign(risk[:, None] - risk)[pairs].mean(axis=0) + 1) / 2)
    assert_array_equal(cv.path.intercept, 0)


def test_times_too_close_for_float32_stay_distinct():
    y = family_problem("cox")[1] + [1.7e9, 0]
    traced = jax.jit(lambda lam: jpr.fit(X, y, lam, family="cox").coef)(0.01)
    assert_allclose(traced, jpr.fit(X, y, 0.01, family="cox").coef, atol=5e-3)


def test_a_held_out_score_that_overflows_rules_out_its_model_or_is_named():
    wild, options = X.copy(), {"family": "poisson", "folds": np.arange(60) % 3}
    wild[1, 0] = 1e9
    cv = jpr.cross_validate(wild, family_problem("poisson")[1], lambdas=[100, 0.01], **options)
    assert (cv.converged, cv.index_min, cv.mean[1]) == (True, 0, np.inf)
    with pytest.raises(ValueError, match="deviance of fold 1 overflows"):
        jpr.cross_validate(wild, family_problem("poisson")[1], lambdas=[0.01], **options)


ONES, CYCLE = np.ones(60), np.arange(60) % 3


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (CYCLE, {"family": "binomial"}, "two labels.*0, 1, 2.*multinomial"),
        (np.r_[CYCLE[1:] % 2, -1], {"family": "binomial"}, "two labels.*-1 at row 59"),
        (["no", "yes"] * 29 + ["Yes", "no"], {"family": "binomial"}, "two labels.*Yes at row 58"),
        (np.where(CYCLE, 1, np.inf), {"family": "binomial"}, "y must be finite, but is inf at row 0"),
        ([1, 2, np.inf] * 20, {"family": "multinomial"}, "y must be finite, but is inf at row 2"),
        (np.column_stack([CYCLE, ONES]), {"family": "binomial"}, "successes / trials with weights=trials"),
        (np.eye(3)[CYCLE] * 4, {"family": "multinomial"}, "divide counts by their row's total"),
        (pd.Series(CYCLE, dtype="string").mask(CYCLE == 2), {"family": "binomial"}, "is <NA> at row 2"),
        (ONES, {"family": "binomial"}, "class 0 has no row"),
        (["a"] * 59 + [None], {"family": "binomial"}, "y must have a label for every row.*row 59"),
        (["a", "b", np.nan] * 20, {"family": "multinomial"}, "y must have a label for every row.*row 2"),
        (np.ma.masked_equal(CYCLE, 2), {"family": "binomial"}, "masked at row 2"),
        (np.where(CYCLE, 1, np.nan), {"family": "binomial"}, "y must have a label for every row.*row 0"),
        (CYCLE - 1, {"family": "poisson"}, "y must be at least 0.*-1.0 at row 0"),
        (CYCLE, {"family": "gamma"}, "y must be positive.*row 0"),
        (X[:, 0], {"family": "multinomial"}, "class labels"),
        (np.ones((60, 3)), {"family": "multinomial"}, "sum of each row"),
        (CYCLE, {"family": "multinomial", "weights": CYCLE}, "class 0 has no row of positive weight"),
        (ONES, {"family": "cox"}, "time and event"),
        (np.column_stack([ONES, CYCLE]), {"family": "cox"}, "event in y must be 1, or 0.*2.0 at row 2"),
        (np.column_stack([ONES, 0 * ONES]), {"family": "cox"}, "number of events"),
        (ONES, {"strata": CYCLE}, "strata applies only"),
        (ONES, {"grouped": True}, "grouped applies only"),
        (CYCLE, {"family": "poisson", "metric": "auc"}, "metric must be one of.*poisson"),
        (CYCLE > 0, {"family": "binomial", "metric": "auc", "folds": 60}, "No fold holds out a pair"),
        (CYCLE > 0, {"family": "binomial", "metric": lambda *_: np.nan}, "metric must return one finite number"),
        (CYCLE > 0, {"family": "binomial", "method": "lars"}, "family does not apply"),
    ],
)
def test_bad_responses_and_options_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        jpr.cross_validate(X, y, **options)


def test_a_sparse_column_with_a_large_mean_in_float32():
    dense = np.column_stack([X[:, 0] + 1e4, X[:, 1:] * (X[:, 1:] > 0)]).astype(np.float32)
    traced = jax.jit(lambda y: jpr.fit_path(scipy.sparse.csr_array(dense), y, n_lambdas=4).coef)
    for unit in (1e-6, 1e6):
        assert_allclose(traced(unit * Y) / unit, jpr.fit_path(dense, Y, n_lambdas=4).coef, atol=5e-3)
