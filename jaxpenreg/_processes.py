"""Put each process's own rows on its own devices."""

import io
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, outside_meshes, to_numpy
from jaxpenreg._checks import as_matrix
from jaxpenreg._design.shards import BY_ROWS, ShardedRows
from jaxpenreg._frames import read_frame


def shard_rows(X: ArrayLike, *by_row: ArrayLike) -> tuple[Any, ...]:
    """Spread the rows of X over all devices. Under `jax.distributed`, every process calls this with its own rows.

    The processes may hold any numbers of rows. Together they are in the order of `jax.process_index()`.

    Example:
        >>> X, y = shard_rows([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7])
        >>> X.shape, y
        ((4, 2), array([1, 3, 5, 7]))

    Args:
        X: This process's (n, p) features: a dense array or a data frame.
        by_row: Whatever else has a value for each of these rows: y, and any weights, offset, fold ids or groups.

    Returns:
        X as `ShardedRows`, which never leave their devices, and then each of `by_row` for the rows of all processes.
    """
    # A complaint goes to all processes, or the others would wait for this one.
    try:
        own, names, vectors = _read(X, by_row)
        message = [np.array(""), np.array([*own.shape, own.dtype == np.float32]), np.array(names or (), str), *vectors]
    except (TypeError, ValueError) as error:
        message = [np.array(str(error))]
    messages = _exchange(message)
    for process, (complaint, *_) in enumerate(messages):
        if complaint.item():
            raise ValueError(f"In process {process}: {complaint}")
    outlines = [(sizes[1], names.tolist(), [part.shape[1:] for part in rest]) for _, sizes, names, *rest in messages]
    for process, outline in enumerate(outlines):
        if outline != outlines[0]:
            raise ValueError(f"Process {process} must pass the same columns of X and the same arrays as process 0.")
    n_rows, _, single = np.array([sizes for _, sizes, *_ in messages]).T

    devices = [jax.local_devices(process) for process in range(len(messages))]
    counts = [np.diff(np.arange(len(held) + 1) * n // len(held)) for n, held in zip(n_rows, devices, strict=True)]
    height, dtype = max(np.concatenate(counts).max(), 1), np.float32 if single.all() else float
    parts = np.split(own, counts[jax.process_index()].cumsum()[:-1])
    with outside_meshes():
        shards = [
            jax.device_put(np.pad(np.asarray(part, dtype), [(0, height - len(part)), (0, 0)]), device)
            for part, device in zip(parts, jax.local_devices(), strict=True)
        ]
        mesh = Mesh(np.array([device for held in devices for device in held]), ("rows",))
        sharded = ShardedRows(mesh, shards, np.concatenate(counts), names)
    return sharded, *map(_joined, zip(*(rest for _, _, _, *rest in messages), strict=True))


def _read(X: Any, by_row: tuple[Any, ...]) -> tuple[Array, tuple[str, ...] | None, list[Array]]:
    X, names = read_frame(X)
    X, vectors = np.asarray(as_matrix("X", X)), []
    for position, given in enumerate(by_row, 2):
        values = np.asarray(given)
        if values.dtype == object and len({isinstance(value, str) for value in values.flat}) < 2:
            values = np.array(values.tolist())
        if values.shape[:1] != X.shape[:1] or values.dtype.hasobject or np.ma.is_masked(given):
            raise ValueError(
                f"Argument {position} must hold numbers or text for each of the {len(X)} rows of X, with none missing, "
                f"but has shape {values.shape} and dtype {values.dtype}."
            )
        vectors.append(values)
    return X, names, vectors


def _joined(parts: tuple[Array, ...]) -> Array:
    """The dtype of an empty part says nothing."""
    return np.concatenate([part for part in parts if len(part)] or parts)


def _exchange(arrays: list[Array]) -> list[list[Array]]:
    """Every process's arrays. They travel as bytes, since they may be text and differ in length."""
    stream = io.BytesIO()
    np.savez(stream, *arrays)
    own = np.frombuffer(stream.getbuffer(), np.uint8)
    with outside_meshes():
        lengths = _stacked(np.array(len(own)))
        gathered = _stacked(np.pad(own, (0, lengths.max() - len(own))))
    return [list(np.load(io.BytesIO(row[:length])).values()) for row, length in zip(gathered, lengths, strict=True)]


def _stacked(own: Array) -> Array:
    """Every process's array of this shape. JAX's own helper needs as many devices in each process as in the others."""
    firsts: Array = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(firsts, ("rows",))
    parts = jax.make_array_from_callback((mesh.size, *own.shape), NamedSharding(mesh, BY_ROWS), lambda _: own[None])
    return to_numpy(parts)
