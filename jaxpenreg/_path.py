"""Single fits and whole paths of the elastic net."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks
from jaxpenreg._design.moments import Moments, merge, tile_moments
from jaxpenreg._design.scaling import Scaled, restore, scale
from jaxpenreg._design.tiles import ALL_ROWS, Data, Layout, read_tiles
from jaxpenreg._dispatch import run
from jaxpenreg._grid import choose_lambdas
from jaxpenreg._inputs import Job, one_ratio, read_grid, read_job, read_point
from jaxpenreg._options import ModelOptions, PathOptions, shared_keywords
from jaxpenreg._results import Fit, Path
from jaxpenreg._solver.lane import Limits


@shared_keywords
def fit(
    X: ArrayLike, y: ArrayLike, lam: ArrayLike, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[ModelOptions]
) -> Fit:
    """Fit the lasso, ridge or elastic net at one penalty.

    Minimises, over the intercept `b0` and the coefficients `lower <= b <= upper`::

        sum(w * (y - b0 - X @ b - offset)**2) / (2 * sum(w))
            + lam * sum(f * (l1_ratio * abs(s * b) + (1 - l1_ratio) / 2 * (s * b)**2))

    where `f` is `penalty_factor` and `s` is each column's weighted standard deviation: its root mean square with
    `intercept=False`, and 1 with `standardize=False`.

    Example:
        >>> fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], lam=0.5).coef.round(3)
        array([1.553, 0.   ])

    Args:
        X: (n, p) features.
        y: (n,) response.
        lam: The penalty's strength, at least 0.
        l1_ratio: The mix, from 0 (ridge) to 1 (lasso).
    """
    checks = Checks()
    job = read_job(X, y, read_point(lam, one_ratio(l1_ratio), checks), options, checks)
    return run(_fit_program, job, [ALL_ROWS])


@shared_keywords
def fit_path(X: ArrayLike, y: ArrayLike, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[PathOptions]) -> Path:
    """Minimise the objective of `fit` along a grid of lambdas.

    The default grid is log-spaced, down from the smallest lambda at which every penalized coefficient is zero.

    Example:
        >>> path = fit_path([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], n_lambdas=4)
        >>> path.coef[:, 0].round(3)
        array([0.   , 1.8  , 1.98 , 1.998])

    Args:
        X: (n, p) features.
        y: (n,) response.
        l1_ratio: The mix, from 0 (ridge) to 1 (lasso).
    """
    checks = Checks()
    job = read_job(X, y, read_grid(one_ratio(l1_ratio), options, checks), options, checks)
    return trimmed(run(_path_program, job, [ALL_ROWS]))


class Models(NamedTuple):
    """Fits in the user's units and order of lambdas, with leading axes (S, A, L)."""

    coef: Array
    intercept: Array
    converged: Array
    kkt: Array
    n_iter: Array
    explained: Array


class Start(NamedTuple):
    """What the data as a whole decide."""

    full: Scaled
    lambdas: Array
    limits: Limits


def layout_moments(backend: Backend, data: Data, layout: Layout) -> Moments:
    cost = layout.tiles.rows.shape[1] * (data.X.shape[1] + 8) ** 2
    return backend.map(lambda tiles: tile_moments(*read_tiles(data, tiles)), layout.tiles, cost=cost)


def begin(backend: Backend, job: Job, layout: Layout, moments: Moments) -> Start:
    """Scale the layout's first split, which has all the rows, and choose the grid on it."""
    full = scale(merge(moments, layout.train[:1]), job.model)
    xp, dtype = namespace(full.unit), full.unit.dtype
    tol = _default_tol(dtype) if job.effort.tol is None else job.effort.tol
    limits = Limits(xp.asarray(tol, dtype), xp.asarray(job.effort.max_iter, np.int32))
    return Start(full, choose_lambdas(backend, job, full, limits), limits)


def _default_tol(dtype: np.dtype) -> float:
    return 1e-7 if dtype == np.float64 else 1e-5


def solve_models(backend: Backend, job: Job, start: Start, scaled: Scaled) -> Models:
    """Fit each of the scaled training sets at every mix and lambda."""
    xp, dtype = namespace(scaled.unit), scaled.unit.dtype
    lambdas = xp.where(job.valid, start.lambdas, np.inf)
    order = None if job.grid.falling else xp.argsort(-lambdas, axis=1)
    falling = lambdas if order is None else xp.take_along_axis(lambdas, order, axis=1)
    solution = backend.solve(scaled.problem, scaled.penalty(job.grid.l1_ratios), falling, start.limits)
    if order is not None:
        back = xp.arange(len(order))[:, None], xp.argsort(order, axis=1)
        solution = jax.tree.map(lambda array: array[:, back[0], back[1]], solution)

    # The Gram's own rounding moves the objective by about this much, which no solver can see or undo.
    rounding = xp.finfo(dtype).eps * solution.square_norm
    valid = (job.valid & scaled.valid)[:, None, None]
    converged = solution.converged & valid & (rounding <= xp.maximum(start.limits.tol, _default_tol(dtype)))
    coef, intercept = restore(scaled, job.model, solution.coef)
    spoiled = xp.where(valid, 0, np.nan).astype(dtype)
    coef += spoiled[..., None]
    return Models(
        coef, intercept + spoiled, converged, solution.kkt + spoiled, solution.n_iter, solution.explained + spoiled
    )


def make_path(job: Job, start: Start, models: Models, ratio: Array) -> Path:
    """The path on all rows, which are the first training set of `models`, at the mix with index `ratio`."""
    xp = namespace(models.coef)
    coef, intercept, converged, kkt, n_iter, explained = (array[0, ratio].copy() for array in models)
    lambdas = start.lambdas[ratio].copy()

    active = abs(coef) > 0
    entry_lambda = xp.where(active, lambdas[:, None], -1)
    entry = xp.argmax(entry_lambda, axis=0), xp.arange(coef.shape[1])
    order = xp.lexsort((-abs(coef[entry]) * start.full.spread[0, :-1], -entry_lambda[entry]))
    return Path(
        coef=coef,
        intercept=intercept,
        l1_ratio=job.grid.l1_ratios[ratio],
        converged=converged,
        kkt=kkt,
        n_iter=n_iter,
        has_offset=job.data.offset is not None,
        lambdas=lambdas,
        n_nonzero=active.sum(axis=1),
        deviance_ratio=xp.minimum(explained, 1),
        entry_order=xp.where(active[entry][order], order, -1),
    )


def trimmed(path: Path) -> Path:
    """`path` without the padding that only tracing needs."""
    if is_traced(path.entry_order):
        return path
    return dataclasses.replace(path, entry_order=path.entry_order[: (np.asarray(path.entry_order) >= 0).sum()])


def _path_program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[Path, Array]:
    (layout,) = layouts
    start = begin(backend, job, layout, layout_moments(backend, job.data, layout))
    return make_path(job, start, solve_models(backend, job, start, start.full), 0), start.full.spread[0]


def _fit_program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[Fit, Array]:
    path, spread = _path_program(backend, job, layouts)
    return path[0], spread
