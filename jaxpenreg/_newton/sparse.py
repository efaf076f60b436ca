"""Coordinate descent on sparse columns, which updates the rows in place of a Gram.

Where it does well it needs half the work of conjugate gradients. It leaves them the rest, and the last word.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._design.compressed import Compressed
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.problem import Point, decrease
from jaxpenreg._solver.rows import Rows, choose, for_rows, get, put

# With more columns, XLA on several cores runs the sweep at a tenth of its speed.
MOST_COLUMNS = 7168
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
    largest: Array  # Of the moves.
    square: Array  # Their sum of squares.
    overlap: Array  # Their product with the moves of the sweep before.


class Sweeper:
    """For the Gram of `columns` under the rows' (n,) `weights`, whose diagonal is 1."""

    def __init__(self, columns: Compressed, weights: Array) -> None:
        self._columns, self._weights = columns, weights
        self._sums = columns.pull(weights[None])[0]
        self._raw_sums = self._sums + columns.shift * weights.sum()

    def descend(self, penalty: Penalty, start: Point, least: Array, max_passes: Array) -> tuple[Point, Array, Array]:
        """A `HeadStart`: sweep until no coefficient moves by more than `least`."""
        live = choose((start.coef != 0) | (abs(start.pull) > _NEAR * penalty.l1))

        def accelerated(carry: tuple[_Sweep, _Place, Array, Array]) -> tuple[_Sweep, _Place, Array, Array]:
            last, before, momentum, passes = carry
            # This may cross zeros and bounds. The sweep puts them right.
            ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), last.place, before)
            this = self._sweep(penalty, start.pull, live, ahead, last.moves)
            # Anderson's rule: the mix of the last two sweeps whose moves cancel best.
            momentum = (this.overlap - this.square) / nonzero(this.square - 2 * this.overlap + last.square)
            momentum = jnp.where(this.square < last.square, jnp.minimum(momentum, _MOST_MOMENTUM), 0)
            return this, last.place, momentum, passes + 1

        zero, most = np.zeros((), start.coef.dtype), jnp.minimum(max_passes, _MOST_SWEEPS)
        place = _Place(start.coef, jnp.zeros_like(self._weights), zero, zero)
        first = _Sweep(place, jnp.zeros_like(start.coef), zero + np.inf, zero, zero)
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

    def _sweep(self, penalty: Penalty, first_pull: Array, live: Rows, start: _Place, last_moves: Array) -> _Sweep:
        columns, weights, zero = self._columns, self._weights, np.zeros((), first_pull.dtype)

        def update(j: Array, sweep: _Sweep) -> _Sweep:
            (coef, raw, shift, total), moves, largest, square, overlap = sweep
            factor, own_shift, old = get(columns.factor, j), get(columns.shift, j), get(start.coef, j)
            product = columns.column_sum(j, lambda row, entry: entry * get(raw, row), zero)
            pull = get(first_pull, j) - factor * product + own_shift * total + shift * get(self._sums, j)
            new = jax.tree.map(lambda array: get(array, j), penalty).minimiser(pull + old, 1)
            move = new - old
            raw = columns.add_column(j, lambda row, entry: get(weights, row) * entry * (move * factor), raw, move != 0)
            place = _Place(put(coef, j, new), raw, shift + move * own_shift, total + move * get(self._raw_sums, j))
            figures = jnp.maximum(largest, abs(move)), square + move * move, overlap + move * get(last_moves, j)
            return _Sweep(place, put(moves, j, move), *figures)

        return for_rows(live, update, _Sweep(start, last_moves, zero, zero, zero))
