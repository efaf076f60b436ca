"""The drop-in estimators against scikit-learn's, their extras, and all estimators inside scikit-learn's tools."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import nnls
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxpenreg as jpr
from jaxpenreg import estimators, reference
from jaxpenreg.estimators import (
    ElasticNet,
    ElasticNetCV,
    GreedyRegressor,
    GreedyRegressorCV,
    Lars,
    LarsCV,
    Lasso,
    LassoCV,
    LassoLars,
    LassoLarsCV,
)
from tests.problems import least_squares, regression
from tests.test_project import run_python

DROP_INS = ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV", "Lars", "LassoLars", "LarsCV", "LassoLarsCV"]
TUNED = [LassoCV, ElasticNetCV, LarsCV, LassoLarsCV, GreedyRegressorCV]
X, y = regression(63, 8)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 63).astype(float)
GROUPS = np.arange(63) % 7
TIGHT = {"tol": 1e-13, "max_iter": 100_000}


def fitted_attributes(estimator):
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}


def assert_same_as_scikit_learn(name, options, *data, **fit_options):
    ours, theirs = (getattr(module, name)(**options).fit(*data, **fit_options) for module in (estimators, linear_model))
    for attribute, expected in fitted_attributes(theirs).items():
        actual = getattr(ours, attribute)
        assert isinstance(actual, list) == isinstance(expected, list), attribute
        for one, other in zip(actual, expected, strict=True) if isinstance(expected, list) else [(actual, expected)]:
            assert np.shape(one) == np.shape(other), attribute
            if attribute != "n_iter_" or "Lars" in name:
                assert_allclose(one, other, rtol=1e-7, atol=1e-9, err_msg=attribute)
    assert_allclose(ours.predict(data[0]), theirs.predict(data[0]), rtol=1e-7, atol=1e-9, strict=True)


@pytest.mark.parametrize("name", DROP_INS)
def test_parameters_and_defaults_are_those_of_scikit_learn(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (estimators, linear_model))
    for key, parameter in theirs.items():
        if not isinstance(parameter.default, str) or parameter.default not in ("deprecated", "warn"):
            assert (ours[key].default, ours[key].kind) == (parameter.default, parameter.kind), key
    assert ours.keys() - theirs.keys() <= {"standardize", "penalty_factor", "lower", "upper", "rule"}


@pytest.mark.parametrize("target", [y, y[:, None], np.column_stack([y, y**2 / 9])], ids=["flat", "column", "two"])
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_one_alpha(name, weights, options, target):
    assert_same_as_scikit_learn(name, {"alpha": 0.1, **TIGHT, **options}, X, target, sample_weight=weights)


def test_targets_that_share_a_pass_keep_their_own_accuracy_and_checks():
    scales = np.logspace(-2, 12, 70)
    targets = (y[:, None] + np.random.default_rng(0).normal(size=(63, 70))) * scales
    model = Lasso(0.01, **TIGHT).fit(X, targets)
    for k in (0, 5, 63, 64, 69):
        expected = reference.fit(X, targets[:, k] / scales[k], 0.01 / scales[k], standardize=False)
        assert_allclose([*model.coef_[k], model.intercept_[k]] / scales[k], np.append(*expected), atol=1e-8)
    with pytest.raises(ValueError, match="y reaches"):
        Lasso().fit(X, np.column_stack([y, 1e-200 * y]))


@pytest.mark.usefixtures("x64")
def test_targets_on_the_accelerator_route(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert_same_as_scikit_learn("Lasso", {"alpha": 0.1, **TIGHT}, X, np.column_stack([y, y**2 / 9]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"cv": TimeSeriesSplit(3), "fit_intercept": False, "eps": 0.01}),
        ("LassoCV", {"alphas": [0.01, 1, 0.1], "cv": 4}),
        ("LassoCV", {"alphas": 1, "eps": 1}),
        ("ElasticNetCV", {}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "cv": KFold(3, shuffle=True, random_state=0)}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": [0.01, 1, 0.1], "positive": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_grid_of_alphas(name, options, weights):
    assert_same_as_scikit_learn(name, {"alphas": 30, **TIGHT, **options}, X, y, sample_weight=weights)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize(("name", "options"), [("Lasso", {"alpha": 0.1}), ("ElasticNetCV", {"alphas": 30})], ids=str)
def test_sparse_input(name, options, container):
    thin = X * (abs(X) > 1)
    assert_same_as_scikit_learn(name, options | TIGHT, container(thin), y, sample_weight=WEIGHTS)
    thin[40, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 40, column 2"):
        getattr(estimators, name)().fit(container(thin), y)


def test_folds_count_equally_even_when_their_sizes_would_choose_another_mix():
    rows = np.arange(63)
    options = {"l1_ratio": [0.05, 1], "alphas": [0.3], **TIGHT}
    disagreements = 0
    for row in range(12):
        folds = [(np.delete(rows, row), rows[[row]]), (rows[:20], rows[20:])]
        assert_same_as_scikit_learn("ElasticNetCV", {"cv": folds, **options}, X, y)
        by_size = jpr.cross_validate(X, y, folds=folds, l1_ratio=[0.05, 1], lambdas=[0.3], standardize=False)
        disagreements += by_size.l1_ratio_min != ElasticNetCV(cv=folds, **options).fit(X, y).l1_ratio_
    assert disagreements


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Lars", {}),
        ("Lars", {"n_nonzero_coefs": 3}),
        ("Lars", {"n_nonzero_coefs": 3, "fit_path": False}),
        ("LassoLars", {"alpha": 0}),
        ("LassoLars", {"alpha": 0.1, "fit_intercept": False}),
        ("LassoLars", {"alpha": 0.01, "max_iter": 4}),
        ("LassoLars", {"alpha": 1.2, "positive": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("outputs", [(), (1,), (2,)], ids=str)
def test_lars(name, options, outputs):
    X, y = load_diabetes(return_X_y=True)
    target = np.column_stack([y, 2 * y + 1])[:, : np.prod(outputs, dtype=int)].reshape(-1, *outputs)
    assert_same_as_scikit_learn(name, options, X, target)


@pytest.mark.parametrize(
    ("name", "options"),
    [("LassoLarsCV", {}), ("LassoLarsCV", {"max_n_alphas": 9, "cv": 3}), ("LarsCV", {"max_iter": 3})],
    ids=str,
)
def test_lars_cross_validation(name, options):
    assert_same_as_scikit_learn(name, options, X, y)


@pytest.mark.parametrize("cv", [LeaveOneOut(), TimeSeriesSplit(3)], ids=["several passes", "own rows"])
@pytest.mark.parametrize("shape", [(63, 8), (15, 28)], ids=str)
def test_each_fold_s_path_is_the_one_on_its_own_rows(shape, cv):
    X, y = regression(*shape)
    weights = np.random.default_rng(0).uniform(1, 2, len(y))
    model = LassoLarsCV(cv=cv, standardize=True).fit(X, y, sample_weight=weights)
    for errors, (train, test) in list(zip(model.mse_path_.T, cv.split(X), strict=True))[-3:]:
        path = jpr.lars_path(X[train], y[train], lasso=True, weights=weights[train])
        residuals = [path.at(lam=alpha).predict(X[test]) - y[test] for alpha in model.cv_alphas_[::9]]
        assert_allclose(errors[::9], np.average(np.square(residuals), axis=1, weights=weights[test]), atol=1e-9)


def test_jitter_adds_the_same_noise():
    assert_same_as_scikit_learn("LassoLars", {"alpha": 0.1, "jitter": 0.5, "random_state": 0}, X, y)


def test_lars_ends_at_least_squares_though_a_coefficient_changes_sign():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = Lars().fit(X, y)
    assert (model.coef_path_[:, 1:] * model.coef_path_[:, :-1] < 0).any()
    assert_allclose(model.coef_, least_squares(X, y)[0])


def test_tied_columns_never_exceed_n_nonzero_coefs():
    counts = [
        np.count_nonzero(Lars(n_nonzero_coefs=k, fit_intercept=False).fit(np.eye(3), [2, 1, 1]).coef_) for k in (2, 3)
    ]
    assert counts == [1, 3]


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_the_positive_path_is_optimal_at_every_knot(seed, options):
    X, y = regression(63, 8, seed, correlation=0.9)
    X[:, 5] = 0.1
    model = LassoLars(0, positive=True, **options).fit(X, y, sample_weight=WEIGHTS)
    same = {"weights": WEIGHTS, "lower": 0, "standardize": model.standardize, "intercept": model.fit_intercept}
    assert model.alphas_[-1] == 0
    assert model.coef_path_.min() == 0
    for alpha, coef in zip(model.alphas_, model.coef_path_.T, strict=True):
        assert reference.kkt_violation(X, y, coef, alpha, **same) < 1e-9


def test_the_positive_path_reaches_large_coefficients_and_handles_none():
    rng = np.random.default_rng(0)
    common, rare = rng.normal(size=(2, 63))
    opposed = np.column_stack([common + rare / 1000, -common, X[:, :6]])
    target = rare - X[:, 0]
    model = LassoLars(0, positive=True, fit_intercept=False).fit(opposed, target)
    assert model.coef_[0] > 100
    assert_allclose(model.coef_, nnls(opposed, target)[0], rtol=1e-6)
    for target in (-X[:, 0], np.ones(63)):
        model = LassoLars(0, positive=True).fit(X[:, :1], target)
        assert_allclose([*model.coef_, model.intercept_], [0, target.mean()])


def test_the_default_tolerance_is_at_least_as_accurate_and_dual_gap_bounds_the_error():
    X, y = regression(63, 8, correlation=0.95)
    exact = LassoLars(0.003).fit(X, y)

    def excess(model):
        objectives = [
            reference.objective(X, y, m.coef_, m.intercept_, 0.003, standardize=False) for m in (model, exact)
        ]
        return objectives[0] - objectives[1]

    assert excess(Lasso(0.003).fit(X, y)) <= excess(linear_model.Lasso(0.003).fit(X, y))
    for tol in (0.3, 1e-2, 1e-4):
        model = Lasso(0.003, tol=tol).fit(X, y)
        assert excess(model) <= model.dual_gap_ <= tol * y.var()


def test_the_extras_reach_the_objective():
    extras = {"standardize": True, "penalty_factor": [0, 1, 2, np.inf, 1, 1, 1, 1], "lower": -0.2, "upper": 0.5}
    for model in (ElasticNet(0.05, **extras, **TIGHT), ElasticNetCV(**extras, **TIGHT)):
        alpha = getattr(model.fit(X, y, sample_weight=WEIGHTS), "alpha_", 0.05)
        coef, intercept = reference.fit(X, y, alpha, l1_ratio=0.5, weights=WEIGHTS, **extras)
        assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], atol=1e-7)
    assert Lasso(0.01, positive=True, lower=-1).fit(X, y).coef_.min() == 0
    assert_allclose(LassoLars(0.1, standardize=True).fit(X, y).coef_, reference.fit(X, y, 0.1)[0], atol=1e-7)


@pytest.mark.parametrize("kind", [LassoCV, LassoLarsCV])
def test_the_one_standard_error_rule(kind):
    model = kind(rule="1se").fit(X, y)
    alphas = getattr(model, "cv_alphas_", model.alphas_)
    mean, se = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    assert model.alpha_ == model.alpha_1se_ == alphas[mean <= (mean + se)[mean.argmin()]].max()
    assert model.alpha_ > model.alpha_min_ == kind().fit(X, y).alpha_
    assert_allclose(model.coef_, reference.fit(X, y, model.alpha_, standardize=False)[0], atol=1e-3)
    single = kind(rule="1se", cv=[(np.arange(40), np.arange(40, 63))]).fit(X, y)
    assert single.alpha_ == single.alpha_min_


@pytest.mark.parametrize("kind", TUNED)
def test_a_fold_that_holds_out_no_weight_is_left_out(kind):
    folds, weights = list(KFold(3).split(X)), np.arange(63) >= 21
    expected = kind(cv=folds[1:]).fit(X, y, sample_weight=weights)
    assert_allclose(kind(cv=folds).fit(X, y, sample_weight=weights).coef_, expected.coef_)


@pytest.mark.parametrize("kind", TUNED)
def test_groups_reach_the_splitter(kind):
    scaled = StandardScaler().fit_transform(X)
    expected = kind(cv=list(GroupKFold(3).split(X, y, GROUPS))).fit(scaled, y)
    models = [kind(cv=cv).fit(scaled, y, groups=GROUPS) for cv in (GroupKFold(3), 3)]
    pipeline = make_pipeline(StandardScaler(), kind(cv=GroupKFold(3)))
    models.append(clone(pipeline).fit(X, y, **{f"{kind.__name__.lower()}__groups": GROUPS})[-1])
    with sklearn.config_context(enable_metadata_routing=True):
        models.append(pipeline.fit(X, y, groups=GROUPS)[-1])
        kind().fit(X, y, sample_weight=WEIGHTS)

    def scores(model):
        return model.mse_path_ if hasattr(model, "mse_path_") else model.cross_validation_.fold_scores

    for model in models:
        assert_array_equal(scores(model), scores(expected))


def test_search_selection_and_pickle():
    def search(kind):
        pipeline = make_pipeline(StandardScaler(), kind(**TIGHT))
        return GridSearchCV(pipeline, {"lasso__alpha": [1, 0.1, 0.01]}, cv=GroupKFold(3)).fit(X, y, groups=GROUPS)

    ours, theirs = search(Lasso), search(linear_model.Lasso)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))
    for model in (Lasso(0.2), LassoCV(rule="1se"), ElasticNet(0.2, l1_ratio=1)):
        selector = SelectFromModel(model).fit(X, y)
        assert_array_equal(selector.get_support(), selector.estimator_.coef_ != 0)
        assert_array_equal(selector.estimator_.sparse_coef_.toarray(), [selector.estimator_.coef_])


def test_greedy_estimators_wrap_their_functions():
    model = GreedyRegressor(max_features=3).fit(X, y)
    assert_allclose(model.coef_[:3], least_squares(X[:, :3], y)[0])
    assert (model.n_steps_, np.count_nonzero(model.coef_)) == (3, 3)
    assert_array_equal(GreedyRegressor(method="stagewise").fit(X, y).coef_, jpr.stagewise_path(X, y).coef[-1])
    expected = jpr.cross_validate(X, y, method="stagewise", step=0.01, folds=KFold(5), metric="mae")
    for rule, fit in (("min", expected.fit_min), ("1se", expected.fit_1se)):
        model = GreedyRegressorCV(method="stagewise", step=0.01, metric="mae", rule=rule).fit(X, y)
        assert_allclose(model.predict(X), fit.predict(X))
        assert_array_equal(model.coef_, model.path_.coef[model.n_steps_])


@pytest.mark.parametrize("name", DROP_INS)
def test_float32_stays_float32(name):
    model = getattr(estimators, name)().fit(X.astype(np.float32), y)
    assert model.coef_.dtype == model.intercept_.dtype == model.predict(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("kind", [Lasso, LassoCV])
def test_one_warning_that_either_filter_catches(kind):
    model = kind(max_iter=1, tol=0).set_params(**({"alpha": 1e-3} if kind is Lasso else {}))
    with pytest.warns(exceptions.ConvergenceWarning, match="max_iter") as caught:
        model.fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    for category in (exceptions.ConvergenceWarning, jpr.ConvergenceWarning):
        with warnings.catch_warnings(action="ignore", category=category):
            model.fit(X, y)


def test_a_missing_target_is_placed():
    with pytest.raises(ValueError, match="y must be finite, but is nan at row 5"):
        Lasso().fit(X, np.where(np.arange(len(X)) == 5, np.nan, 1))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Lasso(-1), {}, "alpha must be"),
        (LassoLars(np.nan), {}, "alpha must be"),
        (Lasso(tol=-1), {}, "tol must be"),
        (Lasso(fit_intercept="no"), {}, "fit_intercept must be"),
        (Lasso(positive=True, lower=1), {}, "lower must be"),
        (ElasticNet(l1_ratio=2), {}, "l1_ratio must be"),
        (Lasso(), {"sample_weight": -WEIGHTS}, "sample_weight must be"),
        (LassoCV(alphas=0), {}, "alphas must be"),
        (LassoCV(alphas=0.1), {}, "alphas must be"),
        (LassoCV(alphas=[1, -1]), {}, r"alphas\[1\]"),
        (LassoCV(eps=2), {}, "eps must be"),
        (LassoCV(rule="best"), {}, "rule must be"),
        (LassoCV(), {"weights": WEIGHTS}, "It was given weights"),
        (LassoCV(cv=list(KFold(3).split(X))), {"groups": GROUPS}, "groups applies only"),
        (LarsCV(cv=[(np.arange(63), np.arange(0))]), {}, "nothing to score"),
        (LarsCV(cv=3), {"sample_weight": np.arange(63) < 21}, "no training row"),
        (Lars(n_nonzero_coefs=0), {}, "n_nonzero_coefs must be"),
        (GreedyRegressor(method="lars"), {}, "method must be"),
        (GreedyRegressor(step=0.1), {}, "step does not apply"),
    ],
)
def test_errors_use_the_estimators_own_words(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **options)


@pytest.mark.parametrize("model", [Lasso(), LassoLars(positive=True), LassoLarsCV()], ids=repr)
@pytest.mark.parametrize("value", [np.nan, np.inf, "n/a"])
def test_a_bad_cell_names_its_column(model, value):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    bad = frame.assign(c=[*X[:40, 2], value, *X[41:, 2]])
    with pytest.raises(ValueError, match="column 'c'"):
        model.fit(bad, y)
    with pytest.raises(ValueError, match="column 'c'"):
        model.fit(frame, y).predict(bad)


def test_the_module_loads_on_first_use():
    script = "import sys, jaxpenreg; print('sklearn' in sys.modules, jaxpenreg.estimators.Lasso(0.1))"
    assert run_python("-c", script) == "False Lasso(alpha=0.1)\n"
    assert not hasattr(jpr, "estimator")
