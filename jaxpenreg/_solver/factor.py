"""A square root of the inverse Gram on the support, updated as columns enter and leave.

It preconditions conjugate gradients, so an error in it costs steps and never accuracy. For the lasso it is
exact, and one step then solves the support however correlated its columns are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._solver.certificate import damping
from jaxpenreg._solver.rows import Index, Rows, choose, combine, for_rows, get, put, reduce_together


class Factor(NamedTuple):
    """A matrix R such that `R.T @ R` inverts `gram + diag(ridge + damping)` on `members`.

    Other entries mean nothing. `root[:, 0]` is `R.T` and `root[:, 1]` is R. With both at hand every product is a
    sum of rows, which XLA compiles to three times the speed of a loop of dot products.
    """

    root: Array
    members: Array
    ridge: Array


def empty_factor(gram: Array) -> Factor:
    size = len(gram)
    return Factor(jnp.zeros((size, 2, size), gram.dtype), jnp.zeros(size, bool), jnp.zeros(size, gram.dtype))


def apply(root: Array, members: Array, rows: Rows, vector: Array) -> tuple[Array, Array]:
    """`R.T @ R @ vector` and `R @ vector`. `rows` lists the members."""
    flat = root.reshape(-1, len(vector))

    def multiply(side: Array, products: tuple[Array, Array]) -> tuple[Array, Array]:
        product = combine(lambda j: get(flat, 2 * j + side.astype(Index)), products[0], rows)
        return jnp.where(members, product, 0), products[0]

    return lax.fori_loop(0, 2, multiply, (vector, vector))


def follow(factor: Factor, gram: Array, support: Array, wanted: Array = True) -> Factor:
    """Add and remove members until they are `support`, if that is `wanted`."""

    # Each use of a matrix here waits for the one before: see `rows.after`.
    def toggle(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        root, members = carry
        leaving, rows = get(members, j), choose(members)
        is_j = jnp.arange(len(members), dtype=Index) == j
        row = jnp.where(leaving, get(root, j)[1], get(gram, j))
        solved, half = apply(root, members, rows, jnp.where(leaving, is_j, row))
        square, size, pivot = reduce_together([half * half, solved * solved, jnp.where(is_j, row, 0)], [])

        # To leave: a Householder reflection gathers column j of R into row j, and both are dropped.
        length = jnp.copysign(jnp.sqrt(square), pivot)
        mirror = (solved + length * row) / (square + length * pivot)
        pair = jnp.where(jnp.arange(2)[:, None] == 0, half, mirror)

        def reflect(i: Array, root: Array) -> Array:
            return put(root, i, get(root, i) - get(pair.T, i)[::-1, None] * pair)

        root = for_rows(Rows(rows.indices, rows.size * leaving), reflect, root)

        # To enter: the new row of R is the part of column j that the members cannot explain. The damping keeps it
        # finite for a dependent column. The next step then runs along the dependency until a coefficient is zero.
        unexplained = abs(pivot + get(factor.ridge, j) + damping(gram.dtype) - square)
        margin = jnp.finfo(gram.dtype).eps * (1 + size)
        new = (is_j - solved) / jnp.sqrt(unexplained + margin)
        root = put(root, j, jnp.where(jnp.arange(2)[:, None] == 0, 0, new))
        return lax.dynamic_update_slice(root, new[:, None, None], (Index(0), Index(0), j)), members ^ is_j

    root, members = for_rows(choose(factor.members != support, wanted), toggle, (factor.root, factor.members))
    return Factor(root, members, factor.ridge)
