"""Separable penalties: all that the solver knows about them, and the elastic net."""

from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp

from jaxpenreg._arrays import Array, namespace, nonzero


class Penalty(Protocol):
    """A pytree of per-coordinate arrays: a convex, piecewise quadratic function of each coefficient.

    Throughout, `pull` is minus the gradient of the smooth loss.
    """

    @property
    def l1(self) -> Array:
        """The slope that the penalty has at least, everywhere away from zero."""

    @property
    def l2(self) -> Array:
        """The penalty's curvature."""

    def at(self, lam: Array) -> Self:
        """This penalty times `lam`. At infinity, it holds every penalized coefficient at zero, up to rounding."""

    def minimiser(self, linear: Array, curvature: Array) -> Array:
        """The proximal step: the `b` that minimises `curvature * b**2 / 2 - linear * b + penalty(b)`."""

    def violation(self, coef: Array, pull: Array) -> Array:
        """The signed distance from the optimality condition: positive where `coef` should rise."""

    def piece(self, coef: Array) -> tuple[Array, Array]:
        """The ends of the smooth piece around `coef`. At a kink or a bound, one end is `coef`."""

    def entry_levels(self, coef: Array, pull: Array) -> Array:
        """The multiple of this penalty below which `pull` would move each coefficient off zero, or else 0."""


def is_free(penalty: Penalty, coef: Array) -> Array:
    """Where the coefficients are at neither a kink nor a bound."""
    low, high = penalty.piece(coef)
    return (low < coef) & (coef < high)


def soft_threshold(value: Array, threshold: Array) -> Array:
    return value - jnp.minimum(jnp.maximum(value, -threshold), threshold)


class ElasticNet(NamedTuple):
    """`l1 * |b| + l2 * b**2 / 2` on `lower <= b <= upper`. Implements `Penalty`."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    def at(self, lam: Array) -> "ElasticNet":
        # Far beyond any pull, and still safe to multiply.
        largest = jnp.finfo(self.l1.dtype).max ** 0.8
        lam = jnp.minimum(lam, jnp.finfo(self.l1.dtype).max)
        return self._replace(l1=jnp.minimum(lam * self.l1, largest), l2=jnp.minimum(lam * self.l2, largest))

    def minimiser(self, linear: Array, curvature: Array) -> Array:
        unbounded = soft_threshold(linear, self.l1) / (curvature + self.l2)
        return jnp.minimum(jnp.maximum(unbounded, self.lower), self.upper)

    def violation(self, coef: Array, pull: Array) -> Array:
        net = pull - self.l2 * coef
        rise = net - jnp.where(coef < 0, -self.l1, self.l1)
        fall = net - jnp.where(coef > 0, self.l1, -self.l1)
        can_rise = (rise > 0) & (coef < self.upper)
        can_fall = (fall < 0) & (coef > self.lower)
        return jnp.where(can_rise, rise, jnp.where(can_fall, fall, 0))

    def piece(self, coef: Array) -> tuple[Array, Array]:
        kinked = self.l1 > 0
        return jnp.where(kinked & (coef >= 0), 0, self.lower), jnp.where(kinked & (coef <= 0), 0, self.upper)

    def entry_levels(self, coef: Array, pull: Array) -> Array:
        xp = namespace(coef, pull, self.l1)
        return xp.where((coef == 0) & (self.l1 > 0), abs(self.with_room(pull)) / nonzero(self.l1), 0)

    def with_room(self, pull: Array) -> Array:
        """`pull` on coefficients at zero, or 0 where a bound of zero stands in its way."""
        xp = namespace(pull, self.l1)
        return xp.where(xp.where(pull > 0, self.upper > 0, self.lower < 0), pull, 0)
