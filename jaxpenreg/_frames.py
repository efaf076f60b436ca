"""Data frames: their numbers and their names. narwhals is imported only when a frame arrives."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpenreg._checks import listed, refuse_lazy

Names = tuple[str, ...] | None


def is_frame(X: Any) -> bool:
    refuse_lazy("X", X)
    return hasattr(type(X), "columns")


def read_frame(X: Any, wanted: Names = None) -> tuple[Any, Names]:
    """The values and column names of a frame, with just the `wanted` columns in that order. Anything else passes."""
    if not is_frame(X):
        return X, None
    import narwhals

    try:
        frame = narwhals.from_native(X, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise ValueError(f"X must have distinct column names. {' '.join(str(error).split())}. Rename them.") from None
    if not isinstance(frame, narwhals.DataFrame):
        raise TypeError(f"X is a {type(X).__name__}. Convert it to a pandas or polars DataFrame, or an Arrow table.")
    keys = Counter(map(str, frame.columns))
    if repeated := [name for name, count in keys.items() if count > 1]:
        raise ValueError(f"X must have distinct column names, but repeats {listed(repeated)}. Rename them.")
    if wanted is not None and wanted != tuple(keys):
        if missing := [name for name in wanted if name not in keys]:
            raise ValueError(f"X lacks columns that the model was fitted on: {listed(missing)}.")
        places = {name: place for place, name in enumerate(keys)}
        frame = frame[:, [places[name] for name in wanted]]
    names = wanted or tuple(keys)

    values = frame.to_numpy()
    if values.dtype.kind not in "biuf" or not all(dtype.is_numeric() for dtype in frame.schema.values()):
        values = np.array([_numbers(*pair) for pair in zip(names, frame.iter_columns(), strict=True)]).T
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        found = "missing" if np.isnan(values[row, column]) else values[row, column]
        raise ValueError(f"X must be finite, but column {names[column]!r} is {found} at row {row}.")
    return values, names


def by_name(option: str, value: Any, names: Names, default: float) -> Any:
    """A mapping or labelled Series as one value for each named column. Anything else goes by position, and passes."""
    if names is None and isinstance(value, Mapping):
        raise ValueError(f"{option} names columns, but X has no names. Pass a data frame, or a value for each column.")
    if names is None or not hasattr(value, "keys"):
        return value
    given = {str(key): item for key, item in value.items()}
    unknown = [key for key in given if key not in names]
    if unknown and not isinstance(value, Mapping) and list(given) == list(map(str, range(len(names)))):
        return value
    if unknown:
        raise ValueError(f"{option} names columns that X does not have: {listed(unknown)}.")
    return [given.get(name, default) for name in names]


def _numbers(name: str, column: Any) -> Any:
    """One column as floats, with NaN for what is missing. Categories and dates have no scale, so they are refused."""
    import narwhals

    present, numbers = ~column.is_null().to_numpy(), np.full(len(column), np.nan)
    values = column.drop_nulls().to_numpy()
    plain = column.dtype.is_numeric() or column.dtype in (narwhals.Boolean, narwhals.Object, narwhals.Unknown)
    if len(values) and (not plain or (values.dtype == object and any(isinstance(item, str) for item in values))):
        raise ValueError(
            f"X must hold numbers, but column {name!r} has type {column.dtype}, with values such as "
            f"{listed(values[:3])}. Convert it, drop it, or encode it as indicators."
        )
    try:
        numbers[present] = values
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must hold numbers, but column {name!r} does not: {error}") from error
    return numbers
