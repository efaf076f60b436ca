"""Gaussian fits to more rows than fit in memory: one pass keeps each fold's moments, and the fits use only those."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_sparse, nonzero
from jaxpenreg._backends import Host
from jaxpenreg._checks import Checks, as_column, as_count, as_labels, as_matrix, listed
from jaxpenreg._cross_validation import cross_validate
from jaxpenreg._design.moments import Moments, merge, pool
from jaxpenreg._design.remote import Pooled
from jaxpenreg._design.tiles import Data, lay_out
from jaxpenreg._dispatch import check_range
from jaxpenreg._fitting import moments_of_tiles
from jaxpenreg._folds import splits_from_ids
from jaxpenreg._frames import Names, is_frame, read_frame
from jaxpenreg._memory import require_memory
from jaxpenreg._options import ModelOptions, PathOptions, shared_keywords
from jaxpenreg._path import fit, fit_path
from jaxpenreg._results import CrossValidation, Fit, Path

# `(X, y)`, or a mapping with "X", "y" and any of "weights", "offset" and "folds".
Batch = tuple[Any, Any] | Mapping[str, Any]

_KEYS = ("X", "y", "weights", "offset", "folds")
# A larger batch is read in parts of this many numbers.
_PART = 2**23


@dataclass(frozen=True, eq=False)
class Summary:
    """All that a Gaussian fit needs to know of its rows. `a + b` summarizes the rows of both.

    Attributes:
        folds: The folds' labels, in the order of `fold_scores`.
        n_rows: The rows of positive weight.
    """

    folds: tuple[Any, ...]
    n_rows: int
    feature_names: Names
    has_offset: bool
    _moments: Moments = field(repr=False)  # One for each fold.
    _largest_weight: float = field(repr=False)  # The unit of the moments' weights, which keeps their sums in range.

    @property
    def n_features(self) -> int:
        return self._moments.origin.shape[1] - 1

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        for name in ("n_features", "feature_names", "has_offset"):
            if (ours := getattr(self, name)) != (theirs := getattr(other, name)):
                raise ValueError(f"Rows must agree in {name} to be summarized together, but have {ours} and {theirs}.")
        try:
            folds = tuple(sorted({*self.folds, *other.folds}))
        except TypeError as error:
            raise ValueError(f"folds must hold labels of one kind: {error}") from error
        _require_room(len(folds), self.n_features)
        largest = max(self._largest_weight, other._largest_weight)
        both = jax.tree.map(lambda *parts: np.concatenate(parts), self._moments, other._moments)
        # Moments are linear in the weights, so a share of membership changes their unit.
        members = [
            np.equal.outer(folds, part.folds) * part._largest_weight / nonzero(largest) for part in (self, other)
        ]
        moments = pool(both, np.hstack(members))
        return Summary(folds, self.n_rows + other.n_rows, self.feature_names, self.has_offset, moments, largest)

    @shared_keywords
    def fit(self, lam: ArrayLike, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[ModelOptions]) -> Fit:
        """As `jaxpenreg.fit`, on all the rows. Weights and offsets come with the batches."""
        X, y, keywords = self._arguments(options)
        return fit(X, y, lam, l1_ratio=l1_ratio, **{name: keywords[name] for name in ModelOptions.__annotations__})

    @shared_keywords
    def fit_path(self, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[PathOptions]) -> Path:
        """As `jaxpenreg.fit_path`, on all the rows. Weights and offsets come with the batches."""
        X, y, keywords = self._arguments(options)
        return fit_path(X, y, l1_ratio=l1_ratio, **keywords)

    @shared_keywords
    def cross_validate(self, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[PathOptions]) -> CrossValidation:
        """As `jaxpenreg.cross_validate`, by mean squared error on the summary's folds."""
        X, y, keywords = self._arguments(options)
        if np.count_nonzero(self._moments.weight) < 2:
            raise ValueError("Cross-validation needs rows of positive weight in at least two folds.")
        return cross_validate(X, y, folds=np.arange(len(y)), l1_ratio=l1_ratio, **keywords)

    def _arguments(self, options: Mapping[str, Any]) -> tuple[Any, Array, dict[str, Any]]:
        if options["family"] != "gaussian":
            raise ValueError("A summary serves only family='gaussian': the other families pass over the rows often.")
        for name in ("weights", "offset"):
            if options[name] is not None:
                raise ValueError(f"{name} must come with the rows, as batches of the form {{'X':, 'y':, {name!r}:}}.")
        if not self.n_rows:
            raise ValueError("The summary has no row of positive weight.")
        # The response and the offset are in the moments already.
        zeros = np.zeros(len(self.folds))
        keywords = {**options, "offset": zeros if self.has_offset else None}
        return Pooled(self._moments, self.n_rows, self.feature_names), zeros, keywords


