"""Inner products between scaled columns, from their Gram when n >= p and from the rows when n < p.

A vector in the columns' span is held as its image: whatever the storage needs to take its inner products.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._solver.rows import Index, get


class Columns(Protocol):
    def __init__(self, matrix: Array) -> None: ...

    @property
    def matrix(self) -> Array:
        """One column for each column of X. Column j is the image of column j."""

    def image(self, column: Array) -> Array: ...

    def products(self, image: Array) -> Array:
        """The inner products of the vectors with these images (last axis) with every column."""

    def overlaps(self, images: Array, column: Array, position: Array, instead: Array) -> Array:
        """The inner products of one column with the vectors whose images begin the rows of `images`.

        If `instead`, the entries at `position` of those rows.
        """


class GramColumns(NamedTuple):
    """The image of a vector is its inner products with all columns, so no step passes over the rows."""

    matrix: Array

    def image(self, column: Array) -> Array:
        return get(self.matrix, column)

    def products(self, image: Array) -> Array:
        return image

    def overlaps(self, images: Array, column: Array, position: Array, instead: Array) -> Array:
        return lax.dynamic_index_in_dim(images, jnp.where(instead, position, column), 1, keepdims=False)


class RowColumns(NamedTuple):
    """The image of a vector is the vector itself, with rows times the root of their weight. Nothing is p x p."""

    matrix: Array

    def image(self, column: Array) -> Array:
        return lax.dynamic_index_in_dim(self.matrix, column, 1, keepdims=False)

    def products(self, image: Array) -> Array:
        if image.ndim > 1:
            return image @ self.matrix

        # XLA would share a product this large between threads, and then not make one kernel of the loop around it.
        def add(group: Array, total: Array) -> Array:
            rows = [4 * group.astype(Index) + k for k in range(4)]
            return sum((get(image, i) * (i < len(image)) * get(self.matrix, i) for i in rows), total)

        return lax.fori_loop(0, -(-len(image) // 4), add, jnp.zeros(self.matrix.shape[1], image.dtype))

    def overlaps(self, images: Array, column: Array, position: Array, instead: Array) -> Array:
        image = jnp.pad(self.image(column), (0, images.shape[1] - len(self.matrix)))
        return images @ jnp.where(instead, jnp.arange(len(image), dtype=Index) == position, image)
