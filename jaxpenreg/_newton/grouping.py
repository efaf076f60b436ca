"""The penalty on (K, C) coefficients: each on its own, or each column's K together by their Euclidean norm."""

from collections.abc import Callable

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
        return jnp.where((coef * ahead).sum(axis=0) > 0, ahead, 0)
    return jnp.where(is_free(penalty, coef), jnp.clip(ahead, *penalty.piece(coef)), coef)


def separable(penalty: ElasticNet, point: Point) -> tuple[ElasticNet, Callable[[Array], Array]]:
    """A grouped penalty to second order at `point`, as an elastic net on reflected coefficients, and the reflection.

    The reflection is its own inverse. It puts each column's direction, or its pull's if it is zero, on the first axis.
    Along that axis the norm is an L1 term, and across it a ridge term of `l1 / norm`.
    """
    norm, first = sizes(point.coef, True), (jnp.arange(len(point.coef)) == 0)[:, None]
    way = jnp.where(norm > 0, point.coef, point.pull)
    way = jnp.where(sizes(way, True) > 0, way / nonzero(sizes(way, True)), first)
    sign = jnp.where(way[:1] < 0, -1, 1)
    mirror = (way + sign * first) / jnp.sqrt(1 + abs(way[:1]))

    def reflect(values: Array) -> Array:
        return sign * (mirror * (mirror * values).sum(axis=0) - values)

    kinked, largest = penalty.l1 > 0, jnp.finfo(norm.dtype).max ** 0.8
    room = jnp.where(kinked & ~first & (norm == 0), 0, penalty.upper)
    local = ElasticNet(
        penalty.l1 * first,
        penalty.l2 + jnp.where(first, 0, jnp.minimum(penalty.l1 / nonzero(norm), largest)),
        jnp.where(kinked & first, 0, -room),
        room,
    )
    return local, reflect
