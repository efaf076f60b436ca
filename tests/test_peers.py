"""The same answers as scikit-learn and glmnet, and optimal ones on real data."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LassoCV
from sklearn.model_selection import KFold

import jaxpenreg as jpr
from benchmarks.workloads import WORKLOADS, arrays
from tests.problems import objectives, regression, worst_violation

GLMNET = json.loads((Path(__file__).parent / "fixtures" / "glmnet.json").read_text())
OUR_NAMES = {
    "alpha": "l1_ratio",
    "type.measure": "metric",
    "penalty.factor": "penalty_factor",
    "lower.limits": "lower",
    "upper.limits": "upper",
}


@pytest.mark.parametrize("name", GLMNET["cases"])
def test_glmnet(name):
    case = GLMNET["cases"][name]
    options = {
        OUR_NAMES.get(key, key): np.array(value, float) if isinstance(value, list) else value
        for key, value in dict(case["options"]).items()
    }
    cv = jpr.cross_validate(
        GLMNET["X"], GLMNET["y"], folds=GLMNET["folds"], lambdas=GLMNET["lambdas"], tol=0, **options
    )
    for field in ("coef", "intercept", "deviance_ratio"):
        assert_allclose(getattr(cv.path, field), case[field], atol=1e-6, err_msg=field)
    for field in ("mean", "se", "lambda_min", "lambda_1se"):
        assert_allclose(getattr(cv, field), case[field], rtol=1e-6, err_msg=field)


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_scikit_learn_elastic_net(l1_ratio, positive, intercept):
    X, y = regression()
    weights = np.linspace(0.5, 2, 60)
    peer = ElasticNet(0.1, l1_ratio=l1_ratio, positive=positive, fit_intercept=intercept, tol=1e-14, max_iter=10**5)
    peer.fit(X, y, sample_weight=weights)
    options = {"lower": 0 if positive else None, "intercept": intercept, "standardize": False, "tol": 0}
    fit = jpr.fit(X, y, 0.1, l1_ratio=l1_ratio, weights=weights, **options)
    assert_allclose(fit.coef, peer.coef_, atol=1e-9)
    assert_allclose(fit.predict(X), peer.predict(X), atol=1e-8)


def test_scikit_learn_cross_validation():
    X, y = regression()
    peer = LassoCV(cv=KFold(5), tol=1e-14, max_iter=10**5).fit(X, y)
    cv = jpr.cross_validate(X, y, folds=KFold(5), standardize=False, tol=0)
    assert_allclose(cv.lambdas, peer.alphas_)
    assert_allclose(cv.fold_scores, peer.mse_path_.T)
    assert_allclose(cv.lambda_min, peer.alpha_)


@pytest.mark.parametrize("name", ["diabetes", "wine", "tecator", "ames", "gasoline", "colon"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_real_data_reach_the_default_accuracy(name, l1_ratio):
    X, y = WORKLOADS[name]() if name in WORKLOADS else arrays(name)
    path, exact = (jpr.fit_path(X, y, l1_ratio=l1_ratio, n_lambdas=30, tol=tol) for tol in (None, 0))
    assert worst_violation(X, y, exact) < 1e-11
    found, best = (objectives(X, y, models, path.lambdas, l1_ratio) for models in (path, exact))
    assert abs(found - best).max() <= 1e-7
