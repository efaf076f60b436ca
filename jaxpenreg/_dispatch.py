"""Choose the backend and the precision for a job, and return its result in the caller's kind of array."""

import dataclasses
import functools
import inspect
import itertools
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxpenreg._arrays import Array, float_type, full_precision, is_sparse, is_traced, namespace, outside_meshes
from jaxpenreg._backends import Host
from jaxpenreg._checks import Checks
from jaxpenreg._design.blocks import Entries
from jaxpenreg._design.remote import Pooled, Remote
from jaxpenreg._design.shards import ShardedRows, sharded_by_rows
from jaxpenreg._design.tiles import Data, Layout, Split, lay_out
from jaxpenreg._inputs import Grid, Job, Steps
from jaxpenreg._memory import device_room
from jaxpenreg._mesh import on_mesh, over_lanes, over_shards
from jaxpenreg._platforms import by_platform
from jaxpenreg._progress import progress_bar
from jaxpenreg._threads import serial_blas


class ConvergenceWarning(UserWarning):
    """A fit did not reach its tolerance."""


class Outcome(Protocol):
    @property
    def converged(self) -> Array: ...


Tree = TypeVar("Tree")
Result = TypeVar("Result", bound=Outcome)
# Takes a backend, the job, its layouts and fixed settings. Returns the result and the spreads of [X, y].
Program = Callable[..., tuple[Result, Array]]

# Beyond these magnitudes, squares leave the range of float64.
_LARGEST, _SMALLEST = 1e140, 1e-140
_SMALLEST_FLOAT32 = 1e-15

# Set by a caller that has a warning of its own. A filter would silence the other threads too.
caller_warns = ContextVar("caller_warns", default=False)

_ADVICE = {
    Grid: "The solver did not reach `tol` everywhere: see the result's `converged`. Raise `max_iter`, or loosen `tol`. "
    "If neither helps, the columns are too nearly collinear for this precision: use a larger lambda, an `l1_ratio` "
    "below 1, or float64.",
    Steps: "Part of the path is not exact: see the result's `converged`. The columns are too nearly collinear for this "
    "precision. Stop earlier, with `max_steps` or `max_features`, or use float64.",
}


def run(
    program: Program[Result], job: Job, splits: Sequence[Split], *settings: Hashable, by_row: bool = False
) -> Result:
    """Run `program` on `job`. Concrete jobs raise on bad data and warn if they fall short.

    `by_row` says that the program reads rows even if it fits from their moments.
    """
    given = X = job.data.X
    if is_traced(job):
        if isinstance(X, Remote):
            raise TypeError("A summary or sharded rows cannot be fitted under jit, grad or vmap.")
        Checks().finite("X", X)
        return on_device(program, job, splits, float_type(X.data if is_sparse(X) else X), settings)[0]

    lanes = None
    if from_jax := namespace(X) is jnp:
        X, lanes = over_lanes(sharded_by_rows(X))
    remote = isinstance(X, Remote)
    on_host = remote or (not job.effort.wide and (is_sparse(X) or (jax.default_backend() == "cpu" and lanes is None)))
    if from_jax:
        job = job._replace(data=job.data._replace(X=np.asarray(X) if on_host and not remote else X))
    grams = job.uses_grams

    if isinstance(X, ShardedRows) and (by_row or not grams):
        result, spread = _on_shards(program, job, splits, X, settings)
    elif on_host:
        n_lanes = len(splits) * (len(job.plan.l1_ratios) if isinstance(job.plan, Grid) else 1)
        bar = progress_bar(n_lanes, job.effort.progress)
        with bar as advance, Host(job.effort.width, advance) as host, np.errstate(all="ignore"):
            if len(splits) > 1 and not grams:
                # BLAS's threads would still be spinning from the columns' moments when the folds start.
                host.enter_context(serial_blas())
            layouts = lay_out(splits, (len(job.data.y), X.shape[1]), at_once=False, grams=grams, uncut=remote)
            result, spread = program(host, job, layouts, *settings)
    else:
        dtype = _result_type(X)
        with outside_meshes():
            result, spread = jax.device_get(on_device(program, job, splits, dtype, settings, lanes))

    check_range(job.data, spread)
    warn_unless(result.converged.all(), job)
    return result if on_host and not from_jax and not remote else like_input(result, given)


def _on_shards(
    program: Program[Result], job: Job, splits: Sequence[Split], X: ShardedRows, settings: tuple[Hashable, ...]
) -> tuple[Result, Array]:
    dtype = _result_type(X.array)
    with outside_meshes():
        outputs: Any = on_device(program, *over_shards(job, splits, X, dtype), dtype, settings, X.mesh)
    result, spread = jax.device_get(outputs)
    if getattr(result, "predictions", None) is not None:
        result = dataclasses.replace(result, predictions=result.predictions[X.places])
    return result, spread


