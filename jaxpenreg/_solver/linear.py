"""Solve a positive semidefinite system, given only products with its matrix."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._solver.rows import Index, Rows, put

# The first residuals are kept, in blocks, if the system has no more unknowns than this.
_KEPT_VECTORS, _BLOCK, _KEPT_UNKNOWNS = 128, 8, 512
# Curvature of fewer roundings than this is none.
_FLAT_ROUNDINGS = 8
# The second projection removes what the first one's error left.
_PROJECTIONS = 2


class _Search(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    square: Array  # Of the residual
    kept: Array
    steps: Array
    flat: Array  # Whether the matrix has no curvature along `direction`.


def solve_semidefinite(product: Callable[[Array], Array], target: Array, unknowns: Rows) -> Array:
    """The pseudo-inverse of a matrix, applied to `target`. Its diagonal is about 1 at the flat indices `unknowns`.

    Elsewhere the matrix and the target are zero.

    Where part of the target is out of the matrix's reach, as with duplicate columns, conjugate gradients end up
    pointing along that part. It is then projected out, and they start again.
    """
    largest = nonzero(abs(target).max())
    level = _FLAT_ROUNDINGS * float(np.finfo(target.dtype).eps)

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, reachable, _, _ = state
        # A matrix with many nearly flat directions is damped in the end.
        damping = jnp.where(count < _PROJECTIONS, 0, 2 * level).astype(target.dtype)
        end = _conjugate_gradients(
            lambda vector: product(vector.reshape(target.shape)).ravel() + damping * vector, reachable, unknowns, level
        )
        along = end.direction * (end.direction @ reachable) / nonzero(end.direction @ end.direction)
        return count + 1, reachable - along, end.solution, end.flat

    start = np.int32(0), target.ravel() / largest, jnp.zeros(target.size, target.dtype), np.True_
    _, _, solution, _ = lax.while_loop(lambda state: state[3] & (state[0] <= _PROJECTIONS), attempt, start)
    return largest * solution.reshape(target.shape)


def _conjugate_gradients(product: Callable[[Array], Array], target: Array, unknowns: Rows, level: float) -> _Search:
    """Search until the residual is near rounding, or a direction's curvature is below `level`.

    Rounding makes new residuals lean on the first ones, which on correlated columns multiplies the steps by tens.
    So those are kept, and taken out of each new one.
    """
    size, goal = len(target), float(np.finfo(target.dtype).eps) ** 1.5
    places = unknowns.indices[:_KEPT_UNKNOWNS]
    listed = (jnp.arange(len(places), dtype=Index) < unknowns.size) & (unknowns.size <= len(places))
    capacity = min(-(-size // _BLOCK) * _BLOCK, _KEPT_VECTORS)

    def leaning(residual: Array, kept: Array, count: Array) -> Array:
        def add(block: Array, total: Array) -> Array:
            rows = lax.dynamic_slice_in_dim(kept, block * _BLOCK, _BLOCK)
            return total + ((rows * residual).sum(axis=1, keepdims=True) * rows).sum(axis=0)

        return lax.fori_loop(0, count // _BLOCK + 1, add, jnp.zeros_like(residual))

    def step(search: _Search) -> _Search:
        solution, residual, direction, square, kept, steps, _ = search
        # The last row takes the residuals that there is no room for.
        last = jnp.minimum(steps, capacity - 1)
        kept = put(kept, last, residual[places] * listed * lax.rsqrt(square))
        image = product(direction)
        curvature = direction @ image
        flat = curvature <= level * (direction @ direction)
        length = jnp.where(flat, 0, square / curvature)
        residual = residual - length * image
        residual = residual.at[places].add(-leaning(residual[places], kept, last))
        new_square = residual @ residual
        following = jnp.where(flat, direction, residual + new_square / square * direction)
        return _Search(solution + length * direction, residual, following, new_square, kept, steps + 1, flat)

    def going(search: _Search) -> Array:
        return (search.square > goal) & ~search.flat & (search.steps < min(20 * size + 1000, 2**30))

    kept = jnp.zeros((capacity, len(places)), target.dtype)
    # A target that holds NaN ends the search at once, and must not come back as zeros.
    start = _Search(0 * target, target, target, target @ target, kept, np.int32(0), np.False_)
    return lax.while_loop(going, step, start)
