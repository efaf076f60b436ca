"""Find places on a piecewise linear path, as two neighbouring rows and a share of the way between them."""

from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero


class Place(NamedTuple):
    before: Array
    after: Array
    share: Array

    def blend(self, first: Array, second: Array) -> Array:
        """The value at this place, given those at its rows, whose last axis is kept. Zeros at a knot stay exact."""
        share = self.share[..., None]
        return (1 - share) * first + share * second


def at_lambdas(knots: Array, lambdas: Array) -> Place:
    """Where (M,) `lambdas` lie among (..., L) falling knots. Beyond either end, that end."""
    xp = namespace(knots, lambdas)
    above = (knots[..., None, :] > lambdas[:, None]).sum(axis=-1)
    before, after = xp.maximum(above - 1, 0), xp.minimum(above, knots.shape[-1] - 1)
    high, low = (xp.take_along_axis(knots, index, axis=-1) for index in (before, after))
    return Place(before, after, xp.where(high > low, (high - lambdas) / nonzero(high - low), 0))


def at_norm(rows: Array, norm: Array) -> Place:
    """The first place where the (L, p) rows reach this L1 norm."""
    xp = namespace(rows, norm)
    after = xp.argmax(abs(rows).sum(axis=1) >= norm)
    before = xp.maximum(after - 1, 0)
    start, change = rows[before], rows[after] - rows[before]
    # Along the segment the norm is convex: the largest of some lines, one more for each coefficient that crosses
    # zero. The first line to reach `norm` gives the place.
    crosses = start * change < 0
    order = xp.argsort(xp.where(crosses, -start / nonzero(change), np.inf))
    none = xp.zeros(1, rows.dtype)
    size, speed = (xp.concatenate([none, (abs(array) * crosses)[order].cumsum()]) for array in (start, change))
    slopes = abs(change).sum() - 2 * (speed[-1] - speed)
    shares = xp.where(slopes > 0, (norm - abs(start).sum() + 2 * size) / nonzero(slopes), np.inf)
    return Place(before, after, xp.clip(shares.min(), 0, 1))
