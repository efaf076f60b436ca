"""Loops over chosen rows of a square matrix, whose cost follows the support and not its capacity."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array

Carry = TypeVar("Carry")

# Unsigned, so that indexing compiles to no wrap-around test.
Index = np.uint32
# The rows that `combine` adds in one step, which spares loading and storing the total for each.
_ABREAST = Index(4)


class Rows(NamedTuple):
    """The chosen rows are `indices[:size]`, in rising order."""

    indices: Array
    size: Array


def put(array: Array, index: Array, value: Array) -> Array:
    """`array.at[index].set(value)` without the bounds test of a scatter."""
    return lax.dynamic_update_index_in_dim(array, value, index, 0)


def get(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False)


def choose(mask: Array, wanted: Array = True) -> Rows:
    """List the rows where `mask` holds. On a CPU this loop is five times as fast as `jnp.nonzero`."""

    def append(row: Array, rows: Rows) -> Rows:
        return Rows(put(rows.indices, rows.size, row.astype(Index)), rows.size + get(mask, row).astype(Index))

    return lax.fori_loop(Index(0), Index(len(mask)) * wanted, append, Rows(jnp.zeros(len(mask), Index), Index(0)))


def for_rows(rows: Rows, visit: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    return lax.fori_loop(Index(0), rows.size, lambda k, carry: visit(get(rows.indices, k), carry), carry)


def combine(row: Callable[[Array], Array], weights: Array, rows: Rows, start: Array = None) -> Array:
    """The sum of `weights[j] * row(j)` over `rows`, added to `start` or to zeros like `weights`."""

    def add(step: Array, total: Array) -> Array:
        for place in (_ABREAST * step + Index(k) for k in range(_ABREAST)):
            j = get(rows.indices, lax.min(place, rows.size - 1))
            total += get(weights, j) * (place < rows.size) * row(j)
        return total

    start = jnp.zeros_like(weights) if start is None else start
    return lax.fori_loop(Index(0), (rows.size + (_ABREAST - 1)) // _ABREAST, add, start)


def reduce_together(sums: list[Array], maxima: list[Array]) -> list[Array]:
    """The sum of each of `sums`, then the largest of 0 and each of `maxima`.

    One loop for them all runs and compiles twice as fast as separate reductions.
    """

    def join(left: list[Array], right: list[Array]) -> list[Array]:
        pairs = list(zip(left, right, strict=True))
        return [a + b for a, b in pairs[: len(sums)]] + [lax.select(a > b, a, b) for a, b in pairs[len(sums) :]]

    terms = sums + maxima
    return lax.reduce(terms, [np.zeros((), term.dtype) for term in terms], join, (0,))


def after(index: Array, value: Array) -> Array:
    """`index`, but not before the number `value` is known.

    XLA makes one kernel of a loop only if its uses of large matrices form a chain. Where two are independent, it
    schedules every operation on its own, which is far slower. This adds the missing link.
    """
    return index + jnp.isnan(value)
