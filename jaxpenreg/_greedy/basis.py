"""An orthonormal basis of the active columns' span, updated as they enter and leave."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._greedy.lane import Lane, Room
from jaxpenreg._solver.rows import Index, after, get, put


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


def toggle(lane: Lane, basis: Basis, column: Array, place: Array, leaving: Array) -> tuple[Basis, Vector, Array]:
    """Add `column` to the span, or remove it.

    If an entering column proves to depend on the others, the last value is false and the vector is 0.
    """
    split = len(lane.columns.matrix)
    weights = lane.columns.overlaps(basis.rows, column, split + place, leaving)

    def add(i: Array, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weight = get(weights, i)
        return totals[0] + weight * get(basis.rows, i), totals[1] + weight * weight, weight

    zeros = jnp.zeros(basis.rows.shape[1], weights.dtype)
    combined, square, last_weight = lax.fori_loop(Index(0), basis.size, add, (zeros, zeros[0], zeros[0]))

    # Under `vmap`, finished lanes come here too, perhaps with an empty basis.
    last = after(jnp.maximum(basis.size, 1) - 1, square)
    is_place = jnp.arange(len(zeros), dtype=Index) == split + place
    own = jnp.pad(lane.columns.image(after(column, square)), (0, len(zeros) - split)) + is_place

    # To enter: the new vector is the column less its projection. The rounding in its length grows with the
    # coefficients that it needs.
    independent = 1 - square > 8 * jnp.finfo(square.dtype).eps * (1 + combined[split:] @ combined[split:])
    # To leave: a Householder reflection leaves the column in the last vector alone.
    length = jnp.copysign(jnp.sqrt(square), last_weight)
    scale = jnp.where(
        leaving, 1 / (square + length * last_weight), independent * lax.rsqrt(jnp.where(independent, 1 - square, 1))
    )
    row = scale * jnp.where(leaving, combined + length * get(basis.rows, last), own - combined)
    row = jnp.where(leaving & is_place, 1, row)

    def reflect(i: Array, rows: Array) -> Array:
        return put(rows, i, get(rows, i) - get(weights, i) * row)

    changed = jnp.where(leaving, combined / length, row)
    vector = Vector(changed[split:], lane.columns.products(changed[:split]))
    rows = lax.fori_loop(Index(0), after(last, vector.products[0]) * leaving, reflect, basis.rows)
    slot = jnp.where(leaving, last, basis.size)
    rows = put(rows, slot, changed)
    unexplained = basis.unexplained + jnp.where(leaving, 1, -1) * vector.products**2
    unexplained = jnp.where(~leaving & (jnp.arange(len(unexplained), dtype=Index) == column), 0, unexplained)
    return Basis(rows, slot + (independent & ~leaving), unexplained), vector, leaving | independent
