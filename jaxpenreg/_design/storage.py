"""The whole of X, dense or sparse, behind the few operations that working sets need. It is never centred or scaled."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, aligned_zeros, bucket, is_sparse, namespace
from jaxpenreg._design.blocks import Entries, Panel
from jaxpenreg._design.compressed import LOOPS_ARE_FAST, Compressed, Paired

# The numbers in one temporary piece of X.
_PIECE = 2**17
# One pass gives a variance unless the squared mean is this many times larger, and would cancel its digits.
_CANCELLING = 1e4


def times_rows(coef: Array, X: Any) -> Array:
    """(..., n) products of (..., p) coefficients with the rows of a dense or sparse X."""
    flat = coef.reshape(math.prod(coef.shape[:-1]), coef.shape[-1])
    if isinstance(X, Entries):
        product = X.times(flat)
    elif namespace(coef, X) is np:
        product = flat @ X.T
    else:
        product = Entries.of(X).times(flat) if is_sparse(X) else jnp.matmul(flat, X.T, precision="highest")
    return product.reshape(*coef.shape[:-1], X.shape[0])


class Storage(Protocol):
    """Where `columns` appear, they are distinct, and those from p upwards are empty."""

    def moments(self, shares: Array) -> tuple[Array, Array]:
        """Each column's mean and variance, under each row of the (S, n) `shares`, which sums to 1."""

    def pull(self, residual: Array) -> Array:
        """From (M, n) to (M, p)."""

    def is_dense(self, width: int) -> bool:
        """Whether a block of this many columns is a `Panel`."""

    def block(self, columns: Array, width: int, n_rows: int) -> Panel | Entries | Compressed:
        """These columns, filled up with zeros to `width` columns of `n_rows`."""

    def panel(self, columns: Array, width: int, n_rows: int) -> Panel:
        """The same, dense in any case. A sparse X must be concrete."""

    def part(self, rows: Array | None, columns: Array | None) -> Any:
        """These rows and rising real columns, for `times_rows`. None stands for all, as always under a trace."""


def store(X: Any) -> Storage:
    return _Sparse(X) if is_sparse(X) or isinstance(X, Entries) else _Dense(X)


