"""Penalized regression with a Gaussian, binomial, Poisson, Gamma, Cox or custom loss."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.multiclass import type_of_target

import jaxpenreg
from jaxpenreg import _metrics
from jaxpenreg._arrays import Array
from jaxpenreg._checks import Checks, as_floats
from jaxpenreg._families import Loss, find_family
from jaxpenreg.estimators._base import parameters
from jaxpenreg.estimators._families import ChosenAlpha, GivenAlpha, Target


@parameters
class _Response(RegressorMixin, Target):
    family: str | Loss = "gaussian"
    ties: Literal["breslow", "efron"] = "breslow"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family in ("gaussian", "cox")
        tags.target_tags.single_output = self.family != "cox"
        tags.target_tags.positive_only = self.family in ("poisson", "gamma")
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, dict[str, Any]]:
        if self.family == "multinomial":
            raise ValueError("For family='multinomial', use ElasticNetClassifier.")
        X, y = self._validate(X, y, multi_output=self.family in ("gaussian", "cox"), y_numeric=True)
        y, strata = self._strata(y)
        options = {"family": self.family, "grouped": self.grouped, "ties": self.ties, "strata": strata}
        return X, y, self._design(X, sample_weight) | options

    def _strata(self, y: Array) -> tuple[Array, Array | None]:
        """Strata ride in y, so that scikit-learn's tools split and score them with the rows."""
        return (y[:, :2], y[:, 2]) if self.family == "cox" and y.shape[1:] == (3,) else (y, None)

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
        """The mean of y, or for Cox the relative risk."""
        return self._predict(X, offset, "response")

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """The share of the null model's deviance that is explained, which for Gaussian is R2. For Cox, Harrell's C."""
        link = self._predict(X, offset, "link")
        if self.family == "gaussian":
            return r2_score(y, link, sample_weight=sample_weight)
        family, (y, strata) = find_family(self.family), self._strata(as_floats("y", y))
        weights = self._design(link, 1 if sample_weight is None else sample_weight)["weights"]
        if any(y.size == len(link) and (y[weights > 0] == label).all() for label in self.model_.classes or ()):
            return np.nan  # One class leaves no deviance to explain.
        y = family.read(y, len(link), Checks())[0]
        if self.family == "cox":
            y = y if strata is None else np.column_stack([y, strata])
            weight, (total,) = _metrics.score("c_index", family, link[None, None], y, weights, weights)
            return float(total / weight) if weight else np.nan
        blank = np.zeros((len(y), 1))
        null = jaxpenreg.fit(blank, y, 0, family=self.family, weights=weights, offset=offset)
        links = np.stack([link, null.predict(blank, offset=offset, kind="link")])
        own, most = _metrics.score("deviance", family, links[:, None], y, weights, weights)[1]
        return float(1 - own / most) if most > 0 else np.nan


@parameters
class ElasticNetGLM(_Response, GivenAlpha):
    """The objective of `jaxpenreg.fit` for any family but the multinomial, with `alpha` as its `lam`.

    Example:
        >>> ElasticNetGLM(0, family="poisson").fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(3)
        array([8.])

    Args:
        family: "gaussian", "binomial" (for proportions), "poisson", "gamma", "cox" or a `jaxpenreg.Loss`. A Gaussian y
            may have several columns. Cox's has two, time and event, and perhaps a third that numbers the strata.
        grouped: Keep or drop each column for all Gaussian responses at once, as `MultiTaskElasticNet` does.
        ties: As in `fit`. The rest are as in `ElasticNet`.

    Attributes:
        coef_, intercept_: (p,) and a number, or (n_targets, p) and (n_targets,).
        model_: The `jaxpenreg.Fit`.
    """


@parameters
class ElasticNetGLMCV(_Response, ChosenAlpha):
    """`ElasticNetGLM` at the penalty that `jaxpenreg.cross_validate` chooses.

    It adds the parameters and attributes that `ElasticNetClassifierCV` does.
    """

    def _has_classes(self, y: Array) -> bool:
        return self.family == "binomial" and type_of_target(y) == "binary"
