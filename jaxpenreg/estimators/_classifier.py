"""Penalized logistic and multinomial regression as classifiers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxpenreg._arrays import Array
from jaxpenreg._results import Fit
from jaxpenreg.estimators._base import parameters
from jaxpenreg.estimators._families import ChosenAlpha, GivenAlpha, Target


@parameters
class _Classes(ClassifierMixin, Target):
    class_weight: Any = None

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, dict[str, Any]]:
        X, y = self._validate(X, y)
        check_classification_targets(y)
        design = self._design(X, sample_weight)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}, and needs at least two.")
        if self.class_weight is not None:
            given = design["weights"]
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y, sample_weight=given)
            design["weights"] = by_class[codes] * (1 if given is None else given)
        # With two classes there is one coefficient for each column, so there is nothing to group.
        several = {"family": "multinomial", "grouped": self.grouped}
        return X, y, design | (several if len(self.classes_) > 2 else {"family": "binomial"})

    def _set_fit(self, fit: Fit) -> None:
        super()._set_fit(fit)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    def decision_function(self, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
        """The (n,) log odds of `classes_[1]`, or with more classes their (n, K) linear predictors."""
        return self._predict(X, offset, "link")

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
        """The most likely of `classes_`."""
        positions = self._logits(X, offset).argmax(axis=1)
        return self.classes_[positions]

    def predict_proba(self, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
        """(n, K) probabilities, in the order of `classes_`."""
        return softmax(self._logits(X, offset), axis=1)

    def predict_log_proba(self, X: ArrayLike, offset: ArrayLike | None = None) -> Array:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return log_softmax(self._logits(X, offset), axis=1)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """The share of rows classified correctly."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _logits(self, X: ArrayLike, offset: ArrayLike | None) -> Array:
        link = self.decision_function(X, offset)
        return link if link.ndim == 2 else np.column_stack([np.zeros_like(link), link])


@parameters
class ElasticNetClassifier(_Classes, GivenAlpha):
    """Logistic regression with an elastic-net penalty, and multinomial regression for more than two classes.

    It minimises the mean log loss plus the penalty of `ElasticNet`. With `standardize=False` that is scikit-learn's
    `LogisticRegression` at `C = 1 / (alpha * n)`, where n is the total weight of the rows.

    Example:
        >>> ElasticNetClassifier().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[2.5]]).tolist()
        ['yes']

    Args:
        class_weight: None, "balanced", or a weight for each label. It multiplies `sample_weight`.
        grouped: Keep or drop each column for all classes at once. The rest are as in `ElasticNet`.

    Attributes:
        classes_: The sorted labels.
        coef_, intercept_: (1, p) and (1,) for two classes, and (K, p) and (K,) for more.
        model_: The `jaxpenreg.Fit`.
    """


@parameters
class ElasticNetClassifierCV(_Classes, ChosenAlpha):
    """`ElasticNetClassifier` at the penalty that `jaxpenreg.cross_validate` chooses, on stratified folds.

    Args:
        l1_ratio, alphas, eps, cv, rule: As in `ElasticNetCV`.
        metric: As in `cross_validate`.

    Attributes:
        alpha_, l1_ratio_, alphas_, alpha_min_, alpha_1se_: As in `ElasticNetCV`.
        cross_validation_: The whole `CrossValidation`, beside the attributes of `ElasticNetClassifier`.
    """
