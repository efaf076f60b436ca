"""A LARS path as scikit-learn uses it: cut at any alpha, scored at any alpha, and perhaps held positive."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import jaxpenreg
from jaxpenreg._arrays import Array
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks
from jaxpenreg._design.tiles import ALL_ROWS, Layout
from jaxpenreg._dispatch import run
from jaxpenreg._fitting import trimmed
from jaxpenreg._folds import make_splits
from jaxpenreg._inputs import Job, read_job, read_steps
from jaxpenreg._knots import at_lambdas
from jaxpenreg._options import DEFAULTS
from jaxpenreg._path import with_fitter
from jaxpenreg._results import Path
from jaxpenreg._steps import Knots, StepFitter
from jaxpenreg.estimators._tuning import Splits


class Segments(NamedTuple):
    """Models at falling alphas, joined by straight lines."""

    alphas: Array
    coef: Array
    intercept: Array
    exact: Array

    def first(self, count: int) -> "Segments":
        return Segments(*(array[:count] for array in self))

    def down_to(self, alpha: float) -> "Segments":
        """The part that ends at `alpha`, or all of a path that stops short of it."""
        if alpha < self.alphas[-1]:
            return self
        place = at_lambdas(self.alphas, np.array([alpha]))
        count = place.after[0]
        coef, intercept = (
            np.concatenate([rows[:count], place.blend(rows[place.before], rows[place.after])])
            for rows in (self.coef, self.intercept[:, None])
        )
        return Segments(np.append(self.alphas[:count], alpha), coef, intercept[:, 0], self.exact[: count + 1])

    def exact_to(self, alpha: float) -> bool:
        """Whether every model that `down_to` would use is exact."""
        return bool(self.exact[: np.count_nonzero(self.alphas > alpha) + 1].all())

    def active(self) -> list[int]:
        """The last model's columns, in the order in which they last entered."""
        columns = np.flatnonzero(self.coef[-1])
        ages = (self.coef[::-1, columns] != 0).argmin(axis=0)
        return columns[np.argsort(-ages, kind="stable")].tolist()

    def mean_squared_errors(self, X: Array, y: Array, weights: Array | None, alphas: Array) -> Array:
        """At any alphas, from the residuals at the knots alone: along a segment the error is a quadratic."""
        residuals = self.coef @ X.T
        residuals += self.intercept[:, None]
        residuals -= y
        if weights is not None:
            residuals = residuals[:, weights > 0] * np.sqrt(weights[weights > 0] / weights.mean())
        squares, with_next = np.vecdot(residuals, residuals), np.append(np.vecdot(residuals[:-1], residuals[1:]), 0)
        before, after, share = at_lambdas(self.alphas, alphas)
        cross = 2 * share * (1 - share) * with_next[before]
        return ((1 - share) ** 2 * squares[before] + cross + share**2 * squares[after]) / len(y)


def follow(X: Array, y: Array, *, lasso: bool, max_steps: int, **options: Any) -> Segments:
    return _segments(jaxpenreg.lars_path(X, y, lasso=lasso, max_steps=max(max_steps, 1), **options), max_steps)


def _segments(path: Path, max_steps: int) -> Segments:
    return Segments(path.lambdas, path.coef, path.intercept, path.converged).first(max_steps + 1)


class _Run(NamedTuple):
    whole: Path
    folds: list[Knots]
    converged: Array = np.True_  # The estimator warns, in its own words.


def follow_folds(
    X: Array, y: Array, folds: Splits, *, lasso: bool, max_steps: int, **design: Any
) -> tuple[Segments, list[tuple[Segments, Array]]]:
    """From one pass over the rows: the path on all of them, and each fold's path on the columns that come with it."""
    checks = Checks()
    plan = read_steps("lasso_lars" if lasso else "lars", {"max_steps": max(max_steps, 1)}, checks)
    job = read_job(X, y, plan, DEFAULTS | design, checks)
    result, paths = run(_program, job, [ALL_ROWS, *make_splits(folds, None, None, job.data, job.task)]), []
    for batch in result.folds:
        for alphas, coef, intercept, exact, columns, n_steps in zip(*batch, strict=True):
            n_used = np.count_nonzero(columns < X.shape[1])
            path = Segments(alphas, coef[:, :n_used], intercept, exact).first(min(n_steps, max_steps) + 1)
            paths.append((path, columns[:n_used]))
    return _segments(trimmed(result.whole), max_steps), paths


def _program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[_Run, Array]:
    folds = []
    for fitter, layout, moments, skip in with_fitter(backend, job, layouts):
        assert isinstance(fitter, StepFitter)
        folds.append(fitter.own_knots(layout, moments, skip))
    return _Run(fitter.path(0), folds), fitter.units.spread[0]


def follow_positive(X: Array, y: Array, *, max_steps: int, **design: Any) -> Segments:
    """The path of the lasso with `coef >= 0`, as the start of a plain lasso path on one more row.

    That row is the same in every column, so it adds one amount to every column's pull. While the amount is large, no
    pull is negative enough to enter, and each model is the positive lasso's at the path's lambda minus the amount.
    """
    weights = np.ones(len(y)) if design["weights"] is None else design["weights"]
    shares = weights / weights.sum()
    spread = jaxpenreg.lars_path(X, y, max_steps=1, **(design | {"standardize": True})).scale
    used = np.flatnonzero(spread)
    scale = spread[used] if design["standardize"] else np.ones(len(used))
    x_centre, y_centre = design["intercept"] * (shares @ X), design["intercept"] * (shares @ y)
    columns = np.sqrt(shares)[:, None] * (X - x_centre)[:, used] / scale
    target = np.sqrt(shares) * (y - y_centre)
    if not len(used) or not target.any():
        return follow(X, y, lasso=True, max_steps=max_steps, **design)

    norms = spread[used] / scale
    entry = norms.min()
    columns = np.vstack([columns, np.full(len(used), entry)])
    # The amount shrinks as the coefficients grow. A larger start lasts longer, but costs digits.
    for start in norms.max() * np.linalg.norm(target) * 4 * 32.0 ** np.arange(8):
        longer = np.append(target, start / entry)
        path = follow(columns, longer, lasso=True, max_steps=max_steps, standardize=False, intercept=False)
        alphas = len(columns) * path.alphas - (start - entry**2 * path.coef.sum(axis=1))
        alphas[abs(alphas) <= 1000 * np.finfo(float).eps * start] = 0
        path = path._replace(alphas=alphas).down_to(0)
        found = (path.coef >= 0).all() and (path.alphas[-1] == 0 or len(path.alphas) > max_steps)
        if found:
            break
    coef = np.zeros((len(path.alphas), X.shape[1]))
    coef[:, used] = path.coef / scale
    return Segments(path.alphas, coef, y_centre - coef @ x_centre, path.exact & found)
