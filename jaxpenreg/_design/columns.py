"""Inner products between scaled columns, from their Gram when n >= p and from the rows when n < p.

A vector in the columns' span is held as its image: whatever the storage needs to take its inner products.
"""

from typing import NamedTuple, Protocol

from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._solver.rows import get


class Columns(Protocol):
    def __init__(self, matrix: Array) -> None: ...

    @property
    def matrix(self) -> Array:
        """One column for each column of X. Column j is the image of column j."""

    def image(self, column: Array) -> Array: ...

    def products(self, image: Array) -> Array:
        """The inner products of the vectors with these images (last axis) with every column."""

    def overlaps(self, images: Array, column: Array) -> Array:
        """The inner products of one column with the vectors whose images begin the rows of `images`."""


class GramColumns(NamedTuple):
    """The image of a vector is its inner products with all columns, so no step passes over the rows."""

    matrix: Array

    def image(self, column: Array) -> Array:
        return get(self.matrix, column)

    def products(self, image: Array) -> Array:
        return image

    def overlaps(self, images: Array, column: Array) -> Array:
        return lax.dynamic_index_in_dim(images, column, 1, keepdims=False)


class RowColumns(NamedTuple):
    """The image of a vector is the vector itself, with rows times the root of their weight. Nothing is p x p."""

    matrix: Array

    def image(self, column: Array) -> Array:
        return lax.dynamic_index_in_dim(self.matrix, column, 1, keepdims=False)

    def products(self, image: Array) -> Array:
        return image @ self.matrix

    def overlaps(self, images: Array, column: Array) -> Array:
        return images[:, : len(self.matrix)] @ self.image(column)
