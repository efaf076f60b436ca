"""Forward stagewise regression with a fixed step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._greedy.lane import Lane, Ledger, Room, Trail, blank_rows, empty_ledger, enrol, first_largest
from jaxpenreg._solver.certificate import damping, rounding_level
from jaxpenreg._solver.rows import Index, after, get, put


class _Walk(NamedTuple):
    pull: Array
    ledger: Ledger
    counts: Array  # Net steps by place. Counting them keeps a coefficient that comes back to zero exact.
    rows: Array
    owners: Array  # Few columns take most steps, so their products are kept: the column in each slot,
    products: Array  # and that column's products.


def stagewise(lane: Lane, room: Room) -> Trail:
    """Move the coefficient with the strongest pull by one step, `lane.max_steps` times."""

    def move(index: Array, walk: _Walk) -> _Walk:
        strengths = abs(walk.pull) / nonzero(lane.factor)
        # Among columns that tie up to rounding, such as duplicates, the first.
        column, _ = first_largest(strengths >= strengths.max() * (1 - damping(strengths.dtype)))
        pull = get(walk.pull, column)
        sign = jnp.sign(pull) * (abs(pull) > rounding_level(jnp.zeros_like(pull)))
        ledger, place = enrol(walk.ledger, column)
        counts = put(walk.counts, place, get(walk.counts, place) + sign)
        slot = place % len(walk.owners)
        products = lax.cond(
            get(walk.owners, slot) == column,
            lambda: walk.products,
            lambda: put(walk.products, slot, lane.columns.products(lane.columns.image(column))),
        )
        pull = walk.pull - sign * get(lane.step, column) * get(products, slot)
        return _Walk(
            pull,
            ledger,
            counts,
            put(walk.rows, after(index + 1, pull[0]), counts),
            put(walk.owners, slot, column),
            products,
        )

    rows, lambdas = blank_rows(lane, room)
    ledger, slots = empty_ledger(lane, room), min(room.rank, room.entries, 64)
    products = jnp.zeros((slots, len(lane.linear)), rows.dtype)
    end = lax.fori_loop(
        Index(0), lane.max_steps, move, _Walk(lane.linear, ledger, rows[0], rows, ledger.columns[:slots], products)
    )
    return Trail(
        end.rows * lane.step[end.ledger.columns], lambdas, end.ledger.columns, lane.max_steps, np.True_, np.True_
    )
