"""Fit many training sets of one job as lanes, and hand back their models, a few sets at a time."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._backends import Backend
from jaxpenreg._design.moments import Moments, merge
from jaxpenreg._design.scaling import scale_moments
from jaxpenreg._design.tiles import Data, Layout, Split, row_counts
from jaxpenreg._dispatch import run
from jaxpenreg._elastic_net import solve
from jaxpenreg._fitting import layout_moments
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._results import Path
from jaxpenreg._row_fitter import RowFitter
from jaxpenreg._working_set import VECTORS

# The coefficients that one run hands back, unless two training sets have more.
_HELD_COEFFICIENTS = 2**22
# A training set with at most this share of the rows is worth a copy, and perhaps a kernel, of its own.
_FEW_ROWS = 0.6


class Models(NamedTuple):
    """One training set's M models."""

    coef: Array  # (M, K, p)
    intercept: Array  # (M, K)
    converged: Array  # (M,)

    @classmethod
    def of(cls, path: Path) -> "Models":
        coef = path.coef.mT if path.coef.ndim == 3 else path.coef[:, None]
        return cls(coef, path.intercept.reshape(len(coef), -1), path.converged)


class _Run(NamedTuple):
    models: Models  # With the training sets first.
    converged: Array = np.True_  # The caller warns, once for all its runs.


def require_concrete(function: str, *arguments: Any) -> None:
    if is_traced(arguments):
        raise TypeError(f"{function} cannot run under a JAX transform: its work depends on the values.")


def training_rows(split: Split, n_rows: int) -> Array:
    return np.setdiff1d(np.arange(n_rows), split.test) if split.train is None else split.train


def on_grid(job: Job, lambdas: Array) -> Job:
    """`job`, which has one mix, at these (L,) lambdas."""
    assert isinstance(job.plan, Grid)
    lambdas = np.asarray(lambdas, float)
    falling = bool((lambdas[1:] <= lambdas[:-1]).all())
    return job._replace(plan=Grid(job.plan.l1_ratios, lambdas[None], None, len(lambdas), falling))


def with_factors(job: Job, factors: Array) -> Job:
    return job._replace(model=dataclasses.replace(job.model, penalty_factor=factors))


def refit(job: Job, splits: Sequence[Split], factors: Array | None = None) -> Iterator[Models]:
    """Each split's models on the grid of `job`, under each of its (S, B, p) penalty `factors` in turn."""
    assert isinstance(job.plan, Grid)
    if factors is None:
        factors = np.broadcast_to(job.model.penalty_factor, (len(splits), 1, job.data.X.shape[1]))
    per_split = factors[0].size * job.plan.size * job.task.n_outputs
    # Even, so that two halves of the rows stay together and share their tiles.
    step = 2 * max(_HELD_COEFFICIENTS // (2 * per_split), 1)
    for start in range(0, len(splits), step):
        piece = slice(start, start + step)
        models = run(_program, with_factors(job, factors[piece]), splits[piece]).models
        yield from (Models(*parts) for parts in zip(*jax.device_get(models), strict=True))


def _program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[_Run, Array]:
    xp, factors, parts = namespace(job.data.y), job.model.penalty_factor, []
    n_columns = factors.shape[2]
    for layout in layouts:
        n_splits = len(layout.train)
        own, factors = factors[:n_splits].reshape(-1, n_columns), factors[n_splits:]
        moments = layout_moments(backend, job, layout)
        lanes = (
            _from_rows(backend, job, layout, own)
            if moments is None
            else _from_grams(backend, job, layout, moments, own)
        )
        parts.append(Models(*(array.reshape(n_splits, -1, *array.shape[2:]) for array in lanes)))
    # The fit on all rows has checked the data's range.
    return _Run(jax.tree.map(lambda *arrays: xp.concatenate(arrays), *parts)), xp.ones(n_columns + 1)


def _from_grams(backend: Backend, job: Job, layout: Layout, moments: Moments, factors: Array) -> Models:
    assert isinstance(job.plan, Grid)
    lambdas, train = job.plan.lambdas, layout.train.repeat(len(factors) // len(layout.train), axis=0)

    def lanes(index: Array) -> Models:
        scaled = scale_moments(merge(moments, train[index]), with_factors(job, factors[index]).model)
        coef, intercept, converged, *_ = solve(backend, job, lambdas, *scaled)
        return Models(coef[:, 0, :, None], intercept[:, 0, :, None], converged[:, 0])

    return backend.map_problems(lanes, np.arange(len(train)), (1, factors.shape[1]))


def _from_rows(backend: Backend, job: Job, layout: Layout, factors: Array) -> Models:
    xp, (X, y, weights, _) = namespace(job.data.y), job.data
    counts = row_counts(layout, layout.train, len(y)).astype(y.dtype) * (1 if weights is None else weights)
    lanes_per_split = len(factors) // len(counts)

    def lane(index: Array) -> Models:
        own = counts[index // lanes_per_split]
        data = job.data._replace(weights=own)
        if xp is np and len(rows := np.flatnonzero(own)) <= _FEW_ROWS * len(y):
            data = Data(*(None if array is None else array[rows] for array in data))
        return Models.of(RowFitter(backend, with_factors(job._replace(data=data), factors[index])).path(0))

    size = 3 * math.prod(X.shape)
    if backend.room:
        # On the wide schedule each lambda has vectors of its own.
        assert isinstance(job.plan, Grid)
        size += job.plan.size * job.task.n_outputs * VECTORS * sum(X.shape)
    lanes = backend.each(lane, range(len(factors)), size)
    return jax.tree.map(lambda *arrays: np.stack(arrays), *lanes) if xp is np else lanes