def summarize(batches: Iterable[Batch], *, folds: int | None = None, seed: int = 0) -> Summary:
    """Read batches of rows once, in memory that does not grow with their number, for Gaussian fits.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> batches = ((X, 3 * X[:, 4] + rng.normal(size=100)) for X in rng.normal(size=(5, 100, 20)))
        >>> int(summarize(batches).cross_validate().path.entry_order[0])
        4

    Args:
        batches: Each is `(X, y)`, or a mapping with "X", "y" and any of "weights", "offset" and "folds" (a label for
            each row). They may have any sizes, so a memory map can be a single batch.
        folds: For batches without fold labels: each row goes at random to one of this many folds, by default 10.
        seed: Fixes those draws, which do not depend on where the batches end.
    """
    count = 10 if folds is None else as_count("folds", folds)
    random = np.random.default_rng(as_count("seed", seed, 0))
    total, keys, start = None, None, 0
    with Host(None) as host, np.errstate(all="ignore"):
        for part in itertools.chain.from_iterable(map(_parts, batches)):
            if part.keys() != (keys := keys or set(part)):
                raise ValueError(f"Every batch must have {listed(sorted(keys))}, but one has {listed(sorted(part))}.")
            if "folds" in part and folds is not None:
                raise ValueError("folds is a count, but the batches have fold labels of their own. Give just one.")
            n_rows = np.shape(part["X"])[0]
            part.setdefault("folds", (random.random(n_rows) * count).astype(np.min_scalar_type(count)))
            try:
                summary = _summarize_part(host, part, total.feature_names if total else None)
                total = summary if total is None else total + summary
            except ValueError as error:
                raise ValueError(f"Counting from row {start} of the batches: {error}") from error
            start += n_rows
    if total is None:
        raise ValueError("batches holds no rows. A generator can be used only once.")
    return total


def _parts(batch: Batch) -> Iterator[dict[str, Any]]:
    if not isinstance(batch, Mapping):
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ValueError("Each batch must be (X, y) or a mapping. For one X and y, pass [(X, y)].")
        batch = {"X": batch[0], "y": batch[1]}
    if not {"X", "y"} <= batch.keys() <= set(_KEYS):
        raise ValueError(f"A batch has 'X', 'y' and any of {listed(_KEYS[2:])}, but one has {listed(list(batch))}.")
    X = batch["X"] if is_frame(batch["X"]) else as_matrix("X", batch["X"], sparse=True)
    n_rows, n_columns = X.shape
    if not n_columns:
        raise ValueError(f"X has no columns: its shape is {X.shape}.")
    vectors = {key: np.asanyarray(value) for key, value in batch.items() if key != "X" and value is not None}
    for key, value in vectors.items():
        if value.shape[:1] != (n_rows,):
            raise ValueError(
                f"{key} must have a value for each of a batch's {n_rows} rows, but has shape {value.shape}."
            )
    step = max(_PART // n_columns, 16 * n_columns)
    for start in range(0, n_rows, step):
        yield {key: value[start : start + step] for key, value in {"X": X, **vectors}.items()}


def _summarize_part(host: Host, part: dict[str, Any], wanted: Names) -> Summary:
    X, names = read_frame(part["X"], wanted)
    if names and part["X"].shape[1] > len(names):
        extra = [name for name in read_frame(part["X"])[1] or () if name not in names]
        raise ValueError(f"X has columns that the first batch lacks: {listed(extra)}. Give every batch the same ones.")
    X, checks = X if is_sparse(X) else np.asarray(X), Checks()
    n_rows, n_columns = X.shape
    y = as_column("y", part.get("y"), n_rows)
    weights, offset = (as_column(key, part[key], n_rows) if key in part else None for key in ("weights", "offset"))
    checks.finite("y", y)
    if offset is not None:
        checks.finite("offset", offset)
    largest, counted = 1.0, n_rows
    if weights is not None:
        checks.not_negative("weights", weights, "row")
        largest, counted = float(weights.max()), int(np.count_nonzero(weights))
        weights = weights / nonzero(largest)
    labels, ids = as_labels("folds", part["folds"], n_rows)
    _require_room(len(labels), n_columns)

    data = Data(X, y, weights, offset)
    (layout,) = lay_out(splits_from_ids(ids), X.shape, at_once=True, grams=True)
    moments = pool(moments_of_tiles(host, data, layout.tiles), np.arange(len(labels))[:, None] == layout.tester)
    whole = merge(moments, np.ones((1, len(labels))))
    check_range(data, np.sqrt(whole.scatter[0].diagonal() / nonzero(whole.weight)))
    return Summary(tuple(labels.tolist()), counted, names, offset is not None, moments, largest)


def _require_room(n_folds: int, n_columns: int) -> None:
    size = n_folds * n_columns * (8 * n_columns + 16 * n_folds)
    require_memory(size, f"The moments of {n_columns:,} columns in {n_folds:,} folds", "Use fewer columns or folds.")
