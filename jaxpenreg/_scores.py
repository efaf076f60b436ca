"""Score held-out rows, average over folds, and choose along the grid."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.moments import Moments, select, squared_error
from jaxpenreg._design.tiles import Data, Layout, Tiles, read_tiles
from jaxpenreg._fitting import Fitted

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
    backend: Backend, data: Data, layout: Layout, moments: Moments | None, fitted: Fitted, metric: str, keep: bool
) -> HeldOut:
    """Score each split's models on its test tiles. `fitted` has the layout's last splits, and all that test."""
    coef, intercept, columns, _ = fitted
    xp, count = namespace(coef), len(layout.tester)
    tile_rows, (n_splits, n_models, width) = layout.tiles.rows.shape[1], coef.shape
    if not count:
        return HeldOut(xp.zeros(n_splits), xp.zeros((n_splits, n_models)), xp.zeros((0, tile_rows, n_models)))
    if metric == "mae" or keep or tile_rows <= width:
        moments = None
    if columns is not None:
        columns = xp.concatenate([columns, xp.full((n_splits, 1), data.X.shape[1], columns.dtype)], axis=1)

    def score(tiles: Tiles, tested: Moments | None, splits: Array) -> HeldOut:
        if tested is not None:
            tested = tested if columns is None else select(tested, columns[splits])
            return HeldOut(tested.weight, squared_error(tested, coef[splits], intercept[splits]), None)
        values, weights = read_tiles(data, tiles)
        values = values if columns is None else xp.take_along_axis(values, columns[splits, None], axis=2)
        residuals = values[..., -1:] - intercept[splits, None] - values[..., :-1] @ coef[splits].mT
        losses = METRICS[metric](residuals)
        if weights is not None:
            # A row of zero weight may hold anything, even a loss that overflows.
            losses = weights[:, None] @ xp.where((weights[..., None] > 0) | xp.isfinite(losses), losses, 0)
        weight = tiles.sizes.astype(coef.dtype) if weights is None else weights.sum(axis=1)
        padding = [(0, 0), (0, tile_rows - values.shape[1]), (0, 0)]
        return HeldOut(weight, losses.sum(axis=1), xp.pad(residuals, padding) if keep else None)

    testers = layout.tester - (len(layout.train) - n_splits)
    tested = jax.tree.map(lambda array: array[:count], (layout.tiles, moments))
    cost = n_models * width * (tile_rows if moments is None else width)
    weight, loss, residuals = backend.map(score, *tested, testers, cost=cost)
    marks = (xp.arange(n_splits)[:, None] == testers).astype(loss.dtype)
    return HeldOut(marks @ weight, marks @ loss, residuals)


class Curve(NamedTuple):
    fold_scores: Array
    mean: Array
    se: Array


def summarise(weight: Array, loss: Array) -> Curve:
    """Fold scores with their mean and standard error, weighted by held-out weight as in cv.glmnet."""
    xp = namespace(loss)
    counted = (weight != 0)[:, None]
    scores, share = loss / nonzero(weight)[:, None], (weight / weight.sum())[:, None]
    mean = loss.sum(axis=0) / weight.sum()
    scores = xp.where(counted, scores, mean)
    # Relative to the mean, so that the squares stay in range.
    variance = (share * ((scores - mean) / nonzero(mean)) ** 2).sum(axis=0) / xp.maximum(counted.sum() - 1, 1)
    spread = xp.sqrt(nonzero(variance)) * (variance != 0)  # The root of 0 would have no derivative.
    return Curve(scores, mean, xp.where(counted.sum() > 1, mean * spread, np.nan).astype(mean.dtype))


def choose(mean: Array, se: Array, simplicity: Array, l1_ratios: Array) -> tuple[Array, Array, Array]:
    """On (A, L) curves: the best mix, its best model, and its simplest model within one standard error of that.

    Ties go to the simpler model: greater `simplicity`, and the mix nearer the lasso.
    """
    xp = namespace(mean)
    best = mean.min()
    ratio = xp.argmax(xp.where(mean.min(axis=1) == best, l1_ratios, -1))

    def simplest(limit: Array) -> Array:
        return xp.argmax(xp.where(mean[ratio] <= limit, simplicity[ratio], -np.inf))

    index = simplest(best)
    return ratio, index, simplest(xp.fmax(best + se[ratio, index], best))
