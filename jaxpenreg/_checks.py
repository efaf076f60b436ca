"""Turn users' values into arrays, and say exactly what is wrong with bad ones."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, float_type, is_traced, namespace


def as_numbers(name: str, value: Any) -> Array:
    """`value` as a real array of any dtype, not copied if it is one already."""
    if isinstance(value, np.ma.MaskedArray):
        value = value.astype(float).filled(np.nan)
    if isinstance(value, jax.Array) or (isinstance(value, list | tuple) and is_traced(value)):
        array: Array = jnp.asarray(value)
    elif hasattr(value, "nnz"):
        raise TypeError(f"{name} is sparse, and only dense input is supported. Convert it with `.toarray()`.")
    else:
        try:
            array = np.asarray(value)
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind in "cSUTmM":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    return array


def as_floats(name: str, value: Any) -> Array:
    """A tracer as floats, and anything else as NumPy float64, whose values can be checked even inside `jit`."""
    array = as_numbers(name, value)
    return array.astype(float_type(array)) if is_traced(array) else np.asarray(array, float)


def as_matrix(name: str, value: Any) -> Array:
    matrix = as_numbers(name, value)
    if matrix.ndim != 2:
        hint = " Use `.reshape(-1, 1)` for one column or `.reshape(1, -1)` for one row." if matrix.ndim == 1 else ""
        raise ValueError(f"{name} must be 2-D (rows by columns), but its shape is {matrix.shape}.{hint}")
    return matrix


def as_column(name: str, value: Any, n_rows: int) -> Array:
    """One value for each row of X."""
    array = as_floats(name, value)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have one value for each of the {n_rows} rows of X, but has shape {array.shape}.")
    return array.reshape(n_rows)


def as_scalar(name: str, value: Any, hint: str = "") -> Array:
    array = as_floats(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}.{hint}")
    return array


def as_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, but is {value!r}.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


class Checks:
    """Raises on a bad concrete value. Bad traced values clear `valid`, which turns the results to NaN."""

    def __init__(self) -> None:
        self.valid: Array = np.True_

    def require(self, name: str, array: Array, good: Array, rule: str, axes: tuple[str, ...] = ("position",)) -> None:
        if is_traced(good):
            self.valid = self.valid & good.all()
        elif not good.all():
            first = np.unravel_index(np.argmin(good), good.shape)
            place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, first, strict=False))
            raise ValueError(f"{name} must be {rule}, but is {array[first]}{f' at {place}' if place else ''}.")

    def finite(self, name: str, array: Array) -> None:
        array = array if is_traced(array) else np.asarray(array)
        self.require(name, array, namespace(array).isfinite(array), "finite", ("row", "column"))

    def not_negative(self, name: str, array: Array, axis: str = "position") -> None:
        self.require(name, array, (array >= 0) & (array < np.inf), "finite and at least 0", (axis, "position"))
