"""The penalty on (K, C) coefficients: each on its own, or each column's K together by their Euclidean norm."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._penalties import ElasticNet, is_free
from jaxpenreg._solver.problem import Point


def sizes(values: Array, grouped: bool) -> Array:
    """What the L1 term weighs: (..., K, C) absolute values, or (..., 1, C) norms."""
    return namespace(values).sqrt((values * values).sum(axis=-2, keepdims=True)) if grouped else abs(values)


def change(penalty: ElasticNet, old: Array, new: Array, grouped: bool) -> Array:
    """How much the penalty rises from `old` to `new`, to the digits of their difference."""
    squares = (new - old) * (new + old)
    if grouped:
        rise = squares.sum(axis=0, keepdims=True) / nonzero(sizes(new, True) + sizes(old, True))
    else:
        rise = abs(new) - abs(old)
    return (penalty.l1 * rise).sum() + (penalty.l2 * squares).sum() / 2


def held_on_piece(penalty: ElasticNet, coef: Array, ahead: Array, grouped: bool) -> Array:
    """`ahead`, as far as it keeps the zeros, signs and bounds of `coef`."""
    if grouped:
        return jnp.where((coef * ahead).sum(axis=0) > 0, jnp.clip(ahead, penalty.lower, penalty.upper), 0)
    return jnp.where(is_free(penalty, coef), jnp.clip(ahead, *penalty.piece(coef)), coef)


def unconstrained(penalty: ElasticNet, coef: Array, grouped: bool) -> Array:
    """Where neither a kink nor a bound holds the coefficients."""
    if not grouped:
        return is_free(penalty, coef)
    return ((sizes(coef, True) > 0) | (penalty.l1 == 0)) & (penalty.lower < coef) & (coef < penalty.upper)


class Local(NamedTuple):
    """A penalty near one point, as an elastic net on reflected coefficients plus a quadratic that joins the loss."""

    penalty: ElasticNet
    coef: Array  # The point, reflected.
    reflect: Callable[[Array], Array] = lambda values: values  # Its own inverse.
    bend: Callable[[Array], Array] = jnp.zeros_like  # The quadratic's gradient, which is zero at `coef`.
    on_axis: Array = False  # The groups whose length is their first coefficient.


def separable(penalty: ElasticNet, point: Point, bounded: bool) -> Local:
    """A grouped penalty to second order at `point`.

    The reflection puts each column's direction, or its pull's if it is zero, on the first axis. Along that axis the
    norm is an L1 term, and across it a ridge term of `l1 / norm`.
    """
    norm, first = sizes(point.coef, True), (jnp.arange(len(point.coef)) == 0)[:, None]
    way = jnp.where(norm > 0, point.coef, penalty.with_room(point.pull))
    way = jnp.where(sizes(way, True) > 0, way / nonzero(sizes(way, True)), first)
    sign = jnp.where(way[:1] < 0, -1, 1)
    mirror = (way + sign * first) / jnp.sqrt(1 + abs(way[:1]))

    def reflect(values: Array) -> Array:
        return sign * (mirror * (mirror * values).sum(axis=0) - values)

    kinked, stiffness = penalty.l1 > 0, jnp.minimum(penalty.l1 / nonzero(norm), jnp.finfo(norm.dtype).max ** 0.8)
    room = jnp.where(kinked & ~first & (norm == 0), 0, penalty.upper)
    net = ElasticNet(penalty.l1 * first, penalty.l2 + stiffness * ~first, jnp.where(kinked & first, 0, -room), room)
    local = Local(net, norm * first, reflect, on_axis=kinked)
    return _within_bounds(local, penalty, point, way, stiffness) if bounded else local


def _within_bounds(local: Local, penalty: ElasticNet, point: Point, way: Array, stiffness: Array) -> Local:
    """A reflection would tilt the bounds, so only groups that enter or leave keep it, and they move along their axis.

    The others split their L1 term among their coefficients, and the ridge term across `way` joins the loss.
    """
    norm, first = local.coef[:1], (jnp.arange(len(way)) == 0)[:, None]
    # This takes in a small group that points the wrong way. Turning it would only shrink it, step after step.
    leaving = (way * point.pull).sum(axis=0) + norm < penalty.l1
    on_axis = local.on_axis & ((norm == 0) | leaving)
    nearest = jnp.where(way == 0, jnp.inf, jnp.where(way > 0, penalty.upper, penalty.lower) / way).min(axis=0)
    # Stopping well short leaves the bound to a later step, which meets it exactly.
    axis = local.penalty._replace(lower=jnp.zeros_like(way), upper=jnp.where(first, jnp.maximum(nearest / 2, norm), 0))
    split = penalty._replace(l1=penalty.l1 * abs(way))
    net = ElasticNet(*(jnp.where(on_axis, *pair) for pair in zip(axis._replace(l2=penalty.l2), split, strict=True)))
    return Local(
        net,
        jnp.where(on_axis, local.coef, point.coef),
        lambda values: jnp.where(on_axis, local.reflect(values), values),
        lambda values: stiffness * ~on_axis * (values - way * (way * values).sum(axis=0)),
        on_axis,
    )
