"""The Hessian in the coefficients of dense columns. XLA knows no symmetric product, so it is built from blocks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._solver.certificate import least_curvature

# Narrower blocks would save more products, and run them slower.
_BLOCK = 128


def gram_of(columns: Array, bend: Callable[[Array], Array] = lambda column: column, whole: bool = False) -> Array:
    """The products of each of the (C, n) `columns` with each one's image under a symmetric `bend`.

    An accelerator is fastest with the `whole` of it as one product.
    """
    n_blocks = -(-len(columns) // _BLOCK)
    if whole or n_blocks == 1:
        return jnp.einsum("an,bn->ab", jax.vmap(bend)(columns), columns)
    # The last block may reach back over the one before.
    size = -(-len(columns) // (8 * n_blocks)) * 8

    def add_row(row: Array, gram: Array) -> Array:
        images = jax.vmap(bend)(lax.dynamic_slice_in_dim(columns, row * size, size))

        def add(place: Array, gram: Array) -> Array:
            block = jnp.einsum("an,bn->ab", images, lax.dynamic_slice_in_dim(columns, place * size, size))
            return _put_both_ways(gram, block, row * size, place * size)

        return lax.fori_loop(0, row + 1, add, gram)

    return lax.fori_loop(0, n_blocks, add_row, jnp.zeros((len(columns),) * 2, columns.dtype))


def hessian_of(columns: Array, bend: Callable[[Array], Array], n_outputs: int) -> Array:
    """The (K C, K C) Hessian from `bend`, its product in the (K, n) predictor. Outputs mix only within a row."""
    if n_outputs == 1:
        return gram_of(columns, lambda column: bend(column[None])[0])
    size, outputs = len(columns), jnp.arange(n_outputs)[:, None]

    def add(hessian: Array, pair: Array) -> tuple[Array, None]:
        weights = bend((outputs == pair[0]) * jnp.ones_like(columns[0]))[pair[1]]
        return _put_both_ways(hessian, gram_of(columns, lambda column: column * weights), *(pair * size)), None

    zeros = jnp.zeros((n_outputs * size,) * 2, columns.dtype)
    return lax.scan(add, zeros, np.transpose(np.tril_indices(n_outputs)))[0]


def curvature_of(gram: Array, n_rows: int) -> Array:
    """`least_curvature`, unless the rows are too few for it to find any."""
    return least_curvature(gram) if n_rows > 2 * len(gram) else jnp.zeros((), gram.dtype)


def _put_both_ways(matrix: Array, block: Array, row: Array, column: Array) -> Array:
    return lax.dynamic_update_slice(lax.dynamic_update_slice(matrix, block, (row, column)), block.T, (column, row))
