"""Drop-in `Lasso`, `ElasticNet`, `LassoCV` and `ElasticNetCV`."""

from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.utils.metadata_routing import UNUSED

import jaxpenreg
from jaxpenreg._arrays import Array, shares
from jaxpenreg.estimators._base import Regressor, one_or_all, parameters, targets
from jaxpenreg.estimators._penalized import AtAlpha, OverAlphas, Penalized
from jaxpenreg.estimators._targets import Fits, fit_targets
from jaxpenreg.estimators._tuning import Splits, TunedRegressor


@parameters
class _DropIn(Regressor, Penalized):
    standardize: bool = False
    # These steer scikit-learn's solver and leave the optimum where it is, so they are accepted and not used.
    precompute: Any = False
    copy_X: bool = True
    random_state: Any = None
    selection: str = "cyclic"

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse (n_targets, n_features) matrix."""
        as_array = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if as_array else sparse.csr_matrix)(np.atleast_2d(self.coef_))

    def _set_fits(self, X: Array, y: Array, fits: Fits, options: dict[str, Any]) -> None:
        self._set_model(X, y, fits.coef, fits.intercept)
        # Proving that the starting point is optimal takes one pass too.
        self.n_iter_ = one_or_all(np.maximum(fits.n_iter, 1).tolist())
        share = np.full(len(y), 1 / len(y)) if options["weights"] is None else shares(options["weights"])
        values = y - self.fit_intercept * (share @ y)
        null_objectives = share @ (values * values) / 2
        proven = np.where(fits.converged, max(options["tol"], np.finfo(float).eps), 1)
        self.dual_gap_ = one_or_all((proven * null_objectives).astype(X.dtype))


@parameters
class ElasticNet(_DropIn, AtAlpha):
    """scikit-learn's `ElasticNet`, which minimises::

        mean((y - X @ coef - intercept)**2) / 2 + alpha * sum(l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2)

    Example:
        >>> ElasticNet(0.5, l1_ratio=1).fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]).coef_.round(3)
        array([1.6, 0. ])

    Args:
        alpha, l1_ratio, fit_intercept, positive: As in scikit-learn.
        tol: The objective ends within `tol**2` of its optimum, as a share of the null model's objective.
        max_iter: The most passes over the coefficients.
        standardize, penalty_factor, lower, upper: As in `jaxpenreg.fit`.
        precompute, copy_X, warm_start, random_state, selection: Accepted and not used.

    Attributes:
        coef_, intercept_, sparse_coef_, n_iter_: As in scikit-learn. Each column of a 2-D y is fitted by itself.
        dual_gap_: A proven bound on the objective's distance from its optimum.
    """

    warm_start: bool = False

    _takes_targets: ClassVar = True
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True) -> Self:
        """Fit to (n, p) X and (n,) or (n, n_targets) y. Input is checked whatever `check_input` says."""
        X, y, design = self._read(X, y, sample_weight)
        options = design | self._penalty() | self._strength()
        with self._solving(X):
            fits = fit_targets(X, targets(y), **options)
        self._set_fits(X, y, fits, options)
        self._warn_unless(fits.converged)
        return self


@parameters
class Lasso(ElasticNet):
    """scikit-learn's `Lasso`: `ElasticNet` with `l1_ratio=1`."""

    l1_ratio: float = field(default=1.0, init=False)


@parameters
class ElasticNetCV(_DropIn, TunedRegressor, OverAlphas):
    """scikit-learn's `ElasticNetCV`: its grid, its unshuffled folds and its plain average over them.

    Args:
        l1_ratio: One mix, or a sequence to choose among.
        alphas, eps: A count of strengths, log-spaced down to `eps` times the largest; or the strengths themselves.
        cv: A count of folds (5 by default), a splitter, or (train, test) pairs.
        rule: "min" for the least error, or "1se" for the largest alpha within one standard error of it.
        verbose, n_jobs: Accepted and not used: all cores are. The rest are as in `ElasticNet`.

    Attributes:
        alpha_, l1_ratio_, alphas_, mse_path_: As in scikit-learn, beside those of `ElasticNet`.
        alpha_min_, alpha_1se_: What each rule chooses.
    """

    precompute: Any = "auto"
    verbose: int = 0
    n_jobs: int | None = None

    def _tune(self, X: Array, y: Array, folds: Splits, design: dict[str, Any]) -> Any:
        options, grid = design | self._penalty(), self._grid()
        result = jaxpenreg.cross_validate(X, y, folds=folds, **options, **grid)
        alphas = np.atleast_2d(result.lambdas)
        errors = np.moveaxis(result.fold_scores.reshape(len(folds), *alphas.shape), 0, -1)
        mix = errors.mean(axis=2).min(axis=1).argmin()
        fit = result.path[self._choose_alpha(alphas[mix], errors[mix])]
        self.l1_ratio_ = np.atleast_1d(self.l1_ratio)[mix]
        if mix != result.index_ratio:
            # The function weights each fold by its size, so it can prefer another mix.
            fit = jaxpenreg.fit(X, y, self.alpha_, **(options | {"l1_ratio": self.l1_ratio_}))
        self.alphas_ = alphas[0] if "lambdas" in grid else one_or_all(alphas)
        self.mse_path_ = errors.squeeze()
        self._set_fits(X, y, Fits.of([fit]), options)
        return result.converged and fit.converged


@parameters
class LassoCV(ElasticNetCV):
    """scikit-learn's `LassoCV`: `ElasticNetCV` with `l1_ratio=1`."""

    l1_ratio: float = field(default=1.0, init=False)
    verbose: int = False
