"""Drop-in `Lars`, `LassoLars`, `LarsCV` and `LassoLarsCV`."""

import warnings
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from jaxpenreg._arrays import Array
from jaxpenreg._checks import as_count, as_flag
from jaxpenreg.estimators._base import ConvergenceWarning, Regressor, as_strength, one_or_all, parameters, targets
from jaxpenreg.estimators._segments import Segments, follow, follow_folds, follow_positive
from jaxpenreg.estimators._tuning import Splits, TunedRegressor


@parameters
class _DropIn(Regressor):
    standardize: bool = False
    positive: bool = field(default=False, init=False)
    # These steer scikit-learn's solver and leave the path where it is, so they are accepted and not used.
    verbose: int = False
    precompute: Any = "auto"
    eps: float = np.finfo(float).eps
    copy_X: bool = True

    method: ClassVar[str] = "lar"

    def _follow(self, X: Array, y: Array, design: dict[str, Any], alpha: float = 0.0) -> Segments:
        """The path down to `alpha`."""
        max_steps = as_count("max_iter", self.max_iter, 0)
        if as_flag("positive", self.positive):
            return follow_positive(X, y, max_steps=max_steps, **design).down_to(alpha)
        path = follow(X, y, lasso=self.method == "lasso", max_steps=max_steps, min_lambda=alpha, **design)
        return path.down_to(alpha)

    def _set_paths(self, X: Array, y: Array, paths: list[Segments]) -> None:
        self._set_model(X, y, [path.coef[-1] for path in paths], [path.intercept[-1] for path in paths])
        # Finding that no column enters is a step too.
        self.n_iter_ = one_or_all([max(len(path.alphas) - 1, 1) for path in paths])
        self.alphas_ = one_or_all([path.alphas.astype(X.dtype) for path in paths])
        self.active_ = one_or_all([path.active() for path in paths])
        self.coef_path_ = one_or_all([path.coef.T.astype(X.dtype) for path in paths])


