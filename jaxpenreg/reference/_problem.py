"""The data and the model options, with the defaults filled in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Models(NamedTuple):
    """(L, p) coefficients with (L,) intercepts, or a single model without the first axis."""

    coef: Floats
    intercept: Floats


class Problem:
    """`X` and `y` are centred if there is an intercept, and `weights` sum to 1. Inputs are not checked."""

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = 1.0,
        offset: Any = 0.0,
        penalty_factor: Any = 1.0,
        lower: Any = -np.inf,
        upper: Any = np.inf,
        standardize: bool = True,
        intercept: bool = True,
    ) -> None:
        X, y = np.asarray(X, float), np.asarray(y, float) - offset
        n, p = X.shape
        self.weights = np.broadcast_to(weights, n) / np.broadcast_to(weights, n).sum()
        self.x_mean, self.y_mean = intercept * self.weights @ X, intercept * self.weights @ y
        self.X, self.y = X - self.x_mean, y - self.y_mean
        self.variance = self.weights @ self.X**2

        rows = X[self.weights > 0]
        constant = (rows == (rows[0] if intercept else 0)).all(axis=0)
        self.included = np.isfinite(np.broadcast_to(penalty_factor, p))
        self.used = self.included & ~constant
        self.factor = np.where(self.used, penalty_factor, 0)
        self.scale = np.sqrt(self.variance) if standardize else np.ones(p)
        self.lower, self.upper = np.where(self.used, lower, 0), np.where(self.used, upper, 0)

    def pull(self, coef: Floats) -> Floats:
        """Minus the gradient of the loss, at the best intercept."""
        return (self.weights * (self.y - self.X @ coef)) @ self.X

    def models(self, coef: Floats) -> Models:
        return Models(coef, self.y_mean - coef @ self.x_mean)
