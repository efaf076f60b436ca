"""Turn every kind of `folds` into a list of splits."""

import heapq
import numbers
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_traced, nonzero, to_numpy
from jaxpenreg._checks import as_labels
from jaxpenreg._design.tiles import Data, Split
from jaxpenreg._inputs import Task


class Splitter(Protocol):
    """A scikit-learn splitter, such as `KFold` or `TimeSeriesSplit`."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


Folds: TypeAlias = int | ArrayLike | Iterable[tuple[ArrayLike, ArrayLike]] | Splitter


def make_splits(folds: Any, groups: Any, seed: int | None, data: Data, task: Task) -> list[Split]:
    for name, value in (("folds", folds), ("groups", groups), ("seed", seed)):
        if isinstance(value, jax.core.Tracer):
            raise TypeError(f"{name} must be concrete. Close over it, or mark it static in `jax.jit`.")
    n_rows, weights = len(data.y), None if is_traced(data.weights) else data.weights
    shares = None if is_traced(data.y) else task.family.class_shares(data.y)
    labels = None if shares is None else shares.argmax(axis=1)
    if isinstance(folds, numbers.Integral) or getattr(folds, "shape", None) == ():
        splits = splits_from_ids(_random_ids(folds, groups, seed, n_rows, labels, weights))
    elif isinstance(folds, str | bytes | type) or not (hasattr(folds, "split") or isinstance(folds, Iterable)):
        raise ValueError(f"folds must be a count, fold ids, (train, test) pairs or a splitter, but is {folds!r}.")
    elif hasattr(folds, "split"):
        X = np.zeros((n_rows, 1)) if is_traced(data.X) else data.X
        y = labels if task.classes or is_traced(data.y) else data.y
        splits = _from_pairs(folds.split(X, y, groups), n_rows)
    elif groups is not None:
        raise ValueError("groups applies only when folds is a count or a splitter.")
    else:
        items = to_numpy(folds) if hasattr(folds, "__array__") else list(folds)
        first = items[0] if len(items) else ()
        paired = isinstance(first, list | tuple) or getattr(first, "shape", ()) not in ((), (1,))
        splits = _from_pairs(items, n_rows) if paired else splits_from_ids(as_labels("folds", items, n_rows)[1])
    _check_weights(splits, weights, n_rows)
    if shares is not None and task.classes:
        _check_classes(splits, (shares if weights is None else shares * weights[:, None]) > 0, task.classes)
    return splits


def _random_ids(
    count: Any, groups: Any, seed: int | None, n_rows: int, labels: Array | None, weights: Array | None
) -> Array:
    codes = None if groups is None else as_labels("groups", groups, n_rows)[1]
    n_units, units = (n_rows, "rows") if codes is None else (codes.max() + 1, "groups")
    if np.asarray(count).dtype.kind not in "iu" or not 2 <= count <= n_units:
        raise ValueError(f"folds must be a whole number from 2 to the number of {units}, {n_units}, but is {count}.")
    try:
        shuffled = np.random.default_rng(seed).permutation(n_units)
    except (TypeError, ValueError) as error:
        raise ValueError(f"seed must be a whole number, at least 0, but is {seed!r}.") from error
    if codes is None and labels is not None:
        # Dealt out in turn, class by class, with the rows of zero weight last.
        keys = [shuffled, labels] if weights is None else [shuffled, labels, weights == 0]
        shuffled[np.lexsort(keys)] = np.arange(n_rows)
    if codes is None:
        return shuffled % int(count)
    if labels is None:
        return _by_size(np.bincount(codes), shuffled, count)[codes]
    members = np.zeros((n_units, labels.max() + 1))
    np.add.at(members, (codes, labels), 1 if weights is None else weights > 0)
    return _by_class(members / nonzero(members.sum(axis=0)), shuffled, count)[codes]


def _by_size(sizes: Array, shuffled: Array, count: int) -> Array:
    """Each group's fold. Large groups go first, each to the fold that is smallest so far."""
    fold_of, loads = np.empty(len(sizes), int), [(0, fold) for fold in range(count)]
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        load, fold_of[group] = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], fold_of[group]))
    return fold_of


def _by_class(shares: Array, shuffled: Array, count: int) -> Array:
    """The same from each group's share of each class: it goes to the fold that has least of its classes so far."""
    fold_of, loads, sizes = np.empty(len(shares), int), np.zeros((count, shares.shape[1])), np.zeros(count)
    for group in shuffled[np.argsort(-shares.max(axis=1)[shuffled], kind="stable")]:
        fold_of[group] = fold = np.lexsort((sizes, loads @ shares[group]))[0]
        loads[fold] += shares[group]
        sizes[fold] += 1
    return fold_of


def splits_from_ids(ids: Array) -> list[Split]:
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(ids.astype(np.min_scalar_type(ids.max())), kind="stable")
    ends = np.cumsum(np.bincount(ids)).tolist()
    return [Split(None, order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def _from_pairs(pairs: Iterable[Any], n_rows: int) -> list[Split]:
    splits = []
    for fold, pair in enumerate(pairs):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"folds must yield (train, test) pairs, but item {fold} is not a pair.")
        train, test = (_indices(rows, fold, n_rows) for rows in pair)
        complement = len(train) + len(test) == n_rows and np.bincount(np.r_[train, test], minlength=n_rows).all()
        splits.append(Split(None if complement else train, test))
    if not splits:
        raise ValueError("folds holds no (train, test) pair. A generator can be used only once.")
    return splits


def _indices(rows: Any, fold: int, n_rows: int) -> Array:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"folds must give rows as flat integer indices or masks, but fold {fold} does not.")
    for row in rows[(rows < 0) | (rows >= n_rows)]:
        raise ValueError(f"folds names row {row} in fold {fold}, but X has rows 0 to {n_rows - 1}.")
    return rows.astype(np.intp)


def _check_weights(splits: list[Split], weights: Array | None, n_rows: int) -> None:
    def count(rows: Array) -> int:
        return len(rows) if weights is None else int(np.count_nonzero(weights[rows]))

    total = n_rows if weights is None else np.count_nonzero(weights)
    held_out = [count(split.test) for split in splits]
    if not any(held_out):
        raise ValueError("folds holds out no row of positive weight, so there is nothing to score.")
    for fold, (split, tested) in enumerate(zip(splits, held_out, strict=True)):
        if not (total - tested if split.train is None else count(split.train)):
            raise ValueError(f"folds leaves fold {fold} no training row of positive weight.")


def _check_classes(splits: list[Split], members: Array, classes: tuple[Any, ...]) -> None:
    sizes = members.sum(axis=0)
    for fold, (train, test) in enumerate(splits):
        left = sizes - members[test].sum(axis=0) if train is None else members[train].sum(axis=0)
        for lost in np.flatnonzero(left == 0):
            raise ValueError(
                f"folds leaves fold {fold} no training row of class {classes[lost]!r}, which has {sizes[lost]} in all. "
                "Each class needs rows in at least two folds: merge or drop it, or change the folds."
            )
