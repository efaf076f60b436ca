"""pandas and polars frames: names in results, and columns that never misalign."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression(p=4)
COLUMNS = {"age": X[:, 0], "dose": X[:, 1], "count": X[:, 2].round().astype(int), "flag": X[:, 3] > 0}
PLAIN = np.column_stack(list(COLUMNS.values()))
pytestmark = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])


def test_names_reach_the_results(make):
    frame = make(COLUMNS | {"y": Y})
    cv = jpr.cross_validate(frame[list(COLUMNS)], frame["y"])
    assert_allclose(cv.mean, jpr.cross_validate(PLAIN, Y).mean)
    assert cv.fit_min.feature_names == jpr.lars_path(make(COLUMNS), Y).feature_names == tuple(COLUMNS)
    assert cv.fit_min.table()["dose"] == cv.fit_min.coef[1]
    assert all("'age'" in repr(result) for result in (cv, cv.path, cv.fit_min))


def test_predict_finds_columns_by_name(make):
    fit = jpr.fit(make(COLUMNS), Y, 0.01)
    shuffled = make({"note": ["text"] * 60} | dict(reversed(COLUMNS.items())))
    assert_allclose(fit.predict(shuffled), fit.predict(PLAIN))
    with pytest.raises(ValueError, match=r"lacks columns.*'dose'"):
        fit.predict(shuffled[["age", "count", "flag"]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5"] * 60, "column 'dose' has type"),
        ([1.0, None] * 30, "column 'dose' is missing at row 1"),
        ([True, None] * 30, "column 'dose' is missing at row 1"),
        ([1.0, np.inf] * 30, "column 'dose' is inf at row 1"),
        (np.arange(60).astype("datetime64[ms]"), "column 'dose' has type Datetime"),
    ],
)
def test_a_bad_column_is_named(make, values, message):
    with pytest.raises(ValueError, match=message):
        jpr.fit_path(make(COLUMNS | {"dose": values}), Y)


def test_options_by_column_follow_their_names(make):
    expected = jpr.fit(PLAIN, Y, 0.01, penalty_factor=[1, np.inf, 1, 1]).coef
    for factors in ({"dose": np.inf}, pd.Series([np.inf, 1], ["dose", "age"]), pd.Series([1, np.inf, 1, 1])):
        assert_allclose(jpr.fit(make(COLUMNS), Y, 0.01, penalty_factor=factors).coef, expected)
    with pytest.raises(ValueError, match="lower names columns that X does not have: 'Dose'"):
        jpr.fit(make(COLUMNS), Y, 0.01, lower={"Dose": 0})


def test_a_repeated_column_name_is_named(make):
    twins = pd.DataFrame(X, columns=["age", "dose", "dose", "flag"])
    for frame in (twins, twins.set_axis(["dose", 1, "1", "flag"], axis=1)):
        with pytest.raises(ValueError, match=r"X must have distinct column names.*'(dose|1)'"):
            jpr.fit(make(COLUMNS), Y, 0.1).predict(frame)


def test_a_lazy_frame_must_be_collected(make):
    frame, lazy = make(COLUMNS), pl.LazyFrame(COLUMNS)
    for call in (
        lambda: jpr.fit(lazy, Y, 0.1),
        lambda: jpr.fit(frame, lazy.select("age"), 0.1),
        lambda: jpr.fit(frame, lazy.select("flag"), 0.1, family="binomial"),
        lambda: jpr.fit(frame, Y, 0.1).predict(lazy),
        lambda: jpr.summarize([(lazy, Y)]),
    ):
        with pytest.raises(TypeError, match=r"is a LazyFrame.*Collect"):
            call()
