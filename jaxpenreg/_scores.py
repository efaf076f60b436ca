"""Score held-out rows, average over folds, and choose along the grid."""

from typing import NamedTuple

import jax
import numpy as np

from jaxpenreg._arrays import Array, add_at, namespace, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.moments import Moments, select, squared_error
from jaxpenreg._design.remote import Remote
from jaxpenreg._design.tiles import Data, Layout, Tiles, read_tiles
from jaxpenreg._families.base import weighted
from jaxpenreg._fitting import Fitted
from jaxpenreg._metrics import Metric, call_metric


class HeldOut(NamedTuple):
    """For S splits with M models each."""

    weight: Array  # (S,) held out.
    loss: Array  # (S, M) scores times that weight.
    converged: Array
    predicted: tuple[Array, Array] | None  # Each row's (n, M K) sums of predictions, and (n,) times held out.


def score_layout(
    backend: Backend, data: Data, layout: Layout, moments: Moments | None, fitted: Fitted, metric: Metric, keep: bool
) -> HeldOut:
    """Score each split's Gaussian models on its test tiles. `fitted` has every split that has any."""
    coef, intercept, columns, converged = fitted
    xp, count, n_rows = namespace(coef), len(layout.tester), len(data.y)
    tile_rows, (n_splits, n_models, width) = layout.tiles.rows.shape[1], coef.shape
    if not count:
        nothing = (xp.zeros((n_rows, n_models)), xp.zeros(n_rows)) if keep else None
        return HeldOut(xp.zeros(n_splits), xp.zeros((n_splits, n_models)), converged.all(), nothing)
    by_row = keep or callable(metric)
    if metric == "mae" or by_row or (tile_rows <= width and not isinstance(data.X, Remote)):
        moments = None
    if columns is not None:
        columns = xp.concatenate([columns, xp.full((n_splits, 1), data.X.shape[1], columns.dtype)], axis=1)

    def score(tiles: Tiles, tested: Moments | None, splits: Array) -> tuple[Array, Array, Array | None]:
        if tested is not None:
            tested = tested if columns is None else select(tested, columns[splits])
            return tested.weight, squared_error(tested, coef[splits], intercept[splits]), None
        values, weights = read_tiles(data, tiles)
        values = values if columns is None else xp.take_along_axis(values, columns[splits, None], axis=2)
        residuals = values[..., -1:] - intercept[splits, None] - values[..., :-1] @ coef[splits].mT
        losses = abs(residuals) if metric == "mae" else residuals * residuals
        losses = losses if weights is None else weighted(losses, weights[..., None])
        weight = tiles.sizes.astype(coef.dtype) if weights is None else weights.sum(axis=1)
        padding = [(0, 0), (0, tile_rows - values.shape[1]), (0, 0)]
        return weight, losses.sum(axis=1), xp.pad(residuals, padding) if by_row else None

    testers = layout.tester - (len(layout.train) - n_splits)
    tiles, moments = jax.tree.map(lambda array: array[:count], (layout.tiles, moments))
    cost = n_models * width * (tile_rows if moments is None else width)
    weight, loss, residuals = backend.map(score, tiles, moments, testers, cost=cost)
    marks = (xp.arange(n_splits)[:, None] == testers).astype(loss.dtype)
    held_out = HeldOut(marks @ weight, marks @ loss, converged.all(), None)
    if residuals is None:
        return held_out

    rows, real = tiles.rows.ravel(), (xp.arange(tile_rows) < tiles.sizes[:, None]).astype(loss.dtype)
    predictions = data.y[rows, None] - residuals.reshape(len(rows), -1)
    if callable(metric):
        weights = real if data.weights is None else real * data.weights[tiles.rows]
        scores = [call_metric(metric, data.y[rows], predictions.T, (mark[:, None] * weights).ravel()) for mark in marks]
        held_out = held_out._replace(loss=held_out.weight[:, None] * xp.stack(scores))
    if not keep:
        return held_out
    sums = add_at(xp.zeros((n_rows, n_models), loss.dtype), rows, predictions * real.reshape(-1, 1))
    return held_out._replace(predicted=(sums, add_at(xp.zeros(n_rows, loss.dtype), rows, real.ravel())))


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
    return Curve(scores, mean, xp.where(counted.sum() > 1, abs(mean) * spread, np.nan).astype(mean.dtype))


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