def warn_unless(converged: Array, job: Job) -> None:
    """Warn at the user's line, however deep in the package this is."""
    if not converged and not caller_warns.get():
        own = (frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_stack(inspect.currentframe()))
        depth = len(list(itertools.takewhile(lambda name: name.partition(".")[0] == __package__, own)))
        warnings.warn(_ADVICE[type(job.plan)], ConvergenceWarning, stacklevel=depth + 1)


def on_device(
    program: Callable[..., Tree],
    job: Job,
    splits: Sequence[Split],
    dtype: Any,
    settings: tuple[Hashable, ...],
    mesh: Mesh | None = None,
) -> Tree:
    """Run `program` as one compiled function in `dtype`, on the `mesh` that has the lanes or the rows of X."""
    X, y, weights, offset = job.data
    y = job.task.family.narrowed(y, dtype) if isinstance(y, np.ndarray) else y
    cast = functools.partial(jnp.asarray, dtype=dtype)
    X = Entries.of(X).mapped(lambda entry, *_: cast(entry)) if is_sparse(X) else cast(X)
    y, weights, offset, model, plan = jax.tree.map(cast, (y, weights, offset, job.model, job.plan))
    job = job._replace(data=Data(X, y, weights, offset), model=model, plan=plan)
    return _traced(
        program, job, list(lay_out(splits, (len(y), X.shape[1]), at_once=True, grams=job.uses_grams)), settings, mesh
    )


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def _traced(
    program: Program[Result], job: Job, layouts: Iterable[Layout], settings: tuple[Hashable, ...], mesh: Mesh | None
) -> Any:
    # Squares that underflow would make a column look constant. Those that overflow show by themselves.
    X = job.data.X
    peaks = X.peaks() if isinstance(X, Entries) else abs(X).max(axis=0)
    peaks = jnp.append(peaks, abs(job.data.y).max())
    least = _SMALLEST if peaks.dtype == np.float64 else _SMALLEST_FLOAT32
    job = job._replace(valid=job.valid & ((peaks == 0) | (peaks >= least)).all())

    @full_precision
    def on(room: int, job: Job, layouts: Iterable[Layout]) -> Any:
        return on_mesh(lambda *arguments: program(*arguments, *settings), mesh, job, layouts, room)

    room = device_room(peaks.dtype.itemsize)
    if job.effort.wide or job.effort.width:
        return on(room * job.effort.wide, job, layouts)
    return by_platform(functools.partial(on, 0), functools.partial(on, room), job, layouts)


def in_range(spread: Array) -> Array:
    spread = np.asarray(spread, float)
    return (spread > _SMALLEST) & (spread < _LARGEST)


def check_range(data: Data, spread: Array) -> None:
    """Find the cause of any spread that is not a plain positive number."""
    suspects = (~in_range(spread)).nonzero()[0]
    # Pooled rows were checked as they were read.
    if not len(suspects) or isinstance(data.X, Pooled):
        return
    if isinstance(data.X, ShardedRows):
        data = data._replace(X=data.X.peaks()[None])
        for column in np.flatnonzero(np.isinf(data.X[0])):
            raise ValueError(f"X must be finite, but column {column} is not.")
    if not np.isfinite(spread).all():
        Checks().finite("X", data.X)
    columns = suspects[suspects < data.X.shape[1]]
    part = data.X[:, columns] if is_sparse(data.X) else np.asarray(data.X)[:, columns].astype(float)
    peaks: Array = abs(part).max(axis=0)
    peaks = np.append(peaks.toarray() if is_sparse(peaks) else peaks, abs(data.y).max())[: len(suspects)]
    for place in np.flatnonzero((peaks > _LARGEST) | ((peaks > 0) & (peaks < _SMALLEST))):
        name = f"Column {columns[place]} of X" if place < len(columns) else "y"
        raise ValueError(f"{name} reaches {peaks[place]:.3g}, and must peak between 1e-140 and 1e140. Rescale it.")


def _result_type(X: Array) -> np.dtype:
    # A float64 JAX array keeps its precision even outside the scope that made it.
    return float_type(X) if isinstance(X, jax.Array) and X.dtype != np.float64 else np.dtype(float)


def like_input(result: Tree, X: Array) -> Tree:
    """A concrete result as NumPy or, if X is a JAX array, with the precision and device of X."""
    if not isinstance(X, jax.Array):
        return jax.tree.map(lambda array: np.asarray(array)[()], result)
    dtype, index = _result_type(X), jnp.result_type(int)

    def cast(array: Array) -> Array:
        array = np.asarray(array)
        return array.astype({"f": dtype, "b": bool}.get(array.dtype.kind, index))

    device = X.device if X.committed and len(X.devices()) == 1 else None
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_put(jax.tree.map(cast, result), device)
