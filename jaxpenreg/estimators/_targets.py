"""Fit each target by itself, as scikit-learn does, from passes over the rows that the targets share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import jaxpenreg
from jaxpenreg._arrays import Array, namespace
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks
from jaxpenreg._design.moments import Merged, merge
from jaxpenreg._design.scaling import scale_moments
from jaxpenreg._design.tiles import ALL_ROWS, Layout
from jaxpenreg._dispatch import check_range, in_range, run
from jaxpenreg._elastic_net import solve
from jaxpenreg._fitting import moments_of_tiles
from jaxpenreg._inputs import Grid, Job, one_ratio, read_job, read_point
from jaxpenreg._options import DEFAULTS
from jaxpenreg._results import Fit

# A pass also multiplies its targets with each other, so it takes this many, or as many as X has columns.
_TARGETS_IN_A_PASS = 64


class Fits(NamedTuple):
    """The fields of a `Fit`, with the targets first."""

    coef: Array
    intercept: Array
    converged: Array
    n_iter: Array

    @classmethod
    def of(cls, fits: list[Fit]) -> "Fits":
        return cls(*(np.array([getattr(fit, name) for fit in fits]) for name in cls._fields))


class _Pass(NamedTuple):
    fits: Fits
    spreads: Array  # (K, p + 1)
    converged: Array = np.True_  # The estimator warns, in its own words.


def fit_targets(X: Array, targets: Array, *, lam: float, l1_ratio: Any, **options: Any) -> Fits:
    """`jaxpenreg.fit` for each of the (K, n) `targets`."""
    checks, job = Checks(), None
    if len(targets) > 1:
        plan = read_point(lam, one_ratio(l1_ratio), checks, lone=len(targets) < 4)
        job = read_job(X, targets[0], plan, DEFAULTS | options, checks)
        checks.finite("y", targets.T)
    # Without a penalty, `fit` may have to finish from the rows.
    if job is None or not job.uses_grams or lam == 0:
        return Fits.of([jaxpenreg.fit(X, target, lam, l1_ratio=l1_ratio, **options) for target in targets])

    step, parts = max(_TARGETS_IN_A_PASS, X.shape[1]), []
    for some in (targets[start : start + step] for start in range(0, len(targets), step)):
        fits, spreads, _ = run(_program, job._replace(data=job.data._replace(y=some.T)), [ALL_ROWS])
        for target in np.flatnonzero(~in_range(spreads).all(axis=1)):
            check_range(job.data._replace(y=some[target]), spreads[target])
        parts.append(fits)
    return Fits(*map(np.concatenate, zip(*parts, strict=True)))


def _program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[_Pass, Array]:
    assert isinstance(job.plan, Grid)
    (layout,), lambdas, xp, n_columns = layouts, job.plan.lambdas, namespace(job.data.y), job.data.X.shape[1]
    weight, (mean,), (scatter,) = merge(moments_of_tiles(backend, job.data, layout.tiles), layout.train)

    def lanes(targets: Array) -> tuple[Fits, Array]:
        places = xp.arange(n_columns + 1)
        own = places + (places == n_columns) * targets[:, None]
        moments = Merged(weight.repeat(len(own)), mean[own], scatter[own[..., None], own[:, None]])
        problems, units = scale_moments(moments, job.model)
        solved = solve(backend, job, lambdas, problems, units)
        return Fits(*(getattr(solved, name)[:, 0, 0] for name in Fits._fields)), units.spread

    # The caller checks the range of each target's own spreads.
    return _Pass(*backend.map_problems(lanes, xp.arange(job.data.y.shape[1]), (1, n_columns))), xp.ones(1)
