"""The relaxed lasso and stability selection."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from jaxpenreg import _refits
from tests.problems import least_squares, regression

GLMNET = json.loads((Path(__file__).parent / "fixtures" / "relaxed.json").read_text())


@pytest.mark.parametrize("family", GLMNET["cases"])
def test_the_relaxed_lasso_matches_glmnet(family):
    case = GLMNET["cases"][family]
    options = {name: case[name] for name in ("y", "lambdas", "weights")}
    relaxed = jpr.relaxed_lasso(GLMNET["X"], folds=GLMNET["folds"], family=family, tol=0, **options)
    # glmnet never lets gamma fall below 1e-5.
    for name in ("mean", "se", "gamma_min", "lambda_min", "gamma_1se", "lambda_1se"):
        assert_allclose(getattr(relaxed, name), case[name], rtol=1e-4, err_msg=name)
    assert_allclose(relaxed.fit_min.coef, case["coef_min"], rtol=1e-4)
    assert relaxed.converged


def test_the_ends_of_the_blend_are_cross_validation_and_least_squares():
    X, y = regression()
    frame, offset = pd.DataFrame(X, columns=list("abcdefgh")), np.cos(np.arange(60))
    options = {"offset": offset, "l1_ratio": 0.7, "metric": "mae", "penalty_factor": [np.inf, *[1] * 7], "tol": 0}
    relaxed = jpr.relaxed_lasso(frame, y, gammas=[0, 1], **options)
    assert_allclose(relaxed.fold_scores[:, 1], jpr.cross_validate(X, y, **options).fold_scores)
    for penalized, coef, intercept in zip(relaxed.path.coef, relaxed.refit_coef, relaxed.refit_intercept, strict=True):
        expected = least_squares(X[:, penalized != 0], y - offset)
        assert_allclose([*coef[penalized != 0], intercept], [*expected[0], expected[1]], atol=1e-9)
        assert not coef[penalized == 0].any()
    assert_allclose(relaxed.predict(frame[frame.columns[::-1]], offset=offset), relaxed.predict(X, offset=offset))
    assert "gamma_1se" in repr(relaxed)


def test_a_support_that_fills_the_rows_keeps_its_penalized_fit():
    X, y = regression(12, 16)
    relaxed = jpr.relaxed_lasso(X, y, l1_ratio=0.1, folds=3, n_lambdas=20)
    crowded = relaxed.path.n_nonzero > 9
    assert 0 < crowded.sum() < 20
    assert_array_equal((relaxed.refit_coef == relaxed.path.coef).all(axis=1)[1:], crowded[1:])


def test_separable_classes_give_finite_models():
    X = np.array(GLMNET["X"])
    relaxed = jpr.relaxed_lasso(X, X[:, 0] > 0, family="binomial", folds=5, lambdas=[0.2, 0.05])
    assert np.isfinite(relaxed.mean).all()
    assert_array_equal(relaxed.predict(X, kind="class"), X[:, 0] > 0)


def test_frequencies_are_those_of_a_loop_over_the_halves(monkeypatch):
    monkeypatch.setattr(_refits, "_HELD_COEFFICIENTS", 100)
    X, y = regression()
    # With two groups, every draw gives the same two halves.
    side, options = np.arange(60) % 2, {"lambdas": [0.02, 1.0, 0.3], "tol": 0, "weights": np.linspace(1, 3, 60)}
    found = jpr.stability_selection(X, y, n_subsamples=6, groups=side, **options)
    halves = [jpr.fit_path(X, y, **{**options, "weights": options["weights"] * (side == k)}) for k in range(2)]
    assert_array_equal(found.frequencies, np.mean([half.coef != 0 for half in halves], axis=0))


def test_stability_finds_the_signal_and_keeps_its_bound():
    false = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(120, 16))
        options = {"n_subsamples": 40, "threshold": 0.8, "penalty_factor": [1] * 15 + [0], "seed": seed}
        found = jpr.stability_selection(X, X[:, 3] - X[:, 7] + rng.normal(size=120), **options)
        assert {3, 7, 15} <= set(found.selected)
        assert_allclose(found.scores[:15].sum(), found.n_first)
        false += len(found.selected) - 3
    assert false <= 5
    assert "x3" in repr(found)


@pytest.mark.parametrize("standardize", [True, False])
def test_columns_that_cannot_enter_add_no_votes(standardize):
    X, y = regression()
    options = {"n_subsamples": 10, "standardize": standardize}
    padded = np.column_stack([X, np.full((60, 4), 0.1), X[::-1, :4]])
    limits = np.where(np.arange(16) < 12, np.inf, 0)
    found = jpr.stability_selection(padded, y, lower=-limits, upper=limits, false_selections=1.5, **options)
    expected = jpr.stability_selection(X, y, false_selections=1.5, **options)
    assert found.n_first == expected.n_first
    assert_array_equal(found.scores, np.pad(expected.scores, (0, 8)))


def test_the_defaults_find_two_signals_among_few_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 10))
    assert set(jpr.stability_selection(X, X[:, 3] - X[:, 7] + rng.normal(size=120)).selected) == {3, 7}


def test_halves_keep_a_rare_class():
    X = np.array(GLMNET["X"])
    y = np.where(X[:, 2] > np.sort(X[:, 2])[-3], "rare", "common")
    found = jpr.stability_selection(X, y, family="binomial", n_subsamples=10, n_lambdas=5, lambda_min_ratio=0.2)
    assert found.converged
    assert found.scores.argmax() == 2


@pytest.mark.parametrize("function", [jpr.relaxed_lasso, jpr.stability_selection])
def test_falling_short_warns_once_and_tracing_is_refused(function):
    X, y = regression(correlation=0.95)
    with pytest.warns(jpr.ConvergenceWarning) as caught:
        assert not function(X, y, max_iter=1).converged
    assert len(caught) == 1
    with pytest.raises(TypeError, match="JAX transform"):
        jax.jit(function)(X, y)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (jpr.relaxed_lasso, {"gammas": [0, 2]}, "gammas must be between"),
        (jpr.relaxed_lasso, {"gammas": []}, "at least one"),
        (jpr.stability_selection, {"n_subsamples": 5}, "must be even"),
        (jpr.stability_selection, {"threshold": 0.5}, "threshold must be"),
        (jpr.stability_selection, {"false_selections": 0.01}, "lets no column"),
        (jpr.stability_selection, {"l1_ratio": 0}, "ridge selects every"),
    ],
)
def test_bad_options(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(*regression(), **options)
