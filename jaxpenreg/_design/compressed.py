"""Sparse columns inside a kernel on a CPU, read by loops whose cost follows the entries in use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, aligned_zeros
from jaxpenreg._solver.rows import Index, choose, for_rows, get, put

# Earlier releases take forty times as long over each step of a nested loop.
LOOPS_ARE_FAST = jax.__version_info__ >= (0, 12)

# A function of an entry's row and value.
Term = Callable[[Array, Array], Array]
# A column's first pair, and the one after its last.
Span = tuple[Array, Array]


class Paired(NamedTuple):
    """The whole of a sparse X less each column's `origin`, as CSC with an even number of entries in each column."""

    matrix: Any
    origin: Array

    @classmethod
    def of(cls, X: Any) -> "Paired":
        """From CSC. A column that lies far from zero is moved there, since a shift would cancel its digits."""
        (n_rows, n_columns), kind = X.shape, type(X)
        origin, filled = np.zeros(n_columns), np.flatnonzero(2 * np.diff(X.indptr) > n_rows)
        values = X[:, filled].toarray()
        middle = np.median(values, axis=0)
        origin[filled] = middle * (np.median(abs(values - middle), axis=0) < abs(middle) / 100)
        if origin.any():
            X = kind(X - kind(np.ones((n_rows, 1))) @ kind(origin[None]))
        # Loops over pairs are a third faster.
        odd = np.diff(X.indptr) % 2
        ends = X.indptr[1:][odd > 0]
        arrays = np.insert(X.data, ends, 0), np.insert(X.indices, ends, X.indices[ends - 1])
        return cls(kind((*arrays, X.indptr + np.append(0, odd.cumsum())), X.shape), origin)

    def block(self, columns: Array, width: int, most_entries: int) -> "Compressed":
        X, shape = self.matrix[:, columns], (most_entries // 2, 2)
        data, rows, starts = aligned_zeros(shape), aligned_zeros(shape, Index), np.full(width + 1, X.nnz // 2, Index)
        data.ravel()[: X.nnz], rows.ravel()[: X.nnz], starts[: len(X.indptr)] = X.data, X.indices, X.indptr // 2
        return Compressed(data, rows, starts, np.pad(self.origin[columns], (0, width - len(columns))))


class Compressed(NamedTuple):
    """Column j is `factor[j]` times its entries, less `shift[j]`. It has the methods of `Panel`."""

    data: Array  # (m, 2)
    rows: Array  # (m, 2)
    starts: Array  # (C + 1,) in pairs.
    shift: Array  # Until they are scaled: what was taken out of the entries.
    factor: Array = None
    used: Array = None

    def scaled(self, centre: Array, factor: Array, used: Array) -> "Compressed":
        return self._replace(factor=factor, shift=(centre - self.shift) * factor, used=used)

    def span(self, j: Array) -> Span:
        return get(self.starts, j), get(self.starts, j + Index(1))

    def column_sum(self, span: Span, term: Term, zero: Array) -> Array:
        """The sum of `term` over a column's raw entries."""

        def add_pair(pair: Array, total: Array) -> Array:
            rows, data = get(self.rows, pair), get(self.data, pair)
            return total + (term(rows[0], data[0]) + term(rows[1], data[1]))

        return lax.fori_loop(*span, add_pair, zero)

    def add_column(self, span: Span, term: Term, totals: Array) -> Array:
        """`totals`, with the `term` of each raw entry of a column added in its row."""

        def add_pair(pair: Array, totals: Array) -> Array:
            for row, entry in zip(get(self.rows, pair), get(self.data, pair), strict=True):
                totals = put(totals, row, get(totals, row) + term(row, entry))
            return totals

        return lax.fori_loop(*span, add_pair, totals)

    def times(self, coef: Array) -> Array:
        raw = (coef * self.factor).T

        def add(j: Array, total: Array) -> Array:
            value = get(raw, j)
            return self.add_column(self.span(j), lambda _, entry: entry * value, total)

        zeros = jnp.zeros((len(self.used), len(coef)), coef.dtype)
        total = for_rows(choose((raw != 0).any(axis=1)), add, zeros).T
        return jnp.where(self.used, total, 0) - (coef @ self.shift)[:, None]

    def pull(self, residual: Array) -> Array:
        sums = self._sums(residual, lambda j, entry, value: entry * value)
        return sums * self.factor - residual.sum(axis=1, keepdims=True) * self.shift

    def squares(self, weights: Array) -> Array:
        def term(j: Array, entry: Array, weight: Array) -> Array:
            # The weight comes first, since a row that has none may hold a value whose square overflows.
            factor, shift = get(self.factor, j), get(self.shift, j)
            return weight * entry * factor * factor * entry - 2 * shift * factor * (weight * entry)

        return self._sums(weights, term) + weights.sum(axis=1, keepdims=True) * self.shift**2

    def _sums(self, values: Array, term: Callable[[Array, Array, Array], Array]) -> Array:
        """The (K, C) sums over each column j of `term(j, entry, the values of its row)`."""
        by_row, zeros = values.T, jnp.zeros((len(self.factor), len(values)), values.dtype)

        def sum_column(j: Array, sums: Array) -> Array:
            return put(
                sums, j, self.column_sum(self.span(j), lambda row, entry: term(j, entry, get(by_row, row)), zeros[0])
            )

        return lax.fori_loop(Index(0), (self.starts < self.starts[-1]).sum(dtype=Index), sum_column, zeros).T
