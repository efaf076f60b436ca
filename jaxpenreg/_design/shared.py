"""Dense columns that many lanes share, each with its own centres, scales and rows."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxpenreg._arrays import Array
from jaxpenreg._design.blocks import Panel

# The rows that an origin is taken from.
_SAMPLE = 63


class SharedPanel(NamedTuple):
    """It has the methods of `Panel`, but scales the vectors on either side of a product and never the matrix."""

    panel: Panel  # Less `origin`.
    origin: Array
    shift: Array = 0
    factor: Array = 1
    used: Array = True

    @classmethod
    def of(cls, raw: Panel, weights: Array | None) -> "SharedPanel":
        """Centring after a product would cancel the digits of a column with a large mean, so most is done here.

        The origin is a median. A mean would carry one fold's outlier into all the others.
        """
        counted = jnp.ones(raw.matrix.shape[1], bool) if weights is None else weights > 0
        ranks = counted.cumsum()
        places = jnp.ceil((jnp.arange(_SAMPLE) + 0.5) / _SAMPLE * ranks[-1])
        # Indexing would gather an X that is sharded by rows.
        marks = (ranks[:, None] == places.astype(ranks.dtype)) & counted[:, None]
        origin = jnp.sort(raw.matrix @ marks.astype(raw.matrix.dtype), axis=1)[:, _SAMPLE // 2]
        return cls(raw.scaled(origin, jnp.ones_like(origin), counted), origin)

    def scaled(self, centre: Array, factor: Array, used: Array) -> "SharedPanel":
        return self._replace(shift=centre - self.origin, factor=factor, used=used)

    def times(self, coef: Array) -> Array:
        raw = coef * self.factor
        return jnp.where(self.used, self.panel.times(raw) - (raw * self.shift).sum(axis=1, keepdims=True), 0)

    def pull(self, residual: Array) -> Array:
        residual = jnp.where(self.used, residual, 0)
        return (self.panel.pull(residual) - residual.sum(axis=1, keepdims=True) * self.shift) * self.factor

    def squares(self, weights: Array) -> Array:
        weights = jnp.where(self.used, weights, 0)
        middle = weights.sum(axis=1, keepdims=True) * self.shift - 2 * self.panel.pull(weights)
        return (self.panel.squares(weights) + self.shift * middle) * self.factor * self.factor
