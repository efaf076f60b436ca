"""Columns of X inside a compiled kernel, dense or sparse, behind the same four methods."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array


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
        return residual @ self.matrix.T

    def squares(self, weights: Array) -> Array:
        """`pull` with every entry squared."""
        return weights @ (self.matrix * self.matrix).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """Sparse columns, less a `shift` that is never written into them. It has the methods of `Panel`.

    It is also how a sparse X passes into a trace.
    """

    data: Array
    rows: Array
    columns: Array
    shift: Array | None
    shape: tuple[int, int] = field(metadata={"static": True})

    @classmethod
    def of(cls, X: Any, cast: Callable[[Array], Array] = np.asarray) -> "Entries":
        entries = X.tocoo()
        return cls(cast(entries.data), entries.row.astype(np.uint32), entries.col.astype(np.uint32), None, X.shape)

    def peaks(self) -> Array:
        return jnp.zeros(self.shape[1], self.data.dtype).at[self.columns].max(abs(self.data))

    def scaled(self, centre: Array, factor: Array, used: Array) -> "Entries":
        data = jnp.where(used[self.rows], self.data * factor[self.columns], 0)
        return replace(self, data=data, shift=centre * factor)

    def times(self, coef: Array) -> Array:
        product = _sums(self.data, coef, self.columns, self.rows, self.shape[0])
        return product if self.shift is None else product - (coef @ self.shift)[:, None]

    def pull(self, residual: Array) -> Array:
        product = _sums(self.data, residual, self.rows, self.columns, self.shape[1])
        return product if self.shift is None else product - residual.sum(axis=1, keepdims=True) * self.shift

    def squares(self, weights: Array) -> Array:
        shift = jnp.zeros(self.shape[1], weights.dtype) if self.shift is None else self.shift
        stored = _sums(self.data * (self.data - 2 * shift[self.columns]), weights, self.rows, self.columns, len(shift))
        return stored + weights.sum(axis=1, keepdims=True) * shift * shift


def _sums(data: Array, values: Array, source: Array, target: Array, size: int) -> Array:
    terms = jnp.asarray(values).T.at[source].get(mode="promise_in_bounds") * jnp.asarray(data, values.dtype)[:, None]
    return jnp.zeros((size, len(values)), values.dtype).at[target].add(terms, mode="promise_in_bounds").T
