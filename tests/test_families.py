"""Every family against the reference, the optimality conditions and glmnet."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import HuberRegressor, LogisticRegression

import jaxpenreg as jpr
from jaxpenreg._newton.gram import hessian_of
from jaxpenreg.reference import Glm
from tests.problems import excess, family_problem, random_options, ratios, regression, seeds, worst_step

VARIANTS = {
    "binomial": {"family": "binomial"},
    "poisson": {"family": "poisson"},
    "gamma": {"family": "gamma"},
    "multinomial": {"family": "multinomial"},
    "grouped": {"family": "multinomial", "grouped": True},
    "responses": {"family": "gaussian"},
    "grouped responses": {"family": "gaussian", "grouped": True},
    "cox": {"family": "cox"},
    "efron with strata": {"family": "cox", "ties": "efron", "strata": np.arange(60) % 2},
}
GLMNET = json.loads((Path(__file__).parent / "fixtures/families.json").read_text())


def options_for(variant, seed):
    return random_options(60, 8, seed) | VARIANTS[variant]


@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=12)
@given(seed=seeds, l1_ratio=ratios)
def test_paths_are_optimal_under_any_options(variant, seed, l1_ratio):
    options = options_for(variant, seed) | {"l1_ratio": l1_ratio}
    X, y = family_problem(options["family"], seed=seed)
    problem, exact = Glm(X, y, **options), jpr.fit_path(X, y, n_lambdas=12, tol=0, **options)
    assert worst_step(problem, exact) < 1e-8
    path = jpr.fit_path(X, y, n_lambdas=12, **options)
    assert excess(problem, path, exact).max() < 1e-7
    if l1_ratio:
        assert not path.coef[0, np.broadcast_to(options.get("penalty_factor", 1), 8) > 0].any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_fit_and_its_cross_validation_match_the_reference(variant):
    options = options_for(variant, 3) | {"l1_ratio": 0.8}
    X, y = family_problem(options["family"])
    fit, expected = jpr.fit(X, y, 0.03, tol=0, **options), Glm(X, y, **options).fit(0.03)
    assert_allclose(fit.coef, expected.coef, atol=1e-7)
    assert_array_equal(fit.coef == 0, expected.coef == 0)

    def on(rows):
        by_row = {name: options[name][rows] for name in ("weights", "offset", "strata") if name in options}
        return Glm(X[rows], y[rows], **options | by_row), by_row.get("weights", np.ones(rows.sum())).sum()

    held_out = np.arange(60) % 3 == 0
    cv = jpr.cross_validate(X, y, folds=[(~held_out, held_out)], lambdas=[0.03], tol=0, **options)
    model = on(~held_out)[0].fit(0.03)
    everything, train, test = (
        2 * weight * problem.loss(*model)[0] for problem, weight in map(on, (held_out | True, ~held_out, held_out))
    )
    deviance = everything - train if options["family"] == "cox" else test
    assert_allclose(cv.mean, deviance / on(held_out)[1], rtol=1e-6)


@pytest.mark.parametrize("name", GLMNET["cases"])
def test_glmnet_agrees(name):
    case = GLMNET["cases"][name]
    options = case["options"] | {"weights": GLMNET["weights"], "lambdas": GLMNET["lambdas"], "tol": 0}
    for metric, expected in case["scores"].items():
        cv = jpr.cross_validate(GLMNET["X"], case["y"], folds=GLMNET["folds"], metric=metric, **options)
        assert_allclose(cv.mean, expected["cvm"], rtol=1e-5, err_msg=metric)
        assert_allclose(cv.se, expected["cvsd"], rtol=1e-4, err_msg=metric)
    assert_allclose(cv.path.coef, case["coef"], atol=1e-5)
    assert_allclose(cv.path.deviance_ratio, case["deviance_ratio"], atol=1e-6)


@pytest.mark.parametrize("variant", ["binomial", "grouped", "cox"])
def test_the_grid_starts_where_the_first_column_enters(variant):
    options = VARIANTS[variant] | {"offset": np.sin(np.arange(60)), "penalty_factor": [0, 1, 2, 1, 1, 1, 1, np.inf]}
    X, y = family_problem(options["family"])
    largest = jpr.fit_path(X, y, **options).lambdas[0]
    path = jpr.fit_path(X, y, lambdas=[0.9999 * largest, largest], tol=0, **options)
    assert path.n_nonzero.tolist() == [2, 1]


def test_labels_are_kept_and_predictions_come_in_three_kinds():
    X, y = family_problem("binomial")
    labels = np.where(y > 0, "spam", "ham")
    # scikit-learn's default penalty, whose keyword differs between its versions.
    fit = jpr.fit(X, labels, 1 / 60, family="binomial", l1_ratio=0, standardize=False, tol=0)
    peer = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(X, labels)
    assert fit.classes == ("ham", "spam")
    assert_allclose(fit.predict(X, kind="link"), peer.decision_function(X), atol=1e-8)
    assert_allclose(fit.predict(X), peer.predict_proba(X)[:, 1], atol=1e-8)
    assert_array_equal(fit.predict(X, kind="class"), peer.predict(X))


def test_several_classes_add_a_last_axis():
    X, y = family_problem("multinomial")
    labels = np.array([10, 20, 30])[y.argmax(axis=1)]
    cv = jpr.cross_validate(X, labels, family="multinomial", l1_ratio=[0.5, 1], n_lambdas=7, keep_predictions=True)
    assert (cv.path.coef.shape, cv.path.predict(X).shape) == ((7, 8, 3), (60, 7, 3))
    assert_allclose(cv.path.intercept.sum(axis=1), 0, atol=1e-12)
    assert_allclose(cv.predictions.sum(axis=3), np.ones((60, 2, 7)))
    assert_allclose(-2 * np.log((cv.predictions * y[:, None, None]).sum(axis=3)).mean(axis=0), cv.mean)
    assert_array_equal(cv.predict(X, kind="class"), np.array([10, 20, 30])[cv.predict(X).argmax(axis=1)])
    assert "multinomial" in repr(cv)


def test_proportions_with_weights_equal_their_rows_written_out():
    X, _ = regression(20)
    successes = np.random.default_rng(0).integers(4, size=20)
    short = jpr.fit(X, successes / 3, 0.02, family="binomial", weights=np.full(20, 3), tol=0)
    long = jpr.fit(X.repeat(3, axis=0), (np.arange(3) < successes[:, None]).ravel(), 0.02, family="binomial", tol=0)
    assert_allclose(short.coef, long.coef, atol=1e-10)


def test_independent_responses_are_separate_lassos():
    X, Y = family_problem("gaussian")
    Y *= [1, 1e-3, 1]
    cv = jpr.cross_validate(X, Y, lambdas=[0.3, 0.01, 1e-4], tol=0)
    alone = [jpr.cross_validate(X, y, lambdas=cv.lambdas, tol=0) for y in Y.T]
    assert_allclose(cv.path.coef, np.stack([each.path.coef for each in alone], axis=2), atol=1e-10)
    assert_allclose(cv.mean, sum(each.mean for each in alone))


class Huber:
    def __init__(self, delta):
        self.delta = delta

    def loss(self, eta, y):
        size = jnp.abs(y - eta)
        return jnp.where(size <= self.delta, size**2 / 2, self.delta * (size - self.delta / 2))


def test_a_family_of_ones_own_follows_its_parameters():
    X, y = regression()
    y = y + 1000 + 50 * (np.arange(60) < 5)
    peer = HuberRegressor(alpha=0, tol=1e-12, max_iter=10_000).fit(X, y - 1000)
    family = Huber(peer.epsilon * peer.scale_)
    assert_allclose(jpr.fit(X, y, 0, family=family).predict(X), peer.predict(X) + 1000, atol=2e-3)
    # Nearly the absolute error, whose curvature says nothing about the gain that is left.
    family.delta = 1e-5
    path, exact = (jpr.fit_path(X, y, family=family, tol=tol) for tol in (None, 0))
    assert_allclose(path.deviance_ratio, exact.deviance_ratio, atol=1e-7)
    family.delta = 1e6
    assert_allclose(jpr.fit_path(X, y, family=family, tol=0).coef, jpr.fit_path(X, y, tol=0).coef, atol=1e-8)


@pytest.mark.parametrize("variant", ["binomial", "cox"])
def test_a_traced_float32_cross_validation_matches(variant):
    options = VARIANTS[variant] | {"folds": np.arange(60) % 3, "n_lambdas": 10, "keep_predictions": True}
    options["metric"] = {"binomial": "auc", "cox": "c_index"}[variant]
    X, y = family_problem(options["family"])
    run = jax.jit(lambda X, y: jpr.cross_validate(X, y, **options))
    traced, eager = run(X, y), jpr.cross_validate(X, y, **options)
    assert traced.converged
    assert excess(Glm(X, y, family=options["family"]), jax.device_get(traced.path), eager.path).max() < 1e-5
    assert_allclose(traced.mean, eager.mean, atol=0.01)
    assert_allclose(traced.predictions, eager.predictions, rtol=0.05, atol=0.01)
    spoiled = run(X, -y)
    assert not spoiled.converged
    assert np.isnan(spoiled.path.coef).all()


def test_a_group_that_may_not_be_negative_shrinks_its_positive_part():
    X, y = family_problem("gaussian")
    X = np.linalg.qr(X - X.mean(axis=0))[0] * len(X) ** 0.5
    positive = np.maximum(X.T @ y / len(X), 0)
    norms = np.linalg.norm(positive, axis=1, keepdims=True)
    path = jpr.fit_path(X, y, grouped=True, lower=0, tol=0)
    assert_allclose(path.lambdas[0], norms.max())
    for fit in path:
        assert_allclose(fit.coef, positive * (1 - fit.lam / np.maximum(norms, fit.lam)), atol=1e-10)


@pytest.mark.parametrize("seed", [2, 14])
def test_grouped_classes_are_finished_to_rounding(seed):
    options = options_for("grouped", seed) | {"lower": None, "upper": None}
    assert jpr.fit_path(*family_problem("multinomial", seed=seed), n_lambdas=12, tol=0, **options).converged.all()


@pytest.mark.parametrize(("n_columns", "n_outputs"), [(5, 3), (261, 1), (131, 2)])
def test_a_hessian_built_from_blocks_is_the_whole_product(x64, n_columns, n_outputs):
    rng = np.random.default_rng(0)
    columns, roots = rng.normal(size=(n_columns, 7)), rng.normal(size=(n_outputs, n_outputs, 7))
    by_row = np.einsum("kjn,ljn->kln", roots, roots)
    hessian = jax.jit(lambda columns: hessian_of(columns, lambda move: (by_row * move).sum(axis=1), n_outputs))(columns)
    assert_allclose(hessian, np.einsum("kln,an,bn->kalb", by_row, columns, columns).reshape(hessian.shape), atol=1e-12)
