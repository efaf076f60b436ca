"""Coordinate descent on sparse columns, which updates the rows in place of a Gram.

Where it does well it needs half the work of conjugate gradients. It leaves them the rest, and the last word.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._design.compressed import Compressed, Span
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.problem import Point, decrease
from jaxpenreg._solver.rows import Index, after, choose, for_rows, get, put, reduce_together

_MOST_SWEEPS, _MOST_MOMENTUM = 64, 20
# A column at zero is swept if its pull is this share of what would move it.
_NEAR = 0.97


class _Place(NamedTuple):
    """Coefficients. Their move from the start changes the weighted predictor by `raw - shift * weights`."""

    coef: Array
    raw: Array
    shift: Array
    total: Array  # The sum of `raw`.


class _Sweep(NamedTuple):
    place: _Place
    moves: Array
    square: Array  # The moves' sum of squares.
    overlap: Array  # Their product with the moves of the sweep before.
    largest: Array


class _Column(NamedTuple):
    span: Span
    penalty: Penalty
    pull: Array  # At the start.
    factor: Array
    shift: Array
    sum: Array  # Under the rows' weights.
    raw_sum: Array  # The same without the shift.


class Sweeper:
    """For the Gram of `columns` under the rows' (n,) `weights`, whose diagonal is 1."""

    def __init__(self, columns: Compressed, weights: Array) -> None:
        self._columns, self._weights = columns, weights
        self._sums = columns.pull(weights[None])[0]
        self._raw_sums = self._sums + columns.shift * weights.sum()

    def descend(self, penalty: Penalty, start: Point, least: Array, max_passes: Array) -> tuple[Point, Array, Array]:
        """A `HeadStart`: sweep until no coefficient moves by more than `least`."""
        sweep = self._sweeps(penalty, start)

        def accelerated(carry: tuple[_Sweep, _Place, Array, Array]) -> tuple[_Sweep, _Place, Array, Array]:
            last, before, momentum, passes = carry
            # This may cross zeros and bounds. The sweep puts them right.
            ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), last.place, before)
            place = sweep(ahead)
            moves = place.coef - ahead.coef
            this = _Sweep(place, moves, *reduce_together([moves * moves, moves * last.moves], [abs(moves)]))
            # Anderson's rule: the mix of the last two sweeps whose moves cancel best.
            momentum = (this.overlap - this.square) / nonzero(this.square - 2 * this.overlap + last.square)
            momentum = jnp.where(this.square < last.square, jnp.minimum(momentum, _MOST_MOMENTUM), 0)
            return this, last.place, momentum, passes + 1

        zero, most = np.zeros((), start.coef.dtype), jnp.minimum(max_passes, _MOST_SWEEPS)
        place = _Place(start.coef, jnp.zeros_like(self._weights), zero, zero)
        first = _Sweep(place, jnp.zeros_like(start.coef), zero, zero, zero + np.inf)
        ((coef, raw, shift, _), *_), before, _, passes = lax.while_loop(
            lambda carry: (carry[0].largest > least) & (carry[3] < most), accelerated, (first, place, zero, np.int32(0))
        )
        end = Point(coef, start.pull - self._columns.pull((raw - shift * self._weights)[None])[0])
        turned, move = raw - before.raw - (shift - before.shift) * self._weights, coef - before.coef
        bending = turned @ (turned / nonzero(self._weights)) / (move @ move)
        # A move that is mostly rounding says nothing.
        bending = jnp.where(move @ move > np.finfo(move.dtype).eps ** 1.5, bending, np.inf)
        better = decrease(penalty, start, end) > 0
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), end, start), bending, passes

    def _sweeps(self, penalty: Penalty, start: Point) -> Callable[[_Place], _Place]:
        """One sweep from any place. Each use of a long array in it waits for the one before, as `after` explains."""
        columns, weights, zero = self._columns, self._weights, np.zeros((), start.coef.dtype)
        live = choose((start.coef != 0) | (abs(start.pull) > _NEAR * penalty.l1))
        spans = columns.starts[:-1], columns.starts[1:]
        fields, structure = jax.tree.flatten(
            _Column(spans, penalty, start.pull, columns.factor, columns.shift, self._sums, self._raw_sums)
        )
        table = jnp.stack(fields, axis=1)

        def update(j: Array, place: _Place) -> _Place:
            coef, raw, shift, total = place
            # A barrier keeps XLA from repeating a read in each of its users.
            own: _Column = jax.tree.unflatten(structure, lax.optimization_barrier(get(table, j)))
            first, end = (pair.astype(Index) for pair in own.span)
            product = columns.column_sum((first, end), lambda row, entry: entry * get(raw, row), zero)
            old = lax.optimization_barrier(get(coef, after(j, product)))
            new = own.penalty.minimiser(own.pull - own.factor * product + own.shift * total + shift * own.sum + old, 1)
            coef, move = lax.optimization_barrier(put(coef, j, new)), new - old
            span = first, jnp.where(get(coef, j) == old, first, end)
            raw = columns.add_column(span, lambda row, entry: get(weights, row) * entry * (move * own.factor), raw)
            return _Place(coef, raw, shift + move * own.shift, total + move * own.raw_sum)

        return functools.partial(for_rows, live, update)
