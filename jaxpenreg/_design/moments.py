"""Weighted moments of `[X, y]`: taken per tile, merged per training set.

Nothing is ever subtracted from a total or centred on rows outside the set. Either would let one huge held-out
value wipe out the training rows' digits.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, namespace, nonzero, shares


class Moments(NamedTuple):
    """T tiles' weighted sums, and sums of squares, about `origin`, the rounded mean.

    About a fixed origin all are linear in the weights, so their derivatives hold even in a tile of no weight.
    """

    weight: Array  # (T,)
    origin: Array  # (T, p + 1)
    sums: Array  # (T, p + 1)
    scatter: Array  # (T, p + 1, p + 1)


class Merged(NamedTuple):
    """The weight, the mean and the sums of squares about it, for each of S sets of tiles."""

    weight: Array
    mean: Array
    scatter: Array


def _constant(origin: Array) -> Array:
    return origin if namespace(origin) is np else lax.stop_gradient(origin)


def tile_moments(values: Array, weights: Array | None) -> Moments:
    """The moments of (T, rows, p + 1) `values`, which this overwrites."""
    xp, (count, height, _) = namespace(values), values.shape
    if weights is None:
        total, counted = xp.full(count, height, values.dtype), xp.ones((1, height), values.dtype)
        origin = _constant(counted @ values / height)
    else:
        total, counted = weights.sum(axis=1), weights[:, None]
        origin = _constant(shares(counted) @ values)
    values -= origin
    sums = counted @ values
    weighted = values
    if weights is not None and xp is np:
        # NumPy computes only half of a product whose two factors are one array.
        values *= np.sqrt(weights)[..., None]
    elif weights is not None:
        weighted = values * weights[..., None]
    return Moments(total, origin[:, 0], sums[:, 0], weighted.mT @ values)


def merge(tiles: Moments, members: Array) -> Merged:
    """Merge the tiles that each row of the (S, T) `members` marks."""
    if members.shape == (1, 1):
        # No set is empty, so this one is the tile.
        drift = tiles.sums / nonzero(tiles.weight)[:, None]
        return Merged(tiles.weight, tiles.origin + drift, tiles.scatter - tiles.sums[..., None] * drift[:, None])
    total, origin, left, scatter = _combine(tiles, members, centred=True)
    return Merged(total, origin + left / nonzero(total)[:, None], scatter)


def pool(tiles: Moments, members: Array, axis: str | None = None) -> Moments:
    """The same as S larger tiles, which can be pooled again: their sums keep the digits that a mean would round off.

    Inside `shard_map`, the sets take in the tiles of all the devices along `axis`.
    """
    pooled = _combine(tiles, members, centred=False, axis=axis)
    return pooled if axis is None else Moments(*pooled[:2], *lax.psum(pooled[2:], axis))


def _combine(tiles: Moments, members: Array, *, centred: bool, axis: str | None = None) -> Moments:
    xp = namespace(tiles.origin)
    if xp is np and len(used := np.flatnonzero(members.any(axis=0))):
        # A subsample takes few of a layout's tiles, and they lie together.
        span = slice(used[0], used[-1] + 1)
        tiles, members = Moments(*(array[span] for array in tiles)), members[:, span]
    members = members.astype(tiles.weight.dtype)
    weights = members * tiles.weight
    total, share = weights.sum(axis=1), shares(weights)[:, None]
    origin = _constant(share @ tiles.origin)
    if axis is not None:
        total, origin = lax.psum((total, total[:, None, None] * origin), axis)
        origin /= nonzero(total)[:, None, None]
    apart, sums = tiles.origin - origin, members[..., None] * tiles.sums
    moved = weights[..., None] * apart + sums
    left = moved.sum(axis=1, keepdims=True)
    drift = centred * left / nonzero(total)[:, None, None]

    # Each tile's scatter moves from its origin to the set's, and if `centred` their sum on to the set's mean.
    scatter = xp.concatenate([apart, sums, drift], axis=1).mT @ xp.concatenate([moved, apart, -left], axis=1)
    scatter += (members @ tiles.scatter.reshape(len(tiles.weight), -1)).reshape(scatter.shape)
    return Moments(total, origin[:, 0], left[:, 0], scatter)


def select(tiles: Moments, columns: Array) -> Moments:
    """The moments of each tile's own (T, U) columns."""
    tile = namespace(columns).arange(len(columns))[:, None]
    scatter = tiles.scatter[tile[..., None], columns[..., None], columns[:, None]]
    return Moments(tiles.weight, tiles.origin[tile, columns], tiles.sums[tile, columns], scatter)


def _quadratic_form(matrix: Array, vectors: Array) -> Array:
    return namespace(vectors).vecdot(vectors @ matrix, vectors)


_traced_quadratic_form = jax.custom_jvp(_quadratic_form)
# With a symmetric matrix, the derivative in the vectors reuses the value's product.
_traced_quadratic_form.defjvps(
    lambda change, _, matrix, vectors: _quadratic_form(change, vectors),
    lambda change, _, matrix, vectors: 2 * (vectors @ matrix * change).sum(axis=-1),
)


def squared_error(tiles: Moments, coef: Array, intercept: Array) -> Array:
    """Each tile's weighted sum of squared residuals, for each of its (T, M, p) models."""
    xp = namespace(coef)
    contrast = xp.concatenate([coef, xp.full((*coef.shape[:2], 1), -1, coef.dtype)], axis=2)
    bias = (contrast @ tiles.origin[..., None])[..., 0] + intercept
    sums = (contrast @ tiles.sums[..., None])[..., 0]
    spread = (_quadratic_form if xp is np else _traced_quadratic_form)(tiles.scatter, contrast)
    error = spread + bias * (tiles.weight[:, None] * bias + 2 * sums)
    # A near-perfect fit's error can round below zero. `maximum` would halve the derivative in a tile of no weight.
    return xp.where(error < 0, 0, error)
