"""Several classes, with one linear predictor for each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._checks import Checks, as_floats, as_labels, listed
from jaxpenreg._families.base import Classes, Family, floored_log, log_or_zero

# Labels with more values than this are all but certainly measurements or identifiers.
MAX_CLASSES = 1000


class Multinomial(Family):
    name, metrics, separable = "multinomial", ("mse", "mae", "misclassification"), False

    def read(self, y: Any, n_rows: int, checks: Checks) -> tuple[Array, Classes]:
        if is_traced(y) or np.shape(y)[1:] > (1,):
            names, y = getattr(y, "columns", None), as_floats("y", y)
            if y.ndim != 2 or len(y) != n_rows or y.shape[1] < 2:
                raise ValueError(
                    f"A traced or 2-D y must be one-hot, with {n_rows} rows and a column for each class, "
                    f"but has shape {y.shape}."
                )
            rule = "between 0 and 1 (divide counts by their row's total, and pass the totals as weights)"
            checks.require("y", y, (y >= 0) & (y <= 1), rule, ("row", "column"))
            sums = y.sum(axis=1)
            checks.require("The sum of each row of y", sums, abs(sums - 1) < 1e-5, "1", ("row",))
            return y / sums[:, None], tuple(range(y.shape[1]) if names is None else np.array(list(names)).tolist())
        labels, codes = as_labels("y", y, n_rows)
        if not 2 <= len(labels) <= MAX_CLASSES or (labels.dtype.kind == "f" and (labels != labels.round()).any()):
            raise ValueError(
                f"y must hold from 2 to {MAX_CLASSES} class labels, as text or whole numbers, "
                f"but its values are {listed(labels)}."
            )
        return np.eye(len(labels))[codes], tuple(labels.tolist())

    def class_shares(self, y: Array) -> Array:
        return y

    def loss(self, eta: Array, y: Array) -> Array:
        xp = namespace(eta, y)
        eta = eta - eta.max(axis=-2, keepdims=True)
        return y * (log_or_zero(y) - eta + xp.log(xp.exp(eta).sum(axis=-2, keepdims=True)))

    def slope(self, eta: Array, y: Array) -> Array:
        likeliest = _likeliest(eta)
        others = (self.mean(eta) - y) * ~likeliest
        return others - likeliest * others.sum(axis=-2, keepdims=True)

    def mean(self, eta: Array) -> Array:
        odds = namespace(eta).exp(eta - eta.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        return floored_log(sample.y @ sample.weights) - offset @ sample.weights

    def diagonal(self, eta: Array, sample: Any) -> Array:
        mean = self.mean(eta)
        return sample.weights * mean * (1 - mean)

    def hessian(self, eta: Array, sample: Any) -> Callable[[Array], Array]:
        mean, likeliest = self.mean(eta), _likeliest(eta)

        def product(move: Array) -> Array:
            move = move - (likeliest * move).sum(axis=0)
            return sample.weights * mean * (move - (mean * move).sum(axis=0))

        return product


def _likeliest(eta: Array) -> Array:
    """Marks each row's most likely class. Its probability is too near 1 to keep its digits, so it is worked round."""
    return namespace(eta).arange(eta.shape[-2])[:, None] == eta.argmax(axis=-2, keepdims=True)
