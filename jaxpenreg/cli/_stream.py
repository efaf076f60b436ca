"""Read a large Parquet file of numbers a batch at a time, for the fits that need only moments."""

import contextlib
import pathlib
import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._checks import as_count
from jaxpenreg._streaming import Summary, summarize
from jaxpenreg.cli._features import find_roles
from jaxpenreg.cli._header import Header, tidy
from jaxpenreg.cli._reading import PARQUET
from jaxpenreg.cli._recipe import Recipe, Variable
from jaxpenreg.cli._terminal import listed, note

# In cells: the largest table that is loaded whole without need, and a batch.
_LARGE, _BATCH = 10_000_000, 2**22


def open_stream(options: Namespace) -> "Stream | None":
    """The file as a stream, if it is large and the options allow that."""
    file = pathlib.Path(options.file)
    if file.suffix.lower() not in PARQUET or not file.is_file():
        return None
    with _opened(options.file) as parquet:
        schema, n_rows = parquet.schema_arrow, parquet.metadata.num_rows
    if n_rows * len(schema) <= _LARGE or n_rows < len(schema) or not all(map(tidy, schema.names)):
        return None
    stream = Stream(options, schema, n_rows)
    if obstacle := stream.obstacle():
        note(f"Loading all of {options.file} into memory, because of {obstacle}.")
        return None
    note(f"Reading the {n_rows:,} rows of {options.file} in one pass.")
    return stream


@contextlib.contextmanager
def _opened(file: str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    # Given a name, Arrow could take it for an address. A buffer keeps it from reading whole row groups.
    with open(file, "rb") as source:
        try:
            yield pyarrow.parquet.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise ValueError(f"{file} cannot be read as a table: {error}") from error


class Stream:
    """A Parquet file whose columns have their roles, and whose cells are still to be read."""

    def __init__(self, options: Namespace, schema: Any, n_rows: int) -> None:
        self.file, self.n_rows, self._options, self._schema = options.file, n_rows, options, schema
        self.header = header = Header(self.file, [tidy(name) for name in schema.names])
        self._targets = header.find_all(options.target)
        self._roles = find_roles(header, self._targets, options)
        unused = {*self._targets, *self._roles.values(), *header.find_all(options.drop)}
        self._features = [name for name in header.names if name not in unused]
        self._numeric = [*self._features, *self._targets, *(v for k, v in self._roles.items() if k != "folds")]
        self._sums, self._weight, self.n_used = np.zeros(len(self._features)), 0.0, 0

    def obstacle(self) -> str | None:
        """What calls for all the rows at once, if anything does."""
        from pyarrow import types

        options = self._options
        usual = {"family": "gaussian", "method": "elastic_net", "missing": "drop"}
        for name in (*usual, "categorical", "na", "event", "groups", "strata"):
            if (value := getattr(options, name, None)) and value != usual.get(name):
                return f"--{name}"
        if getattr(options, "metric", None) not in (None, "deviance", "mse"):
            return "--metric"
        if len(self._targets) > 1 or not self._features:
            return "several targets" if self._features else "its lack of features"
        for name in self._numeric:
            kind = self._kind(name)
            numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
            # A target of booleans is classes.
            if not numeric and not (types.is_boolean(kind) and name in self._features):
                return f"column {name!r}, of type {kind}"
        return None

    def recipe(self) -> Recipe:
        """Its means are those of the rows read so far."""
        means = (self._sums / nonzero(self._weight)).tolist()
        variables = [
            Variable(name, ["false", "true"] if self._kind(name) == "bool" else None, [mean])
            for name, mean in zip(self._features, means, strict=True)
        ]
        return Recipe(variables, self._targets, self._roles.get("offset"), None)

    def summarize(self) -> Summary:
        options = self._options
        count = 1 if options.command == "path" else None if "folds" in self._roles else options.folds
        if options.command == "cv" and count is not None:
            as_count("folds", count, 2)
        try:
            summary = summarize(self._batches(), folds=count, seed=getattr(options, "seed", None) or 0)
        except ValueError as error:
            pattern = r"^Counting from .*?: (?:Column (\d+) of X|y\b)"
            message = re.sub(
                pattern, lambda found: f"Column {self._numeric[int(found[1] or len(self._features))]!r}", str(error)
            )
            raise ValueError(message) from error
        if self.n_used < self.n_rows:
            note(f"Dropped {self.n_rows - self.n_used} of {self.n_rows} rows, for missing values.")
        return summary

    def _place(self, row: int) -> str:
        return f"{self.file}, row {row + 1}"

    def _kind(self, name: str) -> Any:
        return self._schema.types[self.header.positions[name]]

    def _batches(self) -> Iterator[dict[str, Array]]:
        names = [*self._numeric, *(name for role, name in self._roles.items() if role == "folds")]
        stored, start = [self._schema.names[self.header.positions[name]] for name in names], 0
        with _opened(self.file) as parquet:
            for batch in parquet.iter_batches(max(_BATCH // len(names), 1), columns=list(dict.fromkeys(stored))):
                yield self._rows_of([batch[name] for name in stored], names, start)
                start += len(batch)
        if not self.n_used:
            raise ValueError(f"Every row of {self.file} has a missing value. Leave out columns with --drop.")

    def _rows_of(self, columns: list[Any], names: list[str], start: int) -> dict[str, Array]:
        count, width = len(self._numeric), len(self._features)
        values = np.array([column.cast("float64", safe=False) for column in columns[:count]])
        gaps = np.vstack([np.isnan(values), *(column.is_null(nan_is_null=True) for column in columns[count:])])
        usable = ~gaps.any(axis=0)
        if not usable.all() and self._options.missing is None:
            raise ValueError(
                f"Values are missing in {listed([names[k] for k in np.flatnonzero(gaps.any(axis=1))])}, first at "
                f"{self._place(start + int(usable.argmin()))}. Add --missing drop to leave out such rows."
            )
        bad = np.isinf(values)
        if "weights" in self._roles:
            bad[width + 1] |= values[width + 1] < 0
        for column, row in np.argwhere(bad & usable) if bad.any() else ():
            rule = "finite" if np.isinf(values[column, row]) else "at least 0"
            raise ValueError(
                f"{self._place(int(start + row))}: column {names[column]!r} has {values[column, row]}, "
                f"and must be {rule}."
            )
        values = values if usable.all() else values[:, usable]
        weights = values[width + 1] if "weights" in self._roles else np.ones(values.shape[1])
        # Unlike a product, this leaves BLAS's threads asleep.
        self._sums += np.einsum("jn,n->j", values[:width], weights)
        self._weight += weights.sum()
        self.n_used += len(weights)
        # Of the roles, the folds come last.
        labels = [np.asarray(column.filter(usable)) for column in columns[count:]]
        return dict(zip(("X", "y", *self._roles), (values[:width].T, *values[width:], *labels), strict=True))
