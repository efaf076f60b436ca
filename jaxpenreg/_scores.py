"""Score held-out rows, average over folds, and choose along the grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.moments import Moments, squared_error
from jaxpenreg._design.tiles import Data, Layout, Tiles, read_tiles

# Each metric's loss of one residual. Gaussian deviance is the squared error.
METRICS: dict[str, Callable[[Array], Array]] = {
    "deviance": lambda residual: residual * residual,
    "mse": lambda residual: residual * residual,
    "mae": abs,
}


class HeldOut(NamedTuple):
    """For S splits and M models each: held-out weights (S,), sums of losses (S, M), and perhaps residuals by tile."""

    weight: Array
    loss: Array
    residuals: Array | None


def score_layout(
    backend: Backend,
    data: Data,
    layout: Layout,
    moments: Moments,
    coef: Array,
    intercept: Array,
    metric: str,
    keep: bool,
) -> HeldOut:
    """Score each split's (M, p) models on its test tiles."""
    xp = namespace(coef)
    tile_rows, (n_models, n_columns) = layout.tiles.rows.shape[1], coef.shape[1:]
    from_moments = metric != "mae" and not keep and tile_rows > n_columns

    def score(tiles: Tiles, tested: Moments, splits: Array) -> tuple[Array, Array | None]:
        if from_moments:
            return squared_error(tested, coef[splits], intercept[splits]), None
        values, weights = read_tiles(data, tiles)
        residuals = values[..., -1:] - intercept[splits, None] - values[..., :-1] @ coef[splits].mT
        losses = METRICS[metric](residuals)
        if weights is not None:
            # A row of zero weight may hold anything, even a loss that overflows.
            losses = weights[:, None] @ xp.where(weights[..., None] > 0, losses, 0)
        padding = [(0, 0), (0, tile_rows - values.shape[1]), (0, 0)]
        return losses.sum(axis=1), xp.pad(residuals, padding) if keep else None

    count = len(layout.tester)
    tiles, tested = Tiles(*(array[:count] for array in layout.tiles)), Moments(*(array[:count] for array in moments))
    cost = n_models * n_columns * (n_columns if from_moments else tile_rows)
    loss, residuals = backend.map(score, tiles, tested, layout.tester, cost=cost)
    marks = (xp.arange(len(coef))[:, None] == layout.tester).astype(loss.dtype)
    return HeldOut(marks @ tested.weight, marks @ loss, residuals)


class Curve(NamedTuple):
    fold_scores: Array
    mean: Array
    se: Array


def summarise(weight: Array, loss: Array) -> Curve:
    """Fold scores with their mean and standard error, weighted by held-out weight as in cv.glmnet."""
    xp = namespace(loss)
    counted = (weight != 0)[:, None]
    scores, share = loss / nonzero(weight)[:, None], (weight / weight.sum())[:, None]
    mean = (share * scores).sum(axis=0)
    scores = xp.where(counted, scores, mean)
    # Relative to the mean, so that the squares stay in range.
    variance = (share * ((scores - mean) / nonzero(mean)) ** 2).sum(axis=0) / xp.maximum(counted.sum() - 1, 1)
    return Curve(scores, mean, xp.where(counted.sum() > 1, mean * xp.sqrt(variance), np.nan).astype(mean.dtype))


def choose(mean: Array, se: Array, lambdas: Array, l1_ratios: Array) -> tuple[Array, Array, Array]:
    """On (A, L) curves: the best mix, its best lambda, and its largest lambda within one standard error of that.

    Ties go to the simpler model: the larger lambda, and the mix nearer the lasso.
    """
    xp = namespace(mean)
    best = mean.min()
    ratio = xp.argmax(xp.where(mean.min(axis=1) == best, l1_ratios, -1))

    def simplest(limit: Array) -> Array:
        return xp.argmax(xp.where(mean[ratio] <= limit, lambdas[ratio], -1))

    index = simplest(best)
    return ratio, index, simplest(xp.fmax(best + se[ratio, index], best))
