"""The families whose loss is a function of one number per row. To add one, write its class and list it at the end."""

from typing import Any

import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._checks import Checks, as_column, as_floats, as_labels, listed
from jaxpenreg._families.base import Classes, Family, floored_log, log_or_zero


class Gaussian(Family):
    name, reach = "gaussian", np.inf

    def read(self, y: Any, n_rows: int, checks: Checks) -> tuple[Array, Classes]:
        y = as_floats("y", y)
        y = y if y.ndim == 2 and len(y) == n_rows and y.shape[1] > 1 else as_column("y", y, n_rows)
        checks.finite("y", y)
        return y, None

    def loss(self, eta: Array, y: Array) -> Array:
        return (eta - y) ** 2 / 2


class Binomial(Family):
    name, metrics = "binomial", ("mse", "mae", "misclassification", "auc")

    def read(self, y: Any, n_rows: int, checks: Checks) -> tuple[Array, Classes]:
        classes: tuple[Any, ...] = (0, 1)
        if np.shape(y)[1:] == (2,):
            # glmnet and R's glm order the two columns in opposite ways, and a wrong guess would flip every sign.
            raise ValueError(
                "A binomial y has one column. For counts, pass y=successes / trials with weights=trials, "
                "where trials is failures + successes."
            )
        if not is_traced(y):
            labels, codes = as_labels("y", y, n_rows)
            shares = labels.dtype.kind in "biuf" and labels[0] >= 0 and labels[-1] <= 1
            if len(labels) == 2 and not (shares and (labels % 1).any()):
                y, classes = codes, tuple(labels.tolist())
            elif not shares:
                # A number out of range, or else the rarest label, is the likeliest mistake.
                odd = (labels < 0) | (labels > 1) if labels.dtype.kind in "iuf" else -np.bincount(codes)
                row = odd[codes].argmax()
                advice = f" It is {labels[codes[row]]} at row {row}. For more classes, use family='multinomial'."
                raise ValueError(
                    f"y must hold two labels, or proportions from 0 to 1, but its values are {listed(labels)}."
                    + advice * (len(labels) > 2)
                )
        return super().read(y, n_rows, checks)[0], classes

    def check(self, y: Array, checks: Checks) -> None:
        checks.require("y", y, (y >= 0) & (y <= 1), "between 0 and 1", ("row",))

    def class_shares(self, y: Array) -> Array:
        return namespace(y).stack([1 - y, y], axis=1)

    def loss(self, eta: Array, y: Array) -> Array:
        xp = namespace(eta, y)
        saturated = y * log_or_zero(y) + (1 - y) * log_or_zero(1 - y)
        return xp.log1p(xp.exp(-abs(eta))) + xp.where(eta > 0, 1 - y, -y) * eta + saturated

    def slope(self, eta: Array, y: Array) -> Array:
        # By way of the less likely class, whose probability keeps its digits however small it is.
        xp = namespace(eta, y)
        odds = xp.exp(xp.where(eta > 0, -eta, eta))
        return xp.where(eta > 0, 1 - y - odds / (1 + odds), odds / (1 + odds) - y)

    def mean(self, eta: Array) -> Array:
        return self.slope(eta, 0)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        y, weights = sample
        return floored_log(y @ weights) - floored_log((1 - y) @ weights) - offset @ weights


class Poisson(Family):
    name = "poisson"

    def check(self, y: Array, checks: Checks) -> None:
        checks.require("y", y, y >= 0, "at least 0 for the Poisson family", ("row",))

    def loss(self, eta: Array, y: Array) -> Array:
        return self.mean(eta) - y - y * (eta - log_or_zero(y))

    def mean(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        return floored_log(sample.y @ sample.weights) - _log_mean_exp(offset, sample.weights)


class Gamma(Family):
    """With the log link."""

    name = "gamma"

    def check(self, y: Array, checks: Checks) -> None:
        checks.require("y", y, y > 0, "positive for the Gamma family", ("row",))

    def loss(self, eta: Array, y: Array) -> Array:
        xp = namespace(eta, y)
        return xp.expm1(xp.log(y) - eta) - (xp.log(y) - eta)

    def slope(self, eta: Array, y: Array) -> Array:
        return 1 - y * self.mean(-eta)

    def mean(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        return _log_mean_exp(namespace(sample.y).log(sample.y) - offset, sample.weights)


def _log_mean_exp(values: Array, weights: Array) -> Array:
    xp = namespace(values, weights)
    values = xp.where(weights > 0, values, -np.inf)
    return values.max() + xp.log(xp.exp(values - values.max()) @ weights)


SCALAR_FAMILIES = (Gaussian(), Binomial(), Poisson(), Gamma())
