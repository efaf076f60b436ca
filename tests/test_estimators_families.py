"""The classifier and the GLM against scikit-learn's solvers and metrics, and against the functions."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, StratifiedGroupKFold, StratifiedKFold

import jaxpenreg as jpr
from jaxpenreg.estimators import (
    ElasticNet,
    ElasticNetClassifier,
    ElasticNetClassifierCV,
    ElasticNetGLM,
    ElasticNetGLMCV,
    GreedyRegressorCV,
    LassoLars,
)
from tests.problems import regression

X, y = regression(63, 8)
X = X / X.std(axis=0)
RNG = np.random.default_rng(0)
WEIGHTS, OFFSET, GROUPS = RNG.uniform(0.5, 2, 63), RNG.normal(size=63) / 3, np.arange(63) % 7
COUNTS = RNG.poisson(np.exp(y / 4)) + 1
LABELS = {2: np.where(y > 4, "ill", "well"), 3: np.array(["low", "mid", "high"])[np.digitize(y, [2, 4.5])]}
SURVIVAL = np.column_stack([np.ceil(np.exp(3 - y / 3)), RNG.random(63) < 0.8, np.arange(63) % 2])
PLAIN = {"standardize": False, "tol": 1e-7}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_classifier_is_logistic_regression(n_classes, class_weight):
    labels = LABELS[n_classes]
    ours = ElasticNetClassifier(1 / WEIGHTS.sum(), l1_ratio=0, class_weight=class_weight, **PLAIN)
    ours.fit(X, labels, WEIGHTS)
    options = {"solver": "newton-cholesky", "tol": 1e-12, "class_weight": class_weight}
    theirs = linear_model.LogisticRegression(**options).fit(X, labels, WEIGHTS)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-6, strict=True)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, labels, WEIGHTS) == theirs.score(X, labels, WEIGHTS)
    assert np.isfinite(ours.predict_log_proba(1e4 * X)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_selects_columns(n_classes):
    selector = SelectFromModel(ElasticNetClassifier(0.1, l1_ratio=1, grouped=True)).fit(X, LABELS[n_classes])
    used = selector.estimator_.coef_ != 0
    assert 0 < used[0].sum() < 8
    assert (used == selector.get_support()).all()


@pytest.mark.parametrize(("groups", "splitter"), [(None, StratifiedKFold(5)), (GROUPS, StratifiedGroupKFold(5))])
def test_the_classifier_keeps_the_choice_of_cross_validate(groups, splitter):
    options = {"l1_ratio": [0.5, 1], "metric": "auc"}
    grid = {"n_lambdas": 20, "tol": 1e-8, "folds": splitter, "groups": groups}
    expected = jpr.cross_validate(X, LABELS[2], family="binomial", offset=OFFSET, **options, **grid)
    for rule, fit in (("min", expected.fit_min), ("1se", expected.fit_1se)):
        model = ElasticNetClassifierCV(alphas=20, rule=rule, **options).fit(X, LABELS[2], offset=OFFSET, groups=groups)
        assert (model.alpha_, model.l1_ratio_) == (fit.lam, fit.l1_ratio)
        assert_allclose(model.cross_validation_.fold_scores, expected.fold_scores)
        assert_allclose(model.predict_proba(X, OFFSET)[:, 1], fit.predict(X, offset=OFFSET))
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)


@pytest.mark.parametrize(("family", "peer"), [("poisson", "PoissonRegressor"), ("gamma", "GammaRegressor")])
def test_the_glm_is_scikit_learns_with_a_ridge_penalty(family, peer):
    ours = ElasticNetGLM(0.1, family=family, l1_ratio=0, **PLAIN).fit(X, COUNTS, WEIGHTS)
    theirs = getattr(linear_model, peer)(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, COUNTS, WEIGHTS)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-6)
    assert_allclose(ours.score(X[::-1], COUNTS, WEIGHTS), theirs.score(X[::-1], COUNTS, WEIGHTS), rtol=1e-6)


def test_the_null_model_of_the_score_keeps_the_offset():
    model = ElasticNetGLMCV(family="poisson", alphas=20).fit(X, COUNTS, offset=OFFSET)
    null = np.exp(OFFSET) * COUNTS.sum() / np.exp(OFFSET).sum()
    expected = 1 - mean_poisson_deviance(COUNTS, model.predict(X, OFFSET)) / mean_poisson_deviance(COUNTS, null)
    assert_allclose(model.score(X, COUNTS, offset=OFFSET), expected)


def test_grouped_responses_are_the_multi_task_elastic_net():
    responses = np.column_stack([y, COUNTS, OFFSET])
    ours = ElasticNetGLM(0.3, grouped=True, **PLAIN).fit(X, responses)
    theirs = linear_model.MultiTaskElasticNet(0.3, tol=1e-13).fit(X, responses)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6, strict=True)
    assert_allclose(ours.score(X, responses), theirs.score(X, responses), rtol=1e-6)


@pytest.mark.parametrize("stratified", [False, True])
def test_cox_models_are_searched_by_concordance(stratified):
    target, (time, event, strata) = SURVIVAL[:, : 2 + stratified], SURVIVAL.T
    search = GridSearchCV(ElasticNetGLM(family="cox", ties="efron"), {"alpha": [10, 0.05]}, cv=KFold(3)).fit(X, target)
    assert search.cv_results_["mean_test_score"][0] == 0.5
    model = pickle.loads(pickle.dumps(search.best_estimator_))
    options = {"family": "cox", "ties": "efron", "l1_ratio": 0.5, "strata": strata if stratified else None}
    assert_allclose(model.coef_, jpr.fit(X, SURVIVAL[:, :2], 0.05, tol=1e-8, **options).coef)

    outlives = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = (event[:, None] == 1) & outlives & ((strata[:, None] == strata) | (not stratified))
    risk = model.predict(X)
    assert_allclose(model.score(X, target), (risk[:, None] > risk)[pairs].mean())


def test_a_loss_of_ones_own():
    class Squared:
        def loss(self, eta, y):
            return (eta - y) ** 2 / 2

    ours, theirs = ElasticNetGLM(0.1, family=Squared(), **PLAIN).fit(X, y), linear_model.ElasticNet(0.1, tol=1e-13)
    assert_allclose(ours.score(X, y), theirs.fit(X, y).score(X, y))


def test_column_names_reach_the_results():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = ElasticNetGLM(0.5, l1_ratio=1).fit(frame, y)
    assert model.model_.table() == {name: coef for name, coef in zip(frame, model.coef_, strict=True) if coef}
    stepwise = GreedyRegressorCV().fit(frame, y)
    assert stepwise.path_.feature_names == stepwise.cross_validation_.fit_1se.feature_names == tuple(frame)


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (ElasticNetGLM(family="multinomial"), COUNTS, "ElasticNetClassifier"),
        (ElasticNetGLM(family="poison"), COUNTS, "family must be"),
        (ElasticNetGLM(family="poisson"), -COUNTS, "at least 0"),
        (ElasticNetGLM(family="cox"), COUNTS, "time and event"),
        (ElasticNetClassifier(), ["a"] * 63, "only one class, 'a'"),
    ],
)
def test_errors(model, target, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, target)


def test_labelled_options_go_by_the_names_of_the_columns():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    options = {
        "penalty_factor": pd.Series([0.0, *[1] * 7], frame.columns)[::-1],
        "lower": {"b": 0},
        "upper": {"a": 0.1},
    }
    expected = jpr.fit(frame, y, 0.2, l1_ratio=0.5, tol=0, **options)
    for kind in (ElasticNet, ElasticNetGLM):
        assert_allclose(kind(0.2, standardize=True, tol=0, **options).fit(frame, y).coef_, expected.coef, atol=1e-9)


def test_a_binomial_glm_stratifies_its_labels_and_scores_one_class_as_undefined():
    labels = np.arange(63) < 2
    model = ElasticNetGLMCV(family="binomial", cv=10, alphas=3, eps=0.3)
    with pytest.warns(UserWarning, match="least populated class"):
        assert model.fit(X, labels).cross_validation_.converged
    assert np.isnan(model.score(X[2:], labels[2:]))
    assert np.isnan(model.score(X, labels, sample_weight=labels))


def test_an_estimator_at_work_leaves_the_warnings_of_other_threads_on():
    def metric(*_):
        assert warnings.filters == before
        with ThreadPoolExecutor(1) as other, pytest.raises(jpr.ConvergenceWarning, match="did not reach"):
            other.submit(jpr.fit, X, y, 1e-3, max_iter=1).result()
        return 0.0

    before = list(warnings.filters)
    ElasticNetGLMCV(family="poisson", cv=[(np.arange(40), np.arange(40, 63))], alphas=1, metric=metric).fit(X, COUNTS)


def test_lasso_lars_says_when_its_steps_end_above_alpha():
    with pytest.warns(jpr.ConvergenceWarning, match="max_iter=500 steps"):
        LassoLars(1e-6).fit(*regression(700, 510))
