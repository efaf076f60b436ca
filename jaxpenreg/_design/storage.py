"""X as it is stored, dense or sparse, behind the few operations that the Newton route needs.

A `Storage` is the whole of X, on the host or under a trace. A `Block` is some of its columns inside a compiled kernel.
Centring and scaling are never written into either.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, is_sparse, namespace

# The numbers in one temporary piece of X.
_PIECE = 2**18


def times_rows(coef: Array, X: Any) -> Array:
    """(..., n) products of (..., p) coefficients with the rows of a dense or SciPy X."""
    flat = coef.reshape(-1, coef.shape[-1])
    if namespace(coef, X) is np:
        product = flat @ X.T
    elif is_sparse(X):
        product = Entries.of(X).times(flat)
    else:
        product = jnp.matmul(flat, X.T, precision="highest")
    return product.reshape(*coef.shape[:-1], -1)


class Block(Protocol):
    """C raw columns of n rows."""

    def times(self, coef: Array) -> Array:
        """From (K, C) to (K, n)."""

    def pull(self, residual: Array) -> Array:
        """From (K, n) to (K, C)."""


class Panel(NamedTuple):
    """Dense columns, each a row of the (C, n) `matrix`."""

    matrix: Array

    def times(self, coef: Array) -> Array:
        return coef @ self.matrix

    def pull(self, residual: Array) -> Array:
        return residual @ self.matrix.T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """Sparse columns, as their entries. It is also how a sparse X passes into a trace."""

    data: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def of(cls, X: Any) -> "Entries":
        entries = X.tocoo()
        return cls(entries.data, entries.row.astype(np.uint32), entries.col.astype(np.uint32), X.shape)

    def times(self, coef: Array) -> Array:
        return self._sums(coef, self.columns, self.rows, self.shape[0])

    def pull(self, residual: Array) -> Array:
        return self._sums(residual, self.rows, self.columns, self.shape[1])

    def _sums(self, values: Array, source: Array, target: Array, size: int) -> Array:
        terms = values.T.at[source].get(mode="promise_in_bounds") * jnp.asarray(self.data, values.dtype)[:, None]
        return jnp.zeros((size, len(values)), values.dtype).at[target].add(terms, mode="promise_in_bounds").T
