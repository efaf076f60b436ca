"""Cross-validation: every fold, mix and lambda, and the fit on all rows, in one call."""

import dataclasses
from collections.abc import Iterable
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, add_at, namespace
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks, as_flag, as_floats
from jaxpenreg._design.moments import Moments, merge
from jaxpenreg._design.scaling import scale
from jaxpenreg._design.tiles import ALL_ROWS, Data, Layout
from jaxpenreg._dispatch import run
from jaxpenreg._folds import Folds, make_splits
from jaxpenreg._inputs import Job, read_grid, read_job
from jaxpenreg._options import PathOptions, shared_keywords
from jaxpenreg._path import Models, Start, begin, layout_moments, make_path, solve_models, trimmed
from jaxpenreg._results import CrossValidation
from jaxpenreg._scores import METRICS, choose, score_layout, summarise


@shared_keywords
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    folds: Folds = 10,
    groups: ArrayLike | None = None,
    metric: str | None = None,
    seed: int = 0,
    keep_predictions: bool = False,
    l1_ratio: ArrayLike = 1.0,
    **options: Unpack[PathOptions],
) -> CrossValidation:
    """Choose lambda, and perhaps `l1_ratio`, for the objective of `fit` by held-out error.

    All folds use the grid of the whole data. Each centres and scales on its own training rows.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(200, 20))
        >>> cv = cross_validate(X, 3 * X[:, 4] + rng.normal(size=200), l1_ratio=[0.5, 1])
        >>> cv.mean.shape, int(cv.path.entry_order[0])
        ((2, 100), 4)

    Args:
        X: (n, p) features.
        y: (n,) response.
        folds: A count of shuffled folds, (n,) fold ids, an iterable of (train, test) row indices, or a scikit-learn
            splitter.
        groups: (n,) labels of rows that must stay in one fold, when `folds` is a count or a splitter.
        metric: "deviance" (the default, which for Gaussian is the mean squared error), "mse" or "mae".
        seed: Shuffles the rows when `folds` is a count.
        keep_predictions: Also return every row's out-of-fold predictions.
        l1_ratio: One mix from 0 (ridge) to 1 (lasso), or a sequence of them to choose among.
    """
    metric = "deviance" if metric is None else metric
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}, but is {metric!r}.")
    keep = as_flag("keep_predictions", keep_predictions)
    checks, l1_ratios = Checks(), as_floats("l1_ratio", l1_ratio)
    job = read_job(X, y, read_grid(l1_ratios, options, checks), options, checks)
    splits = make_splits(folds, groups, seed, job.data)
    result = run(_program, job, [ALL_ROWS, *splits], metric, keep, l1_ratios.shape)
    return dataclasses.replace(result, path=trimmed(result.path))


def _program(
    backend: Backend, job: Job, layouts: Iterable[Layout], metric: str, keep: bool, ratio_shape: tuple[int, ...]
) -> tuple[CrossValidation, Array]:
    """The first split of the first layout has all the rows, and is not scored."""
    data, xp = job.data, namespace(job.data.X)
    n_ratios, n_models = len(job.grid.l1_ratios), len(job.grid.l1_ratios) * job.grid.size
    out_of_fold = _OutOfFold(data, n_models) if keep else None
    start, weights, losses, converged = None, [], [], True
    for layout in layouts:
        moments = layout_moments(backend, data, layout)
        start = start or begin(backend, job, layout, moments)
        models = _fit_splits(backend, job, start, layout, moments)
        if not weights:
            full = Models(*(array[:1].copy() for array in models))
        count = len(models.coef)
        coef, intercept = models.coef.reshape(count, n_models, -1), models.intercept.reshape(count, n_models)
        held_out = score_layout(backend, data, layout, moments, coef, intercept, metric, keep)
        weights.append(held_out.weight)
        losses.append(held_out.loss)
        converged &= models.converged.all()
        if out_of_fold:
            out_of_fold.add(layout, held_out.residuals)
    assert start is not None

    fold_scores, mean, se = summarise(xp.concatenate(weights)[1:], xp.concatenate(losses)[1:])
    curves = mean.reshape(n_ratios, -1), se.reshape(n_ratios, -1)
    ratio, index_min, index_1se = choose(*curves, start.lambdas, job.grid.l1_ratios)
    path, shape = make_path(job, start, full, ratio), (*ratio_shape, job.grid.size)
    result = CrossValidation(
        lambdas=start.lambdas.reshape(shape).copy(),
        mean=mean.reshape(shape),
        se=se.reshape(shape),
        fold_scores=fold_scores.reshape(-1, *shape),
        converged=converged & xp.isfinite(mean).all(),
        index_ratio=ratio,
        index_min=index_min,
        index_1se=index_1se,
        path=path,
        fit_min=path[index_min],
        fit_1se=path[index_1se],
        predictions=out_of_fold.predictions().reshape(-1, *shape) if out_of_fold else None,
        metric=metric,
    )
    return result, start.full.spread[0]


def _fit_splits(backend: Backend, job: Job, start: Start, layout: Layout, moments: Moments) -> Models:
    def fit(train: Array) -> Models:
        return solve_models(backend, job, start, scale(merge(moments, train), job.model))

    return backend.map_problems(fit, layout.train, (len(job.grid.l1_ratios), job.data.X.shape[1]))


class _OutOfFold:
    """Each row's mean held-out prediction under M models."""

    def __init__(self, data: Data, n_models: int) -> None:
        xp = namespace(data.X)
        self._y = data.y
        self._residuals = xp.zeros((len(data.y), n_models), data.y.dtype)
        self._counts = xp.zeros((len(data.y), 1), data.y.dtype)

    def add(self, layout: Layout, residuals: Array) -> None:
        xp = namespace(residuals)
        rows, sizes = (array[: len(residuals)] for array in layout.tiles)
        real = (xp.arange(rows.shape[1]) < sizes[:, None])[..., None]
        residuals *= real
        self._residuals = add_at(self._residuals, rows, residuals)
        self._counts = add_at(self._counts, rows, real.astype(residuals.dtype))

    def predictions(self) -> Array:
        return self._y[:, None] - self._residuals / namespace(self._y).where(self._counts > 0, self._counts, np.nan)