@parameters
class _OnePath(_DropIn):
    fit_path: bool = True
    jitter: float | None = None
    random_state: Any = None

    _takes_targets: ClassVar = True

    def fit(self, X: ArrayLike, y: ArrayLike, Xy: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (n, p) X and (n,) or (n, n_targets) y. `Xy` is accepted and not used."""
        X, y, design = self._read(X, y, sample_weight)
        responses = targets(y)
        if self.jitter is not None:
            high = as_strength("jitter", self.jitter)
            responses = responses + check_random_state(self.random_state).uniform(high=high, size=responses.shape[1])
        with self._solving(X):
            paths = [self._path(X, response, design) for response in responses]
        self._set_paths(X, y, paths)
        if not as_flag("fit_path", self.fit_path):
            del self.active_, self.coef_path_
            self.alphas_ = one_or_all([path.alphas[-1:] for path in paths])
            # scikit-learn then keeps the axis of targets even for one.
            self.coef_ = np.atleast_2d(self.coef_)
            self.intercept_ = np.atleast_1d(self.intercept_) if self.fit_intercept else 0.0
        self._warn_unless([path.exact.all() for path in paths])
        return self

    def _path(self, X: Array, y: Array, design: dict[str, Any]) -> Segments:
        """One target's path, which ends at its model."""
        raise NotImplementedError


@parameters
class Lars(_OnePath):
    """scikit-learn's `Lars`: least-angle regression, up to a number of columns.

    Args:
        n_nonzero_coefs: The most columns. Those that tie enter together or not at all.
        fit_intercept, fit_path, jitter, random_state: As in scikit-learn.
        standardize: As in `jaxpenreg.lars_path`.
        verbose, precompute, eps, copy_X: Accepted and not used.

    Attributes:
        coef_, intercept_, alphas_, active_, coef_path_, n_iter_: As in scikit-learn.
    """

    n_nonzero_coefs: int = 500

    def _path(self, X: Array, y: Array, design: dict[str, Any]) -> Segments:
        most = as_count("n_nonzero_coefs", self.n_nonzero_coefs)
        path = follow(X, y, lasso=False, max_steps=most, **design)
        return path.first(int(np.flatnonzero(np.count_nonzero(path.coef, axis=1) <= most)[-1]) + 1)


@parameters
class LassoLars(_OnePath):
    """scikit-learn's `LassoLars`: the exact lasso at `alpha`, by least-angle regression.

    Example:
        >>> LassoLars(0.5).fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]).alphas_.round(3)
        array([2.5, 0.5])

    Args:
        alpha, positive: As in scikit-learn.
        max_iter: The most steps. If 500 or more end above `alpha`, it warns. The rest are as in `Lars`.
    """

    alpha: float = field(default=1.0, kw_only=False)
    max_iter: int = 500
    positive: bool = False

    method: ClassVar[str] = "lasso"

    def _path(self, X: Array, y: Array, design: dict[str, Any]) -> Segments:
        alpha = as_strength("alpha", self.alpha)
        path = self._follow(X, y, design, alpha)
        # A limit below the default is a request for a short path.
        if len(path.alphas) > self.max_iter >= LassoLars.max_iter and path.alphas[-1] > alpha + 1e-9 * path.alphas[0]:
            reached = f"max_iter={self.max_iter} steps reached alpha={path.alphas[-1]:.3g}, not {alpha:.3g}"
            warnings.warn(f"Objective did not converge. {reached}. Raise max_iter.", ConvergenceWarning, stacklevel=3)
        return path


@parameters
class LarsCV(_DropIn, TunedRegressor):
    """scikit-learn's `LarsCV`: every fold's path is scored at the knots of all the folds.

    Args:
        max_iter: The most steps of each path.
        max_n_alphas: The knots are thinned to between this many and twice as many.
        cv, rule: As in `ElasticNetCV`.
        n_jobs: Accepted and not used. The rest are as in `Lars`.

    Attributes:
        alpha_, cv_alphas_, mse_path_: As in scikit-learn, beside those of `Lars`.
        alpha_min_, alpha_1se_: What each rule chooses.
    """

    max_iter: int = 500
    max_n_alphas: int = 1000
    n_jobs: int | None = None

    def _tune(self, X: Array, y: Array, folds: Splits, design: dict[str, Any]) -> Any:
        weights, most = design["weights"], as_count("max_n_alphas", self.max_n_alphas)
        whole, paths = self._follow_folds(X, y, folds, design)
        knots = np.unique(np.concatenate([path.alphas for path, _ in paths]))
        self.cv_alphas_ = knots[:: max(len(knots) // most, 1)]
        errors = [
            path.mean_squared_errors(X[test].take(columns, axis=1), y[test], _part(weights, test), self.cv_alphas_)
            for (path, columns), (_, test) in zip(paths, folds, strict=True)
        ]
        self.mse_path_ = np.column_stack(errors)
        self._choose_alpha(self.cv_alphas_[::-1], self.mse_path_[::-1])
        self._set_paths(X, y, [whole.down_to(self.alpha_)])
        return whole.exact_to(self.alpha_) and all(path.exact_to(self.alpha_) for path, _ in paths)

    def _follow_folds(
        self, X: Array, y: Array, folds: Splits, design: dict[str, Any]
    ) -> tuple[Segments, list[tuple[Segments, Array]]]:
        if not as_flag("positive", self.positive):
            max_steps = as_count("max_iter", self.max_iter, 0)
            return follow_folds(X, y, folds, lasso=self.method == "lasso", max_steps=max_steps, **design)
        # Each positive path has an extra row of its own, so the folds share nothing.
        whole, columns = self._follow(X, y, design), np.arange(X.shape[1])
        return whole, [
            (self._follow(X[train], y[train], design | {"weights": _part(design["weights"], train)}), columns)
            for train, _ in folds
        ]


def _part(weights: Array | None, rows: Array) -> Array | None:
    return None if weights is None else weights[rows]


@parameters
class LassoLarsCV(LarsCV):
    """scikit-learn's `LassoLarsCV`: `LarsCV` along the lasso's path, which `positive` keeps from going below zero."""

    positive: bool = False

    method: ClassVar[str] = "lasso"
