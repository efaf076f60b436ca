import dataclasses
import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import jaxpenreg as jpr
from tests.problems import regression

X, Y = regression()


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.mark.parametrize("against", ["lambda", "l1_norm", "step"])
def test_lines_are_the_standardized_coefficients(ax, against):
    path = jpr.lars_path(X, Y)
    assert jpr.plot.coefficients(path, against=against, names=list("abcdefgh"), ax=ax) is ax
    (line,) = (line for line in ax.lines if line.get_label() == "b")
    assert_allclose(line.get_ydata(), path.coef[:, 1] * X[:, 1].std())
    expected = {"lambda": path.lambdas, "l1_norm": abs(path.coef) @ X.std(axis=0), "step": np.arange(9)}
    assert_allclose(line.get_xdata(), expected[against])


def test_thousands_of_features_get_a_few_labels_that_do_not_overlap(ax):
    jpr.plot.coefficients(jpr.lars_path(*regression(60, 5000), lasso=True), ax=ax)
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 12
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_names_stay_text(ax):
    names = [r"$\notacommand$", "$1 to $2", "_hidden", "a" * 500, *"efgh"]
    jpr.plot.coefficients(jpr.fit_path(X, Y, lambdas=[0.1, 1, 0]), names=names, ax=ax)
    picture = io.StringIO()
    ax.figure.savefig(picture, format="svg")
    assert len(ax.texts) == 8
    assert "_hidden" in picture.getvalue()


@pytest.mark.parametrize("options", [{"l1_ratio": [0.5, 1]}, {"method": "stepwise"}, {"method": "lasso_lars"}])
def test_the_curve_marks_both_choices(ax, options):
    cv = jpr.cross_validate(X, Y, **options)
    assert jpr.plot.cv_curve(cv, ax=ax) is ax
    ax.figure.draw_without_rendering()
    marks = [line.get_xdata()[0] for line in ax.lines if "nonzero" in line.get_label()]
    assert marks == ([cv.index_min, cv.index_1se] if cv.lambdas is None else [cv.lambda_min, cv.lambda_1se])


def test_an_empty_path_and_bad_requests(ax):
    path = jpr.stepwise_path(X, np.ones(60))
    assert not jpr.plot.coefficients(path, ax=ax).texts
    with pytest.raises(ValueError, match="against must be one of 'l1_norm', 'step'"):
        jpr.plot.coefficients(path, against="lambda")
    with pytest.raises(ValueError, match="each of the 8 columns"):
        jpr.plot.coefficients(path, names=["a"])


def test_a_frame_names_the_lines(ax):
    jpr.plot.coefficients(jpr.fit_path(pd.DataFrame(X, columns=list("abcdefgh")), Y), ax=ax)
    assert {text.get_text() for text in ax.texts} == set("abcdefgh")


@pytest.mark.parametrize(("classes", "output", "factor"), [(None, None, 5), (None, 1, -4), (("a", "$b$"), "$b$", -4)])
def test_several_outputs_give_their_norm_or_the_chosen_one(ax, classes, output, factor):
    single = jpr.fit_path(X, Y)
    with pytest.raises(ValueError, match="output applies only"):
        jpr.plot.coefficients(single, output=0)
    coef = abs(single.coef)
    path = dataclasses.replace(single, coef=coef[..., None] * [3, -4], intercept=np.zeros((100, 2)), classes=classes)
    jpr.plot.coefficients(path, output=output, ax=ax)
    (line,) = (line for line in ax.lines if line.get_label() == "x1")
    assert_allclose(line.get_ydata(), factor * coef[:, 1] * X[:, 1].std())
    with pytest.raises(ValueError, match="output must be one of"):
        jpr.plot.coefficients(path, output="c")
