"""An orthonormal basis of the active columns' span, updated as they enter and leave."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._greedy.lane import Lane, Room
from jaxpenreg._solver.rows import Index, get, put, reduce_together


class Basis(NamedTuple):
    rows: Array  # The first `size` rows are unit vectors: an image, then the coefficients (by place) that give it.
    size: Array
    unexplained: Array  # (p,): each column's squared distance from the span.


class Vector(NamedTuple):
    """The unit vector that the span gained or lost."""

    coef: Array
    products: Array


def empty_basis(lane: Lane, room: Room) -> Basis:
    rows = jnp.zeros((room.rank, len(lane.columns.matrix) + room.entries), lane.linear.dtype)
    return Basis(rows, Index(0), (lane.factor > 0).astype(rows.dtype))


def can_enter(lane: Lane, basis: Basis) -> Array:
    """Which columns lie outside the span by more than rounding, as far as is known."""
    return (basis.unexplained > 16 * jnp.finfo(basis.rows.dtype).eps) & (basis.size < lane.rank)


def _combine(basis: Basis, weights: Array) -> tuple[Array, Array]:
    """The combination of the basis with these weights, and its squared length."""

    def add(i: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        weight = get(weights, i)
        return totals[0] + weight * get(basis.rows, i), totals[1] + weight * weight

    zeros = jnp.zeros(basis.rows.shape[1], weights.dtype)
    return lax.fori_loop(Index(0), basis.size, add, (zeros, zeros[0]))


def _vector(lane: Lane, row: Array) -> Vector:
    split = len(lane.columns.matrix)
    return Vector(row[split:], lane.columns.products(row[:split]))


def add_column(lane: Lane, basis: Basis, column: Array, place: Array) -> tuple[Basis, Vector, Array]:
    """Extend the span by `column`. If it proves to depend on the others, the last value is false and the vector 0."""
    split = len(lane.columns.matrix)
    projection, square = _combine(basis, lane.columns.overlaps(basis.rows, column))
    unit = jnp.arange(basis.rows.shape[1] - split, dtype=Index) == place
    rest = jnp.concatenate([lane.columns.image(column), unit.astype(square.dtype)]) - projection
    (size,) = reduce_together([rest[split:] ** 2], [])
    # The distance's rounding grows with the coefficients that the column would need.
    independent = 1 - square > 8 * jnp.finfo(square.dtype).eps * size
    row = rest * jnp.where(independent, lax.rsqrt(1 - square), 0)
    vector = _vector(lane, row)
    unexplained = put(basis.unexplained - vector.products**2, column, jnp.zeros_like(square))
    return Basis(put(basis.rows, basis.size, row), basis.size + independent, unexplained), vector, independent


def drop_column(lane: Lane, basis: Basis, place: Array) -> tuple[Basis, Vector]:
    """Shrink the span by the column at `place`: reflect the basis so that only its last vector uses that column."""
    # Under `vmap` this also runs, to no effect, on lanes whose basis is empty.
    position, last = len(lane.columns.matrix) + place, jnp.maximum(basis.size, 1) - 1
    weights = lax.dynamic_index_in_dim(basis.rows, position, 1, keepdims=False)
    lost, square = _combine(basis, weights)
    length = jnp.copysign(jnp.sqrt(square), get(weights, last))
    mirror = (lost + length * get(basis.rows, last)) / (square + length * get(weights, last))
    mirror = put(mirror, position, jnp.ones_like(square))
    rows = lax.fori_loop(
        Index(0), last, lambda i, rows: put(rows, i, get(rows, i) - get(weights, i) * mirror), basis.rows
    )
    vector = _vector(lane, lost / length)
    return Basis(rows, last, basis.unexplained + vector.products**2), vector
