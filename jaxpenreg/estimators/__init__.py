"""scikit-learn estimators over the functions of jaxpenreg. They need the `sklearn` extra."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError("The estimators need scikit-learn: install jaxpenreg with its `sklearn` extra.") from error

from jaxpenreg.estimators._base import ConvergenceWarning
from jaxpenreg.estimators._classifier import ElasticNetClassifier, ElasticNetClassifierCV
from jaxpenreg.estimators._elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from jaxpenreg.estimators._glm import ElasticNetGLM, ElasticNetGLMCV
from jaxpenreg.estimators._greedy import GreedyRegressor, GreedyRegressorCV
from jaxpenreg.estimators._lars import Lars, LarsCV, LassoLars, LassoLarsCV

__all__ = [
    "ConvergenceWarning",
    "ElasticNet",
    "ElasticNetCV",
    "ElasticNetClassifier",
    "ElasticNetClassifierCV",
    "ElasticNetGLM",
    "ElasticNetGLMCV",
    "GreedyRegressor",
    "GreedyRegressorCV",
    "Lars",
    "LarsCV",
    "Lasso",
    "LassoCV",
    "LassoLars",
    "LassoLarsCV",
]
