"""Columns of X inside a compiled kernel, dense or sparse, behind the same four methods."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, aligned_zeros

# The entries in a strand, and the strands in a bundle.
_STRAND, _BUNDLE = 4, 1024


class Panel(NamedTuple):
    """Dense columns, each a row of the (C, n) `matrix`."""

    matrix: Array

    def scaled(self, centre: Array, factor: Array, used: Array) -> "Panel":
        """The columns centred and scaled. Rows that are not `used` may hold anything, and are cleared."""
        return Panel(jnp.where(used, (self.matrix - centre[:, None]) * factor[:, None], 0))

    def times(self, coef: Array) -> Array:
        """From (K, C) to (K, n)."""
        return coef @ self.matrix

    def pull(self, residual: Array) -> Array:
        """From (K, n) to (K, C)."""
        # Written any other way, XLA transposes the matrix or takes a slower routine.
        return (self.matrix @ residual[0])[None] if len(residual) == 1 else (self.matrix @ residual.T).T

    def squares(self, weights: Array) -> Array:
        """`pull` with every entry squared."""
        return Panel(self.matrix * self.matrix).pull(weights)


class Strands(NamedTuple):
    """The lines (rows or columns) of a sparse matrix, cut into m short strands that zeros fill up.

    A strand is summed in one fused loop and scattered once, which is twice as fast as a scatter for every entry.
    """

    data: Array  # (4, m)
    places: Array  # (4, m) along the line.
    lines: Array  # (m,)
    n_bundles: Array | None  # If there is spare room: how many bundles of strands are in use.

    @classmethod
    def of(cls, X: Any, most_entries: int | None) -> "Strands":
        """Of a CSR matrix's rows or a CSC matrix's columns. m depends on `most_entries` alone, if that is given."""
        lengths = np.diff(X.indptr)
        counts = -(-lengths // _STRAND)
        room, n_bundles = counts.sum(), None
        if most_entries is not None:
            most = (most_entries + (_STRAND - 1) * min(len(lengths), most_entries)) // _STRAND
            room, n_bundles = (most // _BUNDLE + 1) * _BUNDLE, np.int32(-(-room // _BUNDLE))
        used = room if n_bundles is None else n_bundles * _BUNDLE
        slots = np.arange(X.nnz) + (_STRAND * (counts.cumsum() - counts) - X.indptr[:-1]).repeat(lengths)
        data, places = np.zeros((used, _STRAND)), np.zeros((used, _STRAND), np.uint32)
        data.ravel()[slots], places.ravel()[slots] = X.data, X.indices
        lines = np.append(np.arange(len(lengths)).repeat(counts), np.arange(used - counts.sum()) % len(lengths))
        # Neighbours go to different lines, so that no sum waits for the one before.
        order = np.arange(used).reshape(1 if n_bundles is None else 16, -1).T.ravel()
        shape = _STRAND, room
        strands = cls(
            aligned_zeros(shape), aligned_zeros(shape, np.uint32), aligned_zeros((room,), np.uint32), n_bundles
        )
        strands.data[:, :used], strands.places[:, :used], strands.lines[:used] = (
            data[order].T,
            places[order].T,
            lines[order],
        )
        return strands

    def times(self, values: Array, n_lines: int) -> Array:
        """Each line's product with each row of `values`."""
        source, arrays = jnp.transpose(values), (jnp.asarray(self.data, values.dtype), self.places, self.lines)

        def add(total: Array, data: Array, places: Array, lines: Array) -> Array:
            terms = sum(data[k, :, None] * source.at[places[k]].get(mode="promise_in_bounds") for k in range(_STRAND))
            return total.at[lines].add(terms, mode="promise_in_bounds")

        def add_bundle(index: Array, total: Array) -> Array:
            return add(total, *(lax.dynamic_slice_in_dim(array, index * _BUNDLE, _BUNDLE, -1) for array in arrays))

        zeros = jnp.zeros((n_lines, len(values)), values.dtype)
        return (
            add(zeros, *arrays) if self.n_bundles is None else lax.fori_loop(0, self.n_bundles, add_bundle, zeros)
        ).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """Sparse columns, less a `shift` that is never written into them. It has the methods of `Panel`.

    It is also how a sparse X passes into a trace.
    """

    by_row: Strands
    by_column: Strands
    shift: Array | None
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def of(cls, X: Any, most_entries: int | None = None) -> "Entries":
        return cls(Strands.of(X.tocsr(), most_entries), Strands.of(X.tocsc(), most_entries), None, X.shape)

    def mapped(self, function: Callable[[Array, Array, Array], Array]) -> "Entries":
        """With each entry replaced by `function(entry, row, column)`, which must keep zeros."""
        by_row, by_column = self.by_row, self.by_column
        return replace(
            self,
            by_row=by_row._replace(data=function(by_row.data, by_row.lines, by_row.places)),
            by_column=by_column._replace(data=function(by_column.data, by_column.places, by_column.lines)),
        )

    def peaks(self) -> Array:
        data, _, columns, _ = self.by_column
        return jnp.zeros(self.shape[1], data.dtype).at[columns].max(abs(data).max(axis=0))

    def scaled(self, centre: Array, factor: Array, used: Array) -> "Entries":
        # Only a column with no zeros can have a mean far beyond its spread. A shift would cancel its digits.
        counted = used[None].astype(centre.dtype)
        full = self.mapped(lambda entry, *_: (entry != 0).astype(entry.dtype)).pull(counted)[0] == counted.sum()
        origin = centre * full

        def scale(entry: Array, row: Array, column: Array) -> Array:
            return jnp.where(used[row] & (entry != 0), (entry - origin[column]) * factor[column], 0)

        return replace(self.mapped(scale), shift=(centre - origin) * factor)

    def times(self, coef: Array) -> Array:
        product = self.by_row.times(coef, self.shape[0])
        return product if self.shift is None else product - (coef @ self.shift)[:, None]

    def pull(self, residual: Array) -> Array:
        product = self.by_column.times(residual, self.shape[1])
        return product if self.shift is None else product - residual.sum(axis=1, keepdims=True) * self.shift

    def squares(self, weights: Array) -> Array:
        shift = jnp.zeros(self.shape[1], weights.dtype) if self.shift is None else self.shift
        entries = self.mapped(lambda entry, _, column: entry * (entry - 2 * shift[column]))
        return replace(entries, shift=-shift * shift).pull(weights)
