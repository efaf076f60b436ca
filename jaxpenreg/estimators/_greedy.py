"""Forward stepwise and forward stagewise regression as estimators."""

from typing import Any, Literal, Self

from numpy.typing import ArrayLike

import jaxpenreg
from jaxpenreg._arrays import Array
from jaxpenreg._inputs import STEP_OPTIONS
from jaxpenreg._results import Fit, Path
from jaxpenreg.estimators._base import Regressor, parameters
from jaxpenreg.estimators._tuning import Splits, TunedRegressor

_METHODS = ("stepwise", "stagewise")


@parameters
class _Greedy(Regressor):
    method: Literal["stepwise", "stagewise"] = "stepwise"
    max_features: int | None = None
    step: float | None = None
    n_steps: int | None = None

    def _steps(self) -> dict[str, Any]:
        if self.method not in _METHODS:
            raise ValueError(f"method must be 'stepwise' or 'stagewise', but is {self.method!r}.")
        names = [name for method in _METHODS for name in STEP_OPTIONS[method] if getattr(self, name) is not None]
        for name in names:
            if name not in STEP_OPTIONS[self.method]:
                raise ValueError(f"{name} does not apply to method={self.method!r}.")
        return {name: getattr(self, name) for name in names}

    def _set_step(self, X: Array, y: Array, path: Path, fit: Fit) -> None:
        self._set_model(X, y, [fit.coef], [fit.intercept])
        self.path_, self.n_steps_ = self._named(path), int(fit.n_iter)


@parameters
class GreedyRegressor(_Greedy):
    """The last model of `jaxpenreg.stepwise_path` or `jaxpenreg.stagewise_path`.

    Example:
        >>> GreedyRegressor(max_features=1).fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]).coef_.round(3)
        array([2., 0.])

    Args:
        method: "stepwise" or "stagewise".
        max_features: As in `stepwise_path`.
        step, n_steps: As in `stagewise_path`, with the same defaults.
        fit_intercept, standardize: The functions' `intercept` and `standardize`.

    Attributes:
        coef_, intercept_: The model, which is row `n_steps_` of `path_`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (n, p) X and (n,) y."""
        X, y, design = self._read(X, y, sample_weight)
        options = design | self._steps()
        with self._solving(X):
            path = (jaxpenreg.stepwise_path if self.method == "stepwise" else jaxpenreg.stagewise_path)(X, y, **options)
        self._set_step(X, y, path, path[-1])
        self._warn_unless(path.converged)
        return self


@parameters
class GreedyRegressorCV(_Greedy, TunedRegressor):
    """`GreedyRegressor`, stopped at the step that `jaxpenreg.cross_validate` chooses.

    Args:
        cv, rule: As in `ElasticNetCV`.
        metric: As in `cross_validate`.

    Attributes:
        cross_validation_: The whole `CrossValidation`, beside the attributes of `GreedyRegressor`.
    """

    metric: Any = None

    def _tune(self, X: Array, y: Array, folds: Splits, design: dict[str, Any]) -> Any:
        options = design | self._steps()
        result = jaxpenreg.cross_validate(X, y, method=self.method, folds=folds, metric=self.metric, **options)
        self._set_step(X, y, result.path, self._choose_fit(result))
        return result.converged
