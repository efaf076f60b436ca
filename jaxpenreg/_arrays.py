"""Helpers for code that runs on NumPy and JAX arrays alike."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# NumPy on the host, JAX on a device or under a transform. Their type stubs have no common base.
Array: TypeAlias = Any

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Testing for these first spares the slow test for `jax.Array`.
_NUMPY = (np.ndarray, np.generic, int, float, type(None))


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array or tracer, otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, _NUMPY) and isinstance(array, jax.Array):
            return jnp
    return np


def is_traced(tree: Any) -> bool:
    """Whether any leaf of `tree` is a JAX tracer."""
    if isinstance(tree, _NUMPY):
        return False
    leaves = jax.tree.leaves(tree)
    return namespace(*leaves) is jnp and any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


@contextlib.contextmanager
def outside_meshes() -> Iterator[None]:
    """Compute at once and with float64 allowed, whatever trace or mesh the caller has entered."""
    with jax.enable_x64(True), jax.core.eval_context(), jax.set_mesh(None):
        yield


def to_numpy(value: Any) -> Array:
    """`np.asarray`, which also takes a JAX array that has parts in other processes, if all of them call this."""
    if namespace(value) is jnp and not is_traced(value) and not value.is_fully_addressable:
        sharding: Any = value.sharding
        with outside_meshes():
            value = jax.jit(jnp.asarray, out_shardings=sharding.update(spec=jax.P()))(value)
    return np.asarray(value)


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array, told without importing SciPy."""
    return hasattr(type(value), "tocsr")


def float_type(array: Array) -> np.dtype:
    """The precision that JAX, as it is set now, would compute with `array` in: at least float32."""
    # By dtype, or a traced Python float, which is weakly typed, would be rounded to float32.
    wanted = float if array.dtype.kind in "biu" else jnp.promote_types(array.dtype, jnp.float32)
    return jax.dtypes.canonicalize_dtype(wanted)


def full_precision(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Accelerators otherwise multiply float32 with only ten bits of mantissa."""

    @functools.wraps(function)
    def wrapper(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **keywords)

    return wrapper


def nonzero(array: Array) -> Array:
    """`array` with 1 in place of 0: a divisor that leaves 0 / 0 at 0, with no NaN in any gradient."""
    return array + (array == 0)


def shares(weights: Array) -> Array:
    """Weights that sum to 1 along the last axis, or are all 0."""
    return weights / nonzero(weights.sum(axis=-1, keepdims=True))


def add_at(total: Array, rows: Array, values: Array) -> Array:
    """`total` with `values` added to its `rows`, which may repeat. A NumPy array is changed in place."""
    if namespace(total) is jnp:
        return total.at[rows].add(values)
    np.add.at(total, rows, values)
    return total


def set_at(array: Array, index: Any, values: Array) -> Array:
    """`array` with `values` at `index`. A NumPy array is changed in place."""
    if namespace(array) is jnp:
        return array.at[index].set(values)
    array[index] = values
    return array


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """NumPy zeros. Many of them start at a multiple of 64 bytes, so that JAX can use them without a copy."""
    size = math.prod(shape)
    if size <= 4096:
        # Aligning so few takes longer than copying them.
        return np.zeros(shape, dtype)
    space = np.zeros(size + 64, dtype)
    start = -space.__array_interface__["data"][0] % 64 // space.itemsize
    return space[start : start + size].reshape(shape)


def bucket(size: int, least: int, *, fine: bool = False) -> int:
    """Round up to a multiple of `least`, four sizes per doubling (eight if `fine`), so that shapes seldom differ."""
    step = max(least, 1 << max(size.bit_length() - 3 - fine, 0))
    return max(-(-size // step), 1) * step
