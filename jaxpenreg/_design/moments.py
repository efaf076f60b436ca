"""Weighted moments of `[X, y]`: taken per tile, merged per training set.

Nothing is ever subtracted from a total or centred on rows outside the set. Either would let one huge held-out
value wipe out the training rows' digits.
"""

from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero


class Moments(NamedTuple):
    """T tiles' sums of squares about `origin`, the rounded mean. The true mean is `origin + drift`."""

    weight: Array  # (T,)
    origin: Array  # (T, p + 1)
    drift: Array  # (T, p + 1)
    scatter: Array  # (T, p + 1, p + 1)


class Merged(NamedTuple):
    """The weight, the mean and the sums of squares about it, for each of S sets of tiles."""

    weight: Array
    mean: Array
    scatter: Array


def shares(weights: Array) -> tuple[Array, Array]:
    """The totals of (S, n) weights, and (S, 1, n) shares of them, whose product with values is their mean."""
    total = weights.sum(axis=1)
    return total, (weights / nonzero(total)[:, None])[:, None]


def tile_moments(values: Array, weights: Array | None) -> Moments:
    """The moments of (T, rows, p + 1) `values`, which this overwrites."""
    xp = namespace(values)
    total, share = shares(xp.ones(values.shape[:2], values.dtype) if weights is None else weights)
    origin = share @ values
    values -= origin
    drift = share @ values
    weighted = values
    if weights is not None and xp is np:
        # NumPy computes only half of a product whose two factors are one array.
        values *= np.sqrt(weights)[..., None]
    elif weights is not None:
        weighted = values * weights[..., None]
    return Moments(total, origin[:, 0], drift[:, 0], weighted.mT @ values)


def merge(tiles: Moments, members: Array) -> Merged:
    """Merge the tiles that each row of the (S, T) `members` marks."""
    xp = namespace(tiles.origin)
    members = members.astype(tiles.weight.dtype)
    weights = members * tiles.weight
    total, share = shares(weights)
    origin = share @ tiles.origin
    apart = tiles.origin - origin + tiles.drift
    drift = share @ apart
    apart -= drift

    # Each tile's scatter moves from its origin to its mean, and from there to the set's mean.
    moves = xp.concatenate([apart, members[..., None] * tiles.drift], axis=1)
    scatter = moves.mT @ (moves * xp.concatenate([weights, -weights], axis=1)[..., None])
    scatter += (members @ tiles.scatter.reshape(len(tiles.weight), -1)).reshape(scatter.shape)
    return Merged(total, (origin + drift)[:, 0], scatter)


def select(tiles: Moments, columns: Array) -> Moments:
    """The moments of each tile's own (T, U) columns."""
    tile = namespace(columns).arange(len(columns))[:, None]
    scatter = tiles.scatter[tile[..., None], columns[..., None], columns[:, None]]
    return Moments(tiles.weight, tiles.origin[tile, columns], tiles.drift[tile, columns], scatter)


def squared_error(tiles: Moments, coef: Array, intercept: Array) -> Array:
    """Each tile's weighted sum of squared residuals, for each of its (T, M, p) models."""
    xp = namespace(coef)
    contrast = xp.concatenate([coef, xp.full((*coef.shape[:2], 1), -1, coef.dtype)], axis=2)
    bias = (contrast @ tiles.origin[..., None])[..., 0] + intercept
    drift = (contrast @ tiles.drift[..., None])[..., 0]
    spread = xp.vecdot(contrast @ tiles.scatter, contrast)
    # A near-perfect fit's error can round below zero.
    return xp.maximum(spread + tiles.weight[:, None] * bias * (bias + 2 * drift), 0)
