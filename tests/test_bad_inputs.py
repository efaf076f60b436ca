"""Bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import get_scorer, r2_score

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression(20, 4)
ONES = np.ones(20)


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, (3, 2), np.nan)}, "X must be finite, but is nan at row 3, column 2"),
        ({"X": spoiled(X, (19, 0), -np.inf)}, "X must be finite, but is -inf at row 19, column 0"),
        ({"X": spoiled(X, (3, 2), np.inf), "weights": spoiled(ONES, 3, 0)}, "X must be finite.*row 3, column 2"),
        ({"X": spoiled(X, (3, 2), np.nan), "penalty_factor": [0, 1, np.inf, 1]}, "X must be finite.*row 3, column 2"),
        ({"X": np.ma.masked_array(X, X[1, 1] == X)}, "X must be finite.*row 1, column 1"),
        ({"X": X * [1, 1e200, 1, 1]}, "Column 1 of X reaches .* Rescale"),
        ({"X": X * [1, 1, 1e-200, 1]}, "Column 2 of X reaches .* Rescale"),
        ({"y": Y * 1e-200}, "y reaches .* Rescale"),
        ({"X": X[:, 0]}, "X must be 2-D.*reshape"),
        ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
        ({"X": X[:, :0]}, "X has no columns"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"X": [[1, 2], [3]]}, "X must be a rectangular array"),
        ({"X": pd.DataFrame(X).assign(colour="red")}, "X must hold numbers.*'colour'.*'red'"),
        ({"y": spoiled(Y, 5, np.nan)}, "y must be finite, but is nan at row 5"),
        ({"y": Y[1:]}, r"y must have one value for each of the 20 rows of X, but has shape \(19,\)"),
        ({"y": ["a"] * 20}, "y must hold real numbers"),
        ({"weights": spoiled(ONES, 4, -1)}, "weights must be finite and at least 0, but is -1.0 at row 4"),
        ({"weights": spoiled(ONES, 4, np.inf)}, "weights must be finite.*row 4"),
        ({"weights": 0 * ONES}, "weights must be positive"),
        ({"weights": ONES[1:]}, "weights must have one value"),
        ({"offset": spoiled(ONES, 2, np.nan)}, "offset must be finite.*row 2"),
        ({"penalty_factor": [1, -1, 1, 1]}, "penalty_factor must be at least 0.*column 1"),
        ({"penalty_factor": [1, 1]}, "penalty_factor must be one number, or one for each of the 4 columns"),
        ({"penalty_factor": {"age": 0}}, "penalty_factor names columns, but X has no names"),
        ({"lower": 0.5}, "lower must be at most 0, but is 0.5"),
        ({"upper": [1, 1, np.nan, 1]}, "upper must be at least 0.*column 2"),
        ({"l1_ratio": 1.5}, "l1_ratio must be between 0 and 1"),
        ({"tol": -1}, "tol must be finite and at least 0"),
        ({"max_iter": 0}, "max_iter must be a whole number"),
        ({"schedule": "fast"}, "schedule, unless 'auto' or 'wide', must be a whole number"),
        ({"standardize": "no"}, "standardize must be True or False"),
        ({"family": "normal"}, "family must be one of 'gaussian'"),
    ],
)
@pytest.mark.parametrize("function", [lambda **given: jpr.fit(lam=0.1, **given), jpr.fit_path, jpr.cross_validate])
def test_bad_data_and_options(function, change, message):
    with pytest.raises(ValueError, match=message):
        function(**{"X": X, "y": Y, **change})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lambdas": [1, -1]}, "lambdas must be finite and at least 0, but is -1.0 at position 1"),
        ({"lambdas": []}, "lambdas must be a sequence"),
        ({"lambdas": [[1], [2]]}, "lambdas must be a sequence"),
        ({"lambdas": [1], "lambda_min_ratio": 0.1}, "cannot be given with lambdas"),
        ({"lambda_min_ratio": 0}, "lambda_min_ratio must be above 0"),
        ({"n_lambdas": 2.5}, "n_lambdas must be a whole number"),
        ({"l1_ratio": []}, "l1_ratio must be a number or a flat sequence"),
        ({"metric": "auc"}, "metric must be one of"),
        ({"seed": -1}, "seed must be"),
        ({"folds": 1}, "from 2 to the number of rows, 20"),
        ({"folds": 21}, "from 2 to the number of rows, 20"),
        ({"folds": 2.5}, "folds must be a count"),
        ({"folds": "loo"}, "folds must be a count"),
        ({"folds": 5, "groups": np.arange(20) % 3}, "number of groups, 3"),
        ({"folds": np.arange(20) % 3, "groups": ONES}, "groups applies only"),
        ({"folds": np.arange(19)}, "one label for each of the 20 rows"),
        ({"folds": spoiled(ONES, 6, np.nan)}, "is nan at row 6"),
        ({"folds": ONES}, "fold 0 no training row"),
        ({"folds": np.arange(20) % 2, "weights": np.arange(20) % 2}, "fold 1 no training row"),
        ({"folds": [([0, 1], [20])]}, "names row 20 in fold 0"),
        ({"folds": [([0.5], [1])]}, "integer indices"),
        ({"folds": [([0, 1], [])]}, "nothing to score"),
        ({"folds": [([0], [1], [2])]}, "item 0 is not a pair"),
        ({"folds": iter([])}, "generator can be used only once"),
    ],
)
def test_bad_grids_and_folds(options, message):
    with pytest.raises(ValueError, match=message):
        jpr.cross_validate(X, Y, **options)


@pytest.mark.parametrize(("lam", "message"), [(-1, "lam must be finite and at least 0"), ([1, 2], "use `fit_path")])
def test_bad_lambda(lam, message):
    with pytest.raises(ValueError, match=message):
        jpr.fit(X, Y, lam)


@pytest.mark.parametrize(("name", "message"), [("alpha", "`l1_ratio`"), ("weight", "Did you mean 'weights'")])
def test_unknown_options(name, message):
    with pytest.raises(TypeError, match=message):
        jpr.fit_path(X, Y, **{name: 1})


def test_greedy_methods_refuse_sparse_input():
    with pytest.raises(TypeError, match="X is sparse"):
        jpr.lars_path(scipy.sparse.csr_array(X), Y)


@pytest.mark.parametrize("metric", [lambda y, prediction: 0.0, r2_score, get_scorer("r2")])
def test_a_metric_of_another_form_is_told_the_right_one(metric):
    with pytest.raises(TypeError, match=r"metric\(y, prediction, weights\).*Wrap it"):
        jpr.cross_validate(X, Y, metric=metric)