class _Dense:
    def __init__(self, X: Array) -> None:
        self._xp = namespace(X)
        self._X = np.asarray(X, float) if self._xp is np else X

    def moments(self, shares: Array) -> tuple[Array, Array]:
        X = self._X
        if self._xp is jnp:
            return lax.map(functools.partial(_two_passes, X), shares)
        squares, step = np.zeros((len(shares), X.shape[1])), max(_PIECE // X.shape[1], 16)
        for start in range(0, len(X), step):
            squares += shares[:, start : start + step] @ X[start : start + step] ** 2
        return _mended(shares @ X, squares, shares, lambda columns: X[:, columns])

    def pull(self, residual: Array) -> Array:
        return residual @ self._X

    def is_dense(self, width: int) -> bool:
        return True

    def block(self, columns: Array, width: int, n_rows: int) -> Panel:
        X, real = self._X, columns < self._X.shape[1]
        if self._xp is jnp:
            return Panel(jnp.transpose(X).at[columns].get(mode="fill", fill_value=0))
        matrix, columns = aligned_zeros((width, n_rows)), columns[real]
        step = max(_PIECE // 4 // len(columns), 16)
        for start in range(0, len(X), step):
            piece = X[start : start + step, columns]
            matrix[: len(columns), start : start + len(piece)] = piece.T
        return Panel(matrix)

    panel = block

    def part(self, rows: Array | None, columns: Array | None) -> Array:
        if columns is not None and len(columns) == self._X.shape[1]:
            columns = None
        if rows is None or columns is None:
            return self._X[slice(None) if rows is None else rows, slice(None) if columns is None else columns]
        return self._X[rows[:, None], columns]


def _mended(mean: Array, squares: Array, shares: Array, dense: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The moments from one pass, with a second over the columns whose digits it lost."""
    variance, step = squares - mean * mean, max(_PIECE // shares.shape[1], 16)
    for split, doubtful in enumerate(~(variance * _CANCELLING >= squares) | (squares == np.inf)):
        doubtful = np.flatnonzero(doubtful)
        for columns in (doubtful[start : start + step] for start in range(0, len(doubtful), step)):
            mean[split, columns], variance[split, columns] = _two_passes(dense(columns), shares[split])
    return mean, variance


def _two_passes(X: Array, share: Array) -> tuple[Array, Array]:
    xp = namespace(X, share)
    origin = share @ X
    apart = X - origin
    drift = share @ apart
    # A row of zero weight may hold a value whose square overflows.
    squares = apart * apart
    return origin + drift, share @ xp.where((share[:, None] > 0) | (squares < np.inf), squares, 0) - drift * drift


class _Sparse:
    def __init__(self, X: Any) -> None:
        self._traced, self._X = isinstance(X, Entries), X
        if not self._traced:
            self._by_column = X.tocsc()
            self._paired = Paired.of(self._by_column) if LOOPS_ARE_FAST else None
            stored = self._paired.matrix if self._paired else self._by_column
            self._most_entries = np.sort(np.diff(stored.indptr))[::-1].cumsum()

    def moments(self, shares: Array) -> tuple[Array, Array]:
        if not self._traced:
            X = self._by_column
            squared = type(X)((X.data * X.data, X.indices, X.indptr), X.shape)
            return _mended(shares @ X, shares @ squared, shares, lambda columns: X[:, columns].toarray())
        data, rows, columns = (array.ravel() for array in jnp.broadcast_arrays(*self._X.by_column[:3]))

        def sums(values: Array) -> Array:
            return jnp.zeros(self._X.shape[1], values.dtype).at[columns].add(values)

        def two_passes(share: Array) -> tuple[Array, Array]:
            weights = share[rows] * (data != 0)
            full = sums((weights > 0).astype(np.int32)) == (share > 0).sum()
            origin, unstored = sums(weights * data), 1 - sums(weights)
            # Exactly 0 in a full column, and yet it moves with the weight of a row that has none.
            unstored -= full * lax.stop_gradient(unstored)
            apart = data - origin[columns]
            drift = sums(weights * apart) - unstored * origin
            return origin + drift, sums(weights * apart * apart) + unstored * origin * origin - drift * drift

        return lax.map(two_passes, shares)

    def pull(self, residual: Array) -> Array:
        return self._X.pull(residual) if self._traced else np.ascontiguousarray((self._by_column.T @ residual.T).T)

    def _room(self, width: int) -> int:
        return bucket(int(self._most_entries[:width][-1]), 1024)

    def is_dense(self, width: int) -> bool:
        # Dense products are this much faster for each number, and a small block costs nothing to hold.
        return not self._traced and self._X.shape[0] * width <= max(12 * self._room(width), _PIECE)

    def block(self, columns: Array, width: int, n_rows: int) -> Panel | Entries | Compressed:
        if self._traced:
            return dataclasses.replace(self._X, shape=(n_rows, width))
        if self.is_dense(width):
            return self.panel(columns, width, n_rows)
        columns = columns[columns < self._X.shape[1]]
        if self._paired:
            return self._paired.block(columns, width, self._room(width))
        chosen = self._by_column[:, columns]
        chosen.resize(n_rows, width)
        return Entries.of(chosen, self._room(width))

    def panel(self, columns: Array, width: int, n_rows: int) -> Panel:
        chosen, matrix = self._by_column[:, columns[columns < self._X.shape[1]]], aligned_zeros((width, n_rows))
        matrix[: chosen.shape[1], : chosen.shape[0]] = chosen.T.toarray()
        return Panel(matrix)

    def part(self, rows: Array | None, columns: Array | None) -> Any:
        X = self._X if rows is None else self._X[rows]
        return X if columns is None else X[:, columns]
