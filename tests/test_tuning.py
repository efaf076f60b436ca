"""Tuning by gradient steps, and the examples that differentiate a fit."""

import runpy
from pathlib import Path

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression(80, 8)


def run_example(name):
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))


def assert_history_is_cross_validation(tuned, y, factors, **options):
    """The warm-started scores are those of cold fits, and the result is the plain fit at its best step."""
    history = tuned.history
    for step in (0, 1, tuned.step):
        penalty = {"l1_ratio": history.l1_ratio[step], "penalty_factor": factors(history.multipliers[step])}
        cv = jpr.cross_validate(X, y, folds=4, lambdas=[history.lam[step]], **penalty, **options)
        assert_allclose(history.score[step], cv.mean[0], rtol=1e-7)
    assert_allclose(tuned.predict(X), cv.predict(X), atol=1e-7)
    assert_array_equal(tuned.penalty_factor, penalty["penalty_factor"])
    assert_allclose(history.score[0], tuned.start.mean.min(), rtol=1e-7)
    assert history.objective[tuned.step] == history.objective.min() < history.objective[0]
    assert tuned.converged


def test_a_line_search_optimizer_tunes_the_mix_and_groups_of_factors():
    given, options = np.array([1, 1, 1, 2, 0, np.inf, 1, 1]), {"weights": np.linspace(0, 2, 80), "upper": 3, "tol": 0}
    tuned = jpr.tune(
        X, Y, feature_groups=list("bbbaaaaa"), optimizer=optax.lbfgs(), n_steps=10, folds=4, l1_ratio=[0.3, 0.7],
        penalty_factor=given, **options,
    )  # fmt: skip
    assert_history_is_cross_validation(tuned, Y, lambda shares: given * shares[[1, 1, 1, 0, 0, 0, 0, 0]], **options)
    noise, signal = tuned.history.multipliers[tuned.step]
    assert signal < 1 < noise
    assert tuned.fit.l1_ratio not in (0.3, 0.7)
    assert tuned.fit.coef.dtype == tuned.history.score.dtype == np.float64
    assert "step" in repr(tuned)


def test_lambda_alone_goes_from_a_coarse_grid_to_the_best_of_a_fine_one():
    labels, options = np.where(np.random.default_rng(0).normal(3, 2, 80) < Y, "yes", "no"), {"family": "binomial"}
    tuned = jpr.tune(X, labels, over=["lam"], folds=4, lambdas=[1, 0.15], tol=0, **options)
    assert_history_is_cross_validation(tuned, labels, lambda shares: shares, tol=0, **options)
    assert_array_equal(tuned.penalty_factor, 1)
    assert tuned.history.score[tuned.step] <= jpr.cross_validate(X, labels, folds=4, **options).mean.min() * 1.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": ["alpha"]}, "over must name"),
        ({"over": ["l1_ratio"]}, "start it between"),
        ({"over": ["lam"], "feature_groups": np.arange(8)}, "applies only"),
        ({"feature_groups": [0, 1]}, "each of the 8 columns"),
        ({"shrinkage": -1}, "shrinkage must be"),
        ({"optimizer": "adam"}, "optax optimizer"),
        ({"metric": lambda y, prediction, weights: -1.0}, "positive loss"),
        ({"y": Y > 3, "family": "binomial", "metric": "auc"}, "no gradient"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jpr.tune(**{"X": X, "y": Y, **options})


def test_group_penalties_beat_scikit_learn_on_unseen_rows():
    gains = run_example("group_penalties.py")["gains"]
    assert gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(len(gains))


def test_a_network_learns_through_its_lasso_layer():
    found = run_example("last_layer.py")
    assert found["after"] < found["before"] / 4


def test_the_gradient_in_the_weights_predicts_refits():
    found = run_example("influence.py")
    assert np.linalg.norm(found["estimated"] - found["refitted"]) < 0.1 * np.linalg.norm(found["refitted"])
