"""What every method offers to the path and cross-validation drivers, and the parts that methods share."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace, set_at
from jaxpenreg._backends import Backend
from jaxpenreg._design.moments import Moments, tile_moments
from jaxpenreg._design.remote import Remote
from jaxpenreg._design.scaling import Units
from jaxpenreg._design.tiles import Data, Layout, Tiles, read_tiles
from jaxpenreg._families import FAMILIES
from jaxpenreg._inputs import Job
from jaxpenreg._results import Path
from jaxpenreg._solver.certificate import default_tol
from jaxpenreg._solver.lane import Limits


class Fitted(NamedTuple):
    """M models for each of S training sets, in the user's units."""

    coef: Array  # (S, M, p), or (S, M, U) for just `columns`
    intercept: Array  # (S, M)
    columns: Array | None  # (S, U), where p marks an unused place
    converged: Array  # (S,)


class Fitter(Protocol):
    """A method, set up from the first layout, whose first split has all the rows. It has A x L models per split."""

    units: Units  # Of all the rows.
    l1_ratios: Array  # (A,)
    lambdas: Array | None  # (A, L), or None for a method that is scored by step.
    size: int  # L

    def __init__(self, backend: Backend, job: Job, layout: Layout, moments: Moments | None) -> None: ...

    def fit(self, layout: Layout, moments: Moments | None, skip: int) -> Fitted:
        """Fit the layout's splits, but for the first `skip`: 1 in the first layout, and 0 in the others."""

    def path(self, ratio: Array) -> Path:
        """The path on all rows at the mix with this index."""


def layout_moments(backend: Backend, job: Job, layout: Layout) -> Moments | None:
    return moments_of_tiles(backend, job.data, layout.tiles) if job.uses_grams else None


def moments_of_tiles(backend: Backend, data: Data, tiles: Tiles) -> Moments:
    if isinstance(data.X, Remote):
        return data.X.moments(data, tiles)
    cost = tiles.rows.shape[1] * (data.X.shape[1] + 8) ** 2
    return backend.map(lambda some: tile_moments(*read_tiles(data, some)), tiles, cost=cost)


def read_limits(job: Job, like: Array) -> Limits:
    xp, tol = namespace(like), default_tol(like.dtype) if job.effort.tol is None else job.effort.tol
    return Limits(xp.asarray(tol, like.dtype), xp.asarray(job.effort.max_iter, np.int32))


def spoiler(valid: Array, dtype: np.dtype) -> Array:
    """0 or NaN, to add to the results of valid or invalid input."""
    return namespace(valid).where(valid, 0, np.nan).astype(dtype)


def labels(job: Job) -> dict[str, Any]:
    """The fields of a `Fit` or `Path` that hold no numbers."""
    task = job.task
    return {
        "has_offset": job.data.offset is not None,
        "family": task.family.name if task.family.name in FAMILIES else task.family,
        "classes": task.classes,
        "feature_names": task.feature_names,
    }


def make_path(
    job: Job, units: Units, coef: Array, earliness: Array, n_steps: Array, columns: Array | None = None, **fields: Any
) -> Path:
    """Complete a path from its (L, p) or (L, p, K) coefficients, which on the host may be those of just `columns`.

    Rows of greater `earliness` come first in the order of entry.
    """
    xp, spread, task = namespace(coef), units.spread[0, :-1], job.task
    places = xp.arange(len(spread)) if columns is None else columns
    sizes = abs(coef).max(axis=2) if task.outputs else abs(coef)
    active = sizes > 0
    rows = xp.argsort(-earliness, stable=True)
    entry = rows[xp.argmax(active[rows], axis=0)], xp.arange(coef.shape[1])
    order = xp.lexsort((-sizes[entry] * spread[places], -earliness[entry[0]], ~active[entry]))
    if columns is not None:
        coef = set_at(np.zeros((len(coef), len(spread), *task.outputs)), (slice(None), columns), coef)
    return Path(
        coef=coef,
        n_steps=n_steps[()],
        n_nonzero=active.sum(axis=1),
        entry_order=xp.where(active[entry][order], places[order], -1),
        scale=spread if job.model.standardize else xp.ones_like(spread),
        model=job.model,
        **labels(job),
        **fields,
    )


def trimmed(path: Path) -> Path:
    """`path` without the padding that only tracing needs."""
    if is_traced(path.entry_order):
        return path
    length, n_entered = int(path.n_steps) + 1, np.count_nonzero(np.asarray(path.entry_order) >= 0)
    by_row = {name: getattr(path, name) for name in Path.BY_ROW} if length < len(path) else {}
    cut = {name: array[:length] for name, array in by_row.items() if array is not None}
    return Path(**vars(path) | cut | {"entry_order": path.entry_order[:n_entered]})
