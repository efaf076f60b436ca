"""What the Newton loop and the scores need from a family, with defaults for a loss that is a sum over rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, namespace
from jaxpenreg._checks import Checks, as_column

Classes = tuple[Any, ...] | None


class Sample(NamedTuple):
    """A (K, n) response with its (n,) weights."""

    y: Array
    weights: Array


@dataclass(frozen=True)
class Family:
    """The linear predictor `eta` is (..., K, n): K outputs, usually one, for each of n rows."""

    name: ClassVar[str]
    # The change in eta over which the curvature changes by a factor of about e at most.
    reach: ClassVar[float] = 1.0
    # The metrics that apply, beside the deviance.
    metrics: ClassVar[tuple[str, ...]] = ("mse", "mae")
    has_intercept: ClassVar[bool] = True
    # Whether `diagonal` is the whole Hessian.
    separable: ClassVar[bool] = True
    # Whether `null_intercept` is exact without an offset.
    knows_null: ClassVar[bool] = True

    @property
    def quadratic(self) -> bool:
        """Whether the curvature never changes, so that one Newton step is exact."""
        return self.reach == np.inf

    def read(self, y: Any, n_rows: int, checks: Checks) -> tuple[Array, Classes]:
        """A user's y as checked numbers, rows first, and the labels that they stand for."""
        y = as_column("y", y, n_rows)
        checks.finite("y", y)
        self.check(y, checks)
        return y, None

    def check(self, y: Array, checks: Checks) -> None:
        """Refuse finite values outside the family's range."""

    def narrowed(self, y: Array, dtype: Any) -> Array:
        """A concrete y in a form that survives rounding to `dtype`."""
        return y

    def outputs(self, y: Array) -> tuple[int, ...]:
        """The last axis of the coefficients: () or (K,)."""
        return tuple(y.shape[1:])

    def class_shares(self, y: Array) -> Array | None:
        """(n, classes) how much of each row belongs to each class, if there are classes."""
        return None

    def bind(self, y: Array, weights: Array) -> Any:
        """The `sample` that the methods below take."""
        return Sample(y.reshape(len(y), -1).T, weights)

    def loss(self, eta: Array, y: Array) -> Array:
        """Half the unit deviance."""
        raise NotImplementedError

    def slope(self, eta: Array, y: Array) -> Array:
        """The derivative of `loss`. This default holds for a canonical link."""
        return self.mean(eta) - y

    def mean(self, eta: Array) -> Array:
        """The prediction on the scale of y."""
        return eta

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        """(K,) intercepts at or near the best ones without features. The weights sum to 1."""
        return (sample.y - offset) @ sample.weights

    def tamed(self, eta: Array, weights: Array) -> Array:
        """`eta`, with 0 where a row of no weight might overflow. The rest are kept for derivatives in the weights."""
        return namespace(eta).where((weights > 0) | (abs(eta) < 30 * self.reach), eta, 0)

    def total(self, eta: Array, sample: Any) -> Array:
        return weighted(self.loss(eta, sample.y).sum(axis=-2), sample.weights).sum(axis=-1)

    def residual(self, eta: Array, sample: Any) -> Array:
        """Minus the gradient of `total`."""
        return -sample.weights * self.slope(eta, sample.y)

    def diagonal(self, eta: Array, sample: Any) -> Array:
        """The (K, n) diagonal of the Hessian of `total`, or a little more."""
        return -jax.jvp(lambda eta: self.residual(eta, sample), (eta,), (jnp.ones_like(eta),))[1]

    def hessian(self, eta: Array, sample: Any) -> Callable[[Array], Array]:
        """The product with the Hessian of `total`."""
        diagonal = self.diagonal(eta, sample)
        return lambda move: diagonal * move


def weighted(values: Array, weights: Array) -> Array:
    """`values * weights`. A row of zero weight may hold anything, even a loss that overflowed."""
    xp = namespace(values, weights)
    return xp.where((weights > 0) | xp.isfinite(values), values, 0) * weights


def log_or_zero(value: Array) -> Array:
    """The logarithm, to multiply by a factor that is 0 where `value` is."""
    return namespace(value).log(value + (value == 0))


def floored_log(value: Array) -> Array:
    """The logarithm of a share, finite even if the share is 0."""
    xp = namespace(value)
    return xp.log(xp.maximum(value, np.finfo(value.dtype).tiny ** 0.25))
