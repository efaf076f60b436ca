"""Forward stepwise selection."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._greedy.basis import Basis, can_enter, empty_basis, toggle
from jaxpenreg._greedy.lane import Lane, Room, Trail, at_least_squares, blank_rows, empty_ledger, first_largest
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import after, get, put


class _Walk(NamedTuple):
    basis: Basis
    point: Point
    columns: Array  # No column leaves, so a column's place is the number of columns before it.
    rows: Array


def stepwise(lane: Lane, room: Room) -> Trail:
    """Add the column that lowers the residual sum of squares most, until none lowers it."""

    def gains(walk: _Walk) -> Array:
        coef, pull = walk.point
        useful = can_enter(lane, walk.basis) & (abs(pull) > rounding_level(abs(coef).sum()))
        return jnp.where(useful, pull * pull / walk.basis.unexplained, 0)

    def add(carry: tuple[_Walk, Array]) -> tuple[_Walk, Array]:
        walk, gain = carry
        # Of those that tie up to rounding, the first: duplicates, or all of them at the step that fits every row.
        column, _ = first_largest(gain >= gain.max() * (1 - jnp.finfo(gain.dtype).eps ** 0.5))
        (coef, pull), place = walk.point, walk.basis.size
        basis, vector, _ = toggle(lane, walk.basis, column, place, leaving=np.False_)
        # The residual is orthogonal to the old span, so refitting takes one move along the new unit vector.
        length = get(pull, column) * get(vector.coef, place)
        coef += length * vector.coef
        point = Point(jnp.where(abs(coef) > rounding_level(abs(coef).sum()), coef, 0), pull - length * vector.products)
        walk = _Walk(
            basis,
            point,
            put(walk.columns, place, column),
            put(walk.rows, after(basis.size, basis.rows[0, 0]), point.coef),
        )
        return walk, gains(walk)

    def going(carry: tuple[_Walk, Array]) -> Array:
        return (carry[0].basis.size < lane.max_steps) & (carry[1] > 0).any()

    rows, lambdas = blank_rows(lane, room)
    start = _Walk(empty_basis(lane, room), Point(rows[0], lane.linear), empty_ledger(lane, room).columns, rows)
    end, _ = lax.while_loop(going, add, (start, gains(start)))
    exact = (end.basis.size == lane.max_steps) | at_least_squares(end.point)
    return Trail(end.rows, lambdas, end.columns, end.basis.size, np.True_, exact)
