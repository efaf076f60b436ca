"""Least-angle regression (Efron, Hastie, Johnstone and Tibshirani 2004), and its lasso form."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._greedy.basis import Basis, can_enter, empty_basis, toggle
from jaxpenreg._greedy.lane import (
    Lane,
    Ledger,
    Room,
    Trail,
    at_least_squares,
    blank_rows,
    empty_ledger,
    enrol,
    first_largest,
)
from jaxpenreg._solver.certificate import damping, rounding_level
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import Index, after, get, put


class _Active(NamedTuple):
    basis: Basis
    ledger: Ledger
    pulls: Array  # By place: each active column's pull over lambda, or 0.
    velocity: Point  # How the coefficients and pulls change as lambda falls.


class _Walk(NamedTuple):
    active: _Active
    point: Point
    lam: Array
    n_steps: Array
    n_events: Array
    rows: Array
    lambdas: Array


def _turn(lane: Lane, active: _Active, column: Array, pull: Array, leaving: Array) -> tuple[_Active, Array]:
    """Let `column` leave, or enter with this pull over lambda. The last value says whether it did."""
    ledger, place = enrol(active.ledger, column)
    basis, vector, happened = toggle(lane, active.basis, column, place, leaving)
    is_place = jnp.arange(len(active.pulls), dtype=Index) == place
    pulls = jnp.where(is_place & happened & ~leaving, pull, active.pulls)
    share = jnp.where(leaving, -1, 1) * (vector.coef @ pulls)
    coef, pulls = (
        jnp.where(is_place & leaving, 0, array) for array in (active.velocity.coef + share * vector.coef, pulls)
    )
    return _Active(basis, ledger, pulls, Point(coef, active.velocity.pull - share * vector.products)), happened


def _entry_falls(lane: Lane, walk: _Walk, floor: Array) -> tuple[Array, Array]:
    """How far lambda must fall until each column's pull reaches the active ones', or infinity; and its sign then."""
    # The active pulls shrink to zero, so another pull meets them on the side where it would end up.
    sign = jnp.where(walk.point.pull + walk.lam * walk.active.velocity.pull < 0, -1, 1).astype(floor.dtype)
    gap = walk.lam * lane.factor - sign * walk.point.pull
    rate = lane.factor + sign * walk.active.velocity.pull
    fall = jnp.where(gap > floor, gap, 0) / rate
    # A column that only keeps pace, or that arrives as its pull vanishes, never has to enter.
    arrives = (rate > damping(rate.dtype) * lane.factor) & ((walk.lam - fall) * lane.factor > floor)
    return jnp.where(arrives & can_enter(lane, walk.active.basis), fall, np.inf), sign


def lars(lane: Lane, room: Room, *, lasso: bool) -> Trail:
    """Follow the path from knot to knot. Tied events are taken one by one at the same lambda, and share a knot."""

    def event(walk: _Walk) -> _Walk:
        active, (coef, pull), velocity = walk.active, walk.point, walk.active.velocity
        floor = rounding_level(abs(coef).sum())
        falls, signs = _entry_falls(lane, walk, floor)
        column, nearest = first_largest(-falls)
        fall = jnp.minimum(-nearest, walk.lam)
        side = get(signs, column) * get(lane.factor, column)

        leaving, shrinking = np.False_, lasso & (velocity.coef * jnp.sign(active.pulls) < 0)
        if lasso:
            falls = jnp.where(abs(coef) > floor, abs(coef), 0) / abs(velocity.coef)
            # A coefficient that reaches zero just as the path ends does so without a knot of its own.
            leaves = shrinking & ((walk.lam - falls) * abs(velocity.coef) > floor)
            place, nearest = first_largest(-jnp.where(leaves, falls, np.inf))
            leaving, fall = -nearest <= fall, jnp.minimum(-nearest, fall)
            column = jnp.where(leaving, get(active.ledger.columns, place), column)
        # The path's end needs no turn. Rather than branch, it makes one that nothing uses, with a column in the ledger.
        ending = fall >= walk.lam
        column = jnp.where(ending, active.ledger.columns[0], column)
        active, happened = _turn(lane, active, column, side, leaving)
        happened |= ending

        fall *= happened
        coef += fall * velocity.coef
        coef = jnp.where((abs(coef) <= floor) | (shrinking & (active.pulls == 0)), 0, coef)
        lam = walk.lam - fall
        n_steps = walk.n_steps + (lam < walk.lam)
        rows, lambdas = put(walk.rows, after(n_steps, active.basis.rows[0, 0]), coef), put(walk.lambdas, n_steps, lam)
        return _Walk(active, Point(coef, pull + fall * velocity.pull), lam, n_steps, walk.n_events + 1, rows, lambdas)

    def unfinished(walk: _Walk) -> Array:
        return (walk.lam > lane.least_lambda) & (walk.n_steps < lane.max_steps)

    def going(walk: _Walk) -> Array:
        has_room = (walk.active.ledger.size < room.entries) | (room.entries >= len(lane.linear))
        # Only ties that went round in a circle could use up the events.
        return (
            unfinished(walk)
            & has_room
            & (walk.n_steps < room.steps)
            & (walk.n_events < 4 * (room.steps + len(lane.linear)))
        )

    rows, lambdas = blank_rows(lane, room)
    pull = jnp.where(abs(lane.linear) > rounding_level(lambdas[0]), abs(lane.linear), 0)
    lam = jnp.max(pull / nonzero(lane.factor))
    active = _Active(empty_basis(lane, room), empty_ledger(lane, room), rows[0], Point(rows[0], jnp.zeros_like(pull)))
    start = _Walk(active, Point(rows[0], lane.linear), lam, Index(0), Index(0), rows, lambdas.at[0].set(lam))
    end = lax.while_loop(going, event, start)
    exact = (end.lam > 0) | at_least_squares(end.point)
    return Trail(end.rows, end.lambdas, end.active.ledger.columns, end.n_steps, ~unfinished(end), exact)
