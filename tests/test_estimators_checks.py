"""scikit-learn's own conformance checks."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from jaxpenreg import estimators

ESTIMATORS = [
    *(getattr(estimators, name)() for name in estimators.__all__ if name != "ConvergenceWarning"),
    estimators.GreedyRegressor(method="stagewise"),
    estimators.ElasticNetGLM(family="poisson"),
]


@parametrize_with_checks(ESTIMATORS)
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_frames_with_other_columns_are_refused(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
