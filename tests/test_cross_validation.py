"""Cross-validation against a reference that really drops rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection

import jaxpenreg as jpr
from jaxpenreg import reference
from tests.problems import random_options, ratios, regression, seeds

IDS = np.arange(60) % 5
LAMBDAS = [1, 0.3, 0.05]


def assert_same_scores(found, expected):
    for name in ("fold_scores", "mean", "se"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-10)


@given(seeds, st.integers(2, 7), st.sampled_from(["deviance", "mse", "mae"]), ratios)
def test_scores_match_the_reference(seed, n_folds, metric, l1_ratio):
    X, y = regression(50, 8, seed)
    options = {**random_options(50, 8, seed), "metric": metric, "l1_ratio": l1_ratio, "folds": np.arange(50) % n_folds}
    cv = jpr.cross_validate(X, y, n_lambdas=5, tol=0, **options)
    assert_same_scores(cv, reference.cross_validate(X, y, lambdas=cv.lambdas, **options))


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.ShuffleSplit(40, train_size=0.5, test_size=0.2, random_state=0),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.LeaveOneOut(),
        model_selection.PredefinedSplit(IDS - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splitters_and_their_pairs(splitter):
    X, y = regression()
    expected = reference.cross_validate(X, y, folds=list(splitter.split(X)), lambdas=LAMBDAS)
    for folds in (splitter, splitter.split(X)):
        assert_same_scores(jpr.cross_validate(X, y, folds=folds, lambdas=LAMBDAS, tol=0), expected)


def test_pairs_may_repeat_rows_or_be_masks():
    X, y = regression()
    draws = np.random.default_rng(0).integers(60, size=(3, 60))
    folds = [(draw, np.setdiff1d(np.arange(60), draw)) for draw in draws] + [(IDS > 0, IDS == 0), (IDS > 0, [0, 0, 5])]
    cv = jpr.cross_validate(X, y, folds=folds, lambdas=LAMBDAS, tol=0)
    assert_same_scores(cv, reference.cross_validate(X, y, folds=folds, lambdas=LAMBDAS))


@pytest.mark.parametrize("ids", [list(IDS + 1), IDS * 0.5 - 3, np.array(list("abcde"))[IDS], IDS[:, None]])
def test_fold_ids_may_be_any_labels(ids):
    X, y = regression()
    assert_same_scores(jpr.cross_validate(X, y, folds=ids), jpr.cross_validate(X, y, folds=IDS))


def test_a_count_shuffles_by_seed():
    X, y = regression()
    first, again, other = (jpr.cross_validate(X, y, folds=7, seed=seed).fold_scores for seed in (3, 3, 4))
    assert first.shape == (7, 100)
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("folds", [4, model_selection.GroupKFold(4)])
def test_groups_stay_together(folds):
    # Each group has its own indicator and level, which a model can learn only if the group is split.
    groups = np.arange(60) // 5
    cv = jpr.cross_validate(np.eye(12)[groups], groups, folds=folds, groups=groups, keep_predictions=True)
    predictions = cv.predictions[:, -1].reshape(12, 5)
    assert (predictions == predictions[:, :1]).all()
    assert cv.mean.min() > 5


def test_several_mixes_equal_one_call_each():
    X, y = regression()
    mixes = [0, 0.5, 1]
    cv = jpr.cross_validate(X, y, folds=IDS, l1_ratio=mixes, n_lambdas=20, tol=0)
    singles = [jpr.cross_validate(X, y, folds=IDS, l1_ratio=mix, n_lambdas=20, tol=0) for mix in mixes]
    assert cv.fold_scores.shape == (5, 3, 20)
    assert_allclose(cv.lambdas, [single.lambdas for single in singles])
    assert_allclose(cv.mean, [single.mean for single in singles])
    best = min(singles, key=lambda single: single.mean.min())
    assert cv.l1_ratio_min == best.l1_ratio_min == mixes[cv.index_ratio]
    assert (cv.index_min, cv.index_1se) == (best.index_min, best.index_1se)
    assert_allclose(cv.path.coef, best.path.coef, atol=1e-12)
    assert_allclose(jpr.cross_validate(X, y, folds=IDS, l1_ratio=mixes, lambdas=cv.lambdas, tol=0).mean, cv.mean)


@given(seeds)
def test_the_two_choices_follow_their_rules_on_a_grid_in_any_order(seed):
    X, y = regression(seed=seed)
    lambdas = np.random.default_rng(seed).permutation(np.geomspace(3, 1e-3, 30))
    cv = jpr.cross_validate(X, y, lambdas=lambdas, tol=0)
    assert cv.mean[cv.index_min] == cv.mean.min()
    assert cv.lambda_min == lambdas[cv.index_min]
    assert cv.lambda_1se == lambdas[cv.index_1se] == lambdas[cv.mean <= cv.mean.min() + cv.se[cv.index_min]].max()
    assert_allclose(cv.fit_min.coef, reference.fit(X, y, cv.lambda_min).coef, atol=1e-9)
    assert_allclose(cv.fit_1se.coef, reference.fit(X, y, cv.lambda_1se).coef, atol=1e-9)
    assert_array_equal(cv.predict(X), cv.fit_min.predict(X))


def test_ties_go_to_the_simpler_model():
    cv = jpr.cross_validate(*regression(), lambdas=[100, 300, 200], l1_ratio=[0.5, 1, 0.9])
    assert (cv.lambda_min, cv.lambda_1se, cv.l1_ratio_min) == (300, 300, 1)


def test_one_fold_has_no_standard_error():
    cv = jpr.cross_validate(*regression(), folds=[(np.arange(40), np.arange(40, 60))])
    assert np.isnan(cv.se).all()
    assert cv.index_min == cv.index_1se == cv.mean.argmin()


def test_out_of_fold_predictions():
    X, y = regression()
    offset = np.linspace(0, 1, 60)
    folds = [(np.arange(20), np.arange(20, 45)), (np.arange(30), np.arange(40, 60))]
    cv = jpr.cross_validate(X, y, folds=folds, offset=offset, lambdas=LAMBDAS, keep_predictions=True, tol=0)
    first, second = (
        X @ coef.T + intercept + offset[:, None]
        for coef, intercept in (reference.fit_path(X[t], y[t], offset=offset[t], lambdas=LAMBDAS) for t, _ in folds)
    )
    assert np.isnan(cv.predictions[:20]).all()
    assert_allclose(cv.predictions[20:], np.r_[first[20:40], (first + second)[40:45] / 2, second[45:]])
    assert jpr.cross_validate(X, y).predictions is None


@pytest.mark.parametrize("schedule", [1, 2, 7, 100])
def test_the_schedule_does_not_change_the_answer(schedule):
    X, y = regression(correlation=0.99)
    options = {"folds": IDS, "l1_ratio": [0.2, 0.9, 1], "n_lambdas": 15, "tol": 0, "upper": 0.5}
    assert_same_scores(jpr.cross_validate(X, y, schedule=schedule, **options), jpr.cross_validate(X, y, **options))


@pytest.mark.parametrize("metric", ["mse", "mae"])
def test_a_problem_large_enough_for_threads(metric):
    X, y = regression(4001, 140)
    ids = np.arange(4001) % 3
    cv = jpr.cross_validate(X, y, folds=ids, lambdas=LAMBDAS, metric=metric, tol=0)
    assert_same_scores(cv, reference.cross_validate(X, y, folds=ids, lambdas=LAMBDAS, metric=metric))
