"""What every greedy method is given, and what it gives back."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg._design.columns import Columns
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import Index, get, put


class Lane(NamedTuple):
    """One training set, with columns and response at unit spread."""

    columns: Columns
    linear: Array  # (p,): the columns' inner products with the response.
    factor: Array  # (p,): each column's L1 penalty at lambda 1, or 0 for a column left out.
    step: Array  # (p,): how far a stagewise step moves each coefficient.
    least_lambda: Array  # LARS stops at the first knot at or below this.
    max_steps: Array
    rank: Array  # The most columns that can be independent.


class Room(NamedTuple):
    """Static capacities."""

    steps: int
    rank: int
    entries: int


class Ledger(NamedTuple):
    """Gives each column that enters a place. Coefficients are kept by place, so their cost does not grow with p."""

    columns: Array  # By place. Unused places hold p, and their coefficients are 0.
    places: Array  # By column: its place plus 1, or 0.
    size: Array


def empty_ledger(lane: Lane, room: Room) -> Ledger:
    return Ledger(jnp.full(room.entries, len(lane.linear), Index), jnp.zeros(len(lane.linear), Index), Index(0))


def enrol(ledger: Ledger, column: Array) -> tuple[Ledger, Array]:
    """The ledger with `column` in it, and that column's place."""
    known = get(ledger.places, column)
    place = jnp.where(known == 0, ledger.size, known - 1)
    return Ledger(
        put(ledger.columns, place, column), put(ledger.places, column, place + 1), ledger.size + (known == 0)
    ), place


class Trail(NamedTuple):
    """Rows 0 to `n_steps` of a path, with coefficients by place. Row 0 is the null model."""

    coef: Array
    lambdas: Array
    columns: Array
    n_steps: Array
    finished: Array  # False if a capacity ran out first.
    exact: Array  # False if the path should have ended at least squares, and did not.


def at_least_squares(point: Point) -> Array:
    """False when a column that passed for a duplicate still has more pull than rounding could explain."""
    return abs(point.pull).max() <= 1000 * rounding_level(abs(point.coef).sum())


def blank_rows(lane: Lane, room: Room) -> tuple[Array, Array]:
    """A trail's coefficients and lambdas before any step."""
    return jnp.zeros((room.steps + 1, room.entries), lane.linear.dtype), jnp.zeros(room.steps + 1, lane.linear.dtype)


def first_largest(values: Array) -> tuple[Array, Array]:
    """The position of the first largest value, and that value."""
    index = jnp.argmax(values).astype(np.uint32)
    return index, get(values, index)
