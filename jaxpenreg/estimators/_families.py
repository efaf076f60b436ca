"""The elastic net for any family. An estimator joins a `Target` with `GivenAlpha` or `ChosenAlpha`."""

from dataclasses import field
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

import jaxpenreg
from jaxpenreg._arrays import Array
from jaxpenreg._results import Fit, Kind
from jaxpenreg.estimators._base import parameters
from jaxpenreg.estimators._penalized import AtAlpha, OverAlphas, Penalized


@parameters
class Target(Penalized):
    """Reads y, and predicts through the `Fit` that it keeps."""

    grouped: bool = False

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, dict[str, Any]]:
        """X, y, and the keywords for the rows and the family."""
        raise NotImplementedError

    def _set_fit(self, fit: Fit) -> None:
        self.model_, self.n_iter_ = fit, max(int(fit.n_iter), 1)
        self.coef_, self.intercept_ = fit.coef.T, fit.intercept

    def _predict(self, X: ArrayLike, offset: ArrayLike | None, kind: Kind) -> Array:
        check_is_fitted(self)
        matrix = self._validate(X, reset=False)
        with self._solving(matrix):
            return self.model_.predict(matrix, offset=offset, kind=kind)


@parameters
class GivenAlpha(Target, AtAlpha):
    """Fits at one alpha."""

    alpha: float = field(default=0.01, kw_only=False)

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> Self:
        """Fit all rows. `offset` is a known term of the linear predictor, which predictions then need too."""
        X, y, design = self._read(X, y, sample_weight)
        options = design | self._penalty() | self._strength()
        with self._solving(X):
            fit = jaxpenreg.fit(X, y, offset=offset, **options)
        self._set_fit(self._named(fit))
        self._warn_unless(fit.converged)
        return self


@parameters
class ChosenAlpha(Target, OverAlphas):
    """Fits at the alpha that `cross_validate` chooses."""

    metric: Any = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **metadata: Any,
    ) -> Self:
        """Choose the penalty and fit all rows. Rows that share a label in `groups` stay in one fold."""
        X, y, design = self._read(X, y, sample_weight)
        options, folds = design | self._penalty() | self._grid(), self._split(X, y, groups, metadata)
        with self._solving(X):
            result = jaxpenreg.cross_validate(X, y, offset=offset, folds=folds, metric=self.metric, **options)
        self._set_fit(self._choose_fit(result))
        self.alpha_, self.l1_ratio_, self.alphas_ = self.model_.lam, result.l1_ratio_min, result.lambdas
        self.alpha_min_, self.alpha_1se_ = result.lambda_min, result.lambda_1se
        self._warn_unless(result.converged)
        return self
