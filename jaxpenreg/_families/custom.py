"""A user's own loss, with derivatives from JAX."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, namespace
from jaxpenreg._families.base import Family


class Loss(Protocol):
    """What `family=` takes beside a name: any object with this method.

    It may also have `mean(eta)`, which turns the linear predictor into a prediction of y. By default they are the same.
    """

    def loss(self, eta: jax.Array, y: jax.Array) -> jax.Array:
        """Half the unit deviance, elementwise, in `jax.numpy`: convex and differentiable in `eta`, and at least 0."""


@dataclass(frozen=True)
class Custom(Family):
    name, reach, knows_null = "custom", 0.0, False
    given: Any = field(compare=False)
    # What the object computes now. Compiled code is looked up by this, so a changed parameter never meets stale code.
    program: tuple[Any, ...] = field(repr=False)

    @classmethod
    def wrap(cls, given: Any) -> "Custom":
        given, pair = copy.copy(given), np.ones(2)
        mean = getattr(given, "mean", lambda eta: eta)
        with jax.enable_x64(True), jax.core.eval_context():
            traced = jax.make_jaxpr(lambda eta, y: (given.loss(eta, y), mean(eta)))(pair, pair)
        if traced.out_avals[0].shape != pair.shape:
            raise ValueError("family.loss(eta, y) must return one loss for each element of eta, not their sum.")
        return cls(given, (str(traced), *(np.asarray(constant).tobytes() for constant in traced.consts)))

    def loss(self, eta: Array, y: Array) -> Array:
        return _like_arguments(self.given.loss, eta, y)

    def slope(self, eta: Array, y: Array) -> Array:
        return _like_arguments(jax.grad(lambda eta, y: self.given.loss(eta, y).sum()), eta, y)

    def mean(self, eta: Array) -> Array:
        return _like_arguments(self.given.mean, eta) if hasattr(self.given, "mean") else eta

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        # The link is unknown, unless there is none.
        start = super().null_intercept(sample, offset)
        return 0 * start if hasattr(self.given, "mean") else start


def _like_arguments(function: Callable[..., Array], *arrays: Array) -> Array:
    """Call a function written in `jax.numpy`. NumPy arguments give a NumPy result in float64."""
    if namespace(*arrays) is jnp:
        return function(*jnp.broadcast_arrays(*arrays))
    with jax.enable_x64(True), jax.core.eval_context():
        return np.asarray(function(*map(jnp.asarray, np.broadcast_arrays(*arrays))))
