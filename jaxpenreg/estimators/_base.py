"""What all the estimators share: scikit-learn's conventions for parameters, input, warnings and prediction."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpenreg import _dispatch
from jaxpenreg._arrays import Array
from jaxpenreg._checks import Checks, as_column, as_flag, as_floats, as_scalar
from jaxpenreg._frames import Names, read_frame
from jaxpenreg._results import Fit, Path

Class = TypeVar("Class")
Result = TypeVar("Result", Fit, Path)


class ConvergenceWarning(_dispatch.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A fit fell short. A filter for either library's warning of this name catches it."""


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def parameters(cls: type[Class]) -> type[Class]:
    """Write the `__init__` that scikit-learn reads, so that each parameter is declared once and inherited."""
    return dataclass(cls, kw_only=True, eq=False, repr=False)


def as_strength(name: str, value: Any) -> float:
    strength = as_scalar(name, value)
    Checks().not_negative(name, strength)
    return float(strength)


def _is_plain(X: Any, *y: Any, multi_output: bool = False, **_: Any) -> bool:
    """Whether scikit-learn's checks would hand these back as they are. On small data they cost as much as the fit."""
    if not all(type(array) is np.ndarray and array.dtype == np.float64 and array.size for array in (X, *y)):
        return False
    return X.ndim == 2 and all(
        each.shape[:1] == X.shape[:1] and each.ndim <= 1 + multi_output and np.isfinite(each).all() for each in y
    )


@parameters
class Estimator(BaseEstimator):
    """A linear predictor, `X @ coef_.T + intercept_`."""

    fit_intercept: bool = True
    standardize: bool = True

    _takes_sparse: ClassVar = False
    _advice: ClassVar = "The columns are too nearly collinear for the end of the path to be exact. Stop it earlier."

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _validate(self, X: Any, *y: Any, **rules: Any) -> Any:
        if (plain := _is_plain(X, *y, **rules)) and y:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, *y
        # The functions find a NaN in X without a pass of their own.
        rules |= {"dtype": [np.float64, np.float32], "ensure_all_finite": False, "skip_check_array": plain}
        try:
            return validate_data(self, X, *y, accept_sparse=self._takes_sparse and ["csr", "csc"], **rules)
        except (TypeError, ValueError) as error:
            # scikit-learn does not say which column of a frame holds text, or which row of y is missing.
            try:
                read_frame(X)
                for target in map(np.asarray, y):
                    Checks().finite("y", target if target.dtype.kind == "f" else 0)
            except ValueError as cause:
                raise ValueError(f"{error}\n{cause}") from None
            raise

    def _design(self, X: Array, sample_weight: Any) -> dict[str, Any]:
        """The keywords that every function takes."""
        weights = None
        if sample_weight is not None:
            uniform = isinstance(sample_weight, numbers.Real)
            weights = np.full(X.shape[0], sample_weight) if uniform else sample_weight
            weights = as_column("sample_weight", weights, X.shape[0])
            Checks().not_negative("sample_weight", weights, "row")
            if not weights.any():
                raise ValueError("sample_weight is zero in every row.")
        intercept = as_flag("fit_intercept", self.fit_intercept)
        return {"weights": weights, "standardize": self.standardize, "intercept": intercept}

    @contextlib.contextmanager
    def _solving(self, X: Array) -> Iterator[None]:
        """Around calls to the functions. Their warning speaks of their own options, so `_warn_unless` replaces it."""
        token = _dispatch.caller_warns.set(True)
        try:
            yield
        except ValueError:
            self._require_finite(X)
            raise
        finally:
            _dispatch.caller_warns.reset(token)

    def _require_finite(self, X: Array) -> None:
        names = getattr(self, "feature_names_in_", range(X.shape[1]))
        for kind, found in (("NaN", X != X), ("infinity", abs(X) == np.inf)):
            for row, column in zip(*found.nonzero(), strict=True):
                raise ValueError(f"Input X contains {kind} at row {row}, column {names[column]!r}.") from None

    def _warn_unless(self, converged: Any) -> None:
        if not np.all(converged):
            # People filter on these first words.
            warnings.warn(f"Objective did not converge. {self._advice}", ConvergenceWarning, stacklevel=3)

    def _names(self) -> Names:
        """The column names that validation took off X."""
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _named(self, result: Result) -> Result:
        return replace(result, feature_names=self._names())

    def _link(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        matrix = self._validate(X, reset=False)
        with np.errstate(invalid="ignore"):
            link = matrix @ self.coef_.T + self.intercept_
        if not np.isfinite(link).all():
            self._require_finite(matrix)
        return link


class Regressor(RegressorMixin, Estimator):
    """Least squares, with scikit-learn's shapes."""

    _takes_targets: ClassVar = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_targets
        return tags

    def predict(self, X: ArrayLike) -> Array:
        """(n,) predictions, or (n, n_targets)."""
        return self._link(X)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, dict[str, Any]]:
        X, y = self._validate(X, y, multi_output=self._takes_targets, y_numeric=True)
        return X, as_floats("y", y), self._design(X, sample_weight)

    def _set_model(self, X: Array, y: Array, coef: Array, intercept: Array) -> None:
        """Keep one model for each target, in the precision of X."""
        self.coef_ = np.array(one_or_all(coef), X.dtype)
        self.intercept_ = np.array(intercept, X.dtype).reshape(y.shape[1:])[()] if self.fit_intercept else 0.0


def targets(y: Array) -> Array:
    """The columns of a 1-D or 2-D y."""
    return y.reshape(len(y), -1).T


def one_or_all(values: Any) -> Any:
    """scikit-learn gives a list only when there are several targets."""
    return values[0] if len(values) == 1 else values
