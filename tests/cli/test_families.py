"""Targets that are not plain numbers, from the file to the predictions."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxpenreg as jpr
from tests.cli.sample import TABLE, X, Y

SMALL = {"folds": 3, "n_lambdas": 5, "lambda_min_ratio": 0.1}
RANK = Y.argsort().argsort()


@pytest.fixture
def check(run):
    def check(columns, flags, y, header, **options):
        TABLE.assign(**columns).to_csv("table.csv", index=False)
        small = (f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items())
        command = ["cv", "table.csv", *flags.split(), *small]
        report = run(*command, "--save", "model", "--plot", "figure.svg").out
        cv = jpr.cross_validate(X, y, **SMALL, **options)
        assert_allclose(run(*command, "--json").json["mean"], cv.mean)
        predicted = pd.read_csv(io.StringIO(run("predict", "model", "table.csv").out))
        assert list(predicted) == header
        expected = cv.predict(X).reshape(60, -1)
        assert_allclose(predicted.iloc[:, -expected.shape[1] :], expected)
        if cv.path.classes:
            assert predicted.prediction.tolist() == cv.predict(X, kind="class").tolist()
        return report

    return check


def test_two_labels(check):
    y = np.where(RANK < 30, "low", "high")
    header = ["prediction", "probability_low"]
    report = check({"y": y}, "-t y --metric auc", y, header, family="binomial", metric="auc")
    assert "log odds of 'low' against 'high'" in report


@pytest.mark.parametrize("y", [(1 + RANK) / 64, np.where(RANK < 30, 0.25, 0.75)], ids=["many", "two"])
def test_proportions(check, y):
    check({"y": y}, "-t y --family binomial", y, ["prediction", "probability_1"], family="binomial")


def test_numbered_classes_sort_by_value(check):
    y = np.array([2, 10, 30])[RANK // 20]
    header = ["prediction", "probability_2", "probability_10", "probability_30"]
    assert "size [30]" in check({"y": y * 1.0}, "-t y --family multinomial", y, header, family="multinomial")


def test_several_responses(check):
    y = np.column_stack([Y, RANK])
    assert "size [z]" in check({"z": RANK}, "-t y,z", y, ["prediction_y", "prediction_z"])


def test_survival(check, refusal):
    event, strata = np.arange(60) % 4 > 0, np.arange(60) % 2
    columns = {"y": 1 + RANK, "status": 1 + event, "site": strata}
    flags = "-t y --event status --event-value 2 --strata site"
    check(columns, flags, np.column_stack([1 + RANK, event]), ["prediction"], family="cox", strata=strata)
    assert "--event-value" in refusal("cv", "table.csv", "-t", "y", "--event", "status")


def test_a_target_outside_the_family_names_its_line(refusal):
    TABLE.assign(y=np.where(np.arange(60) == 5, -1, RANK)).to_csv("table.csv", index=False)
    message = refusal("cv", "table.csv", "-t", "y", "--family", "poisson")
    assert "The target 'y'" in message
    assert "line 7" in message
