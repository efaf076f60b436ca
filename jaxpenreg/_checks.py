"""Turn users' values into arrays, and say exactly what is wrong with bad ones."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, float_type, is_sparse, is_traced, namespace, to_numpy


def as_numbers(name: str, value: Any) -> Array:
    """`value` as a real array of any dtype, not copied if it is one already."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, jax.Array) or (isinstance(value, list | tuple) and is_traced(value)):
        array: Array = jnp.asarray(value)
    elif hasattr(value, "nnz"):
        raise TypeError(f"{name} is sparse, and must be dense here. Convert it with `.toarray()`.")
    else:
        refuse_lazy(name, value)
        try:
            array = np.asarray(value)
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind in "cSUTmM" or array.dtype.names:
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    return array


def refuse_lazy(name: str, value: Any) -> None:
    """A query has columns and no length. Running it unasked could fill the memory, or give rows in another order."""
    if hasattr(type(value), "columns") and not hasattr(type(value), "__len__"):
        raise TypeError(f"{name} is a {type(value).__name__}, which holds no rows yet. Collect it first.")


def as_floats(name: str, value: Any) -> Array:
    """A tracer as floats, and anything else as NumPy float64, whose values can be checked even inside `jit`."""
    if isinstance(value, float):
        # Arithmetic on a scalar is ten times faster than on an array of one number.
        return np.float64(value)
    array = as_numbers(name, value)
    return array.astype(float_type(array)) if is_traced(array) else np.asarray(to_numpy(array), float)


def as_matrix(name: str, value: Any, *, sparse: bool = False) -> Array:
    """A 2-D array or, if `sparse` allows it, a SciPy CSR array."""
    matrix = _as_csr(name, value) if sparse and is_sparse(value) else as_numbers(name, value)
    if matrix.ndim != 2:
        hint = " Use `.reshape(-1, 1)` for one column or `.reshape(1, -1)` for one row." if matrix.ndim == 1 else ""
        raise ValueError(f"{name} must be 2-D (rows by columns), but its shape is {matrix.shape}.{hint}")
    return matrix


def _as_csr(name: str, value: Any) -> Array:
    import scipy.sparse

    as_numbers(name, np.zeros(0, value.dtype))
    # A copy, because SciPy sorts and sums duplicates in place.
    matrix = scipy.sparse.csr_array(value, dtype=float, copy=True)
    matrix.sum_duplicates()
    return matrix


def as_column(name: str, value: Any, n_rows: int) -> Array:
    """One value for each row of X."""
    array = as_floats(name, value)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have one value for each of the {n_rows} rows of X, but has shape {array.shape}.")
    return array.reshape(n_rows)


def as_offset(value: Any, n_rows: int, outputs: tuple[int, ...]) -> Array:
    """One value for each row or, with several outputs, perhaps for each row and output."""
    array = as_floats("offset", value)
    return array if array.shape == (n_rows, *outputs) else as_column("offset", array, n_rows)


def as_labels(name: str, value: Any, n_rows: int) -> tuple[Array, Array]:
    """The distinct labels of any kind, sorted, and each row's position among them."""
    refuse_lazy(name, value)
    # NumPy would turn a NaN among text into the label "nan".
    labels = np.asarray(value, object) if isinstance(value, list | tuple) else to_numpy(value)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one label for each of the {n_rows} rows of X, but has shape {labels.shape}."
        )
    labels = labels.reshape(n_rows)
    for row in np.flatnonzero(np.ma.getmask(value)):
        raise ValueError(f"{name} must have a label for every row, but is masked at row {row}.")
    for row in np.flatnonzero(list(map(_is_absent, labels)) if labels.dtype == object else labels != labels):
        raise ValueError(f"{name} must have a label for every row, but is {labels[row]} at row {row}.")
    try:
        distinct, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} must hold labels of one kind: {error}") from error
    distinct = np.array(distinct.tolist()) if distinct.dtype == object else distinct
    if distinct.dtype.kind == "f":
        Checks().finite(name, distinct[codes])
    return distinct, codes


def _is_absent(label: Any) -> bool:
    # pandas' NA is neither equal nor unequal to itself: the comparison gives NA.
    same = label == label
    return label is None or not (same if isinstance(same, bool | np.bool_) else same is not label)


def listed(values: Sequence[Any], most: int = 6) -> str:
    """The first few of `values`, for a message."""
    shown = ", ".join(map(repr, np.asarray(values[:most], object).tolist()))
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"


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
        elif good is not np.True_ and np.count_nonzero(good) < good.size:
            first = np.unravel_index(np.argmin(good), good.shape)
            place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, first, strict=False))
            raise ValueError(f"{name} must be {rule}, but is {array[first]}{f' at {place}' if place else ''}.")

    def finite(self, name: str, array: Array) -> None:
        if is_sparse(array):
            for place in np.flatnonzero(~np.isfinite(array.data)):
                row, column = np.searchsorted(array.indptr, place, side="right") - 1, array.indices[place]
                raise ValueError(f"{name} must be finite, but is {array.data[place]} at row {row}, column {column}.")
            return
        array = array if is_traced(array) else np.asarray(array)
        self.require(name, array, namespace(array).isfinite(array), "finite", ("row", "column"))

    def not_negative(self, name: str, array: Array, axis: str = "position") -> None:
        self.require(name, array, (array >= 0) & (array < np.inf), "finite and at least 0", (axis, "position"))
