"""Cut the rows into tiles, so that every training and test set is a union of tiles and X is read once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, add_at, is_sparse, namespace

# A layout keeps one Gram per tile. Together they may take the size of X, or this many numbers if that is more.
_GRAM_BUDGET = 2**26
# Merging costs splits x tiles, so many splits (leave-one-out) go through in several layouts.
_MOST_SPLITS = 32


class Data(NamedTuple):
    X: Array
    y: Array
    weights: Array | None
    offset: Array | None


class Split(NamedTuple):
    """Row indices. A `train` of None is every row outside `test`."""

    train: Array | None
    test: Array


ALL_ROWS = Split(None, np.zeros(0, int))


class Tiles(NamedTuple):
    """Tile t is `rows[t, :sizes[t]]`. The rest of `rows[t]` repeats its first."""

    rows: Array
    sizes: Array


class Layout(NamedTuple):
    """T tiles for S consecutive splits."""

    tiles: Tiles
    train: Array  # (S, T): marks the tiles that each split trains on.
    tester: Array  # The held-out tiles come first. For each, the split that holds it out.


def read_tiles(data: Data, tiles: Tiles) -> tuple[Array, Array | None]:
    """A fresh (T, rows, p + 1) array of `[X, y - offset]` on the tiles, and the rows' weights (None: all 1).

    An (n, K) y adds K columns.
    """
    xp, (count, height) = namespace(data.y), tiles.rows.shape
    rows, ragged = tiles.rows.ravel(), True
    if xp is np:
        sizes = tiles.sizes.tolist()
        height = max(sizes)
        rows, ragged = _as_range(tiles.rows[:, :height].ravel()), min(sizes) < height
    target = data.y[rows] if data.offset is None else data.y[rows] - data.offset[rows]
    parts = data.X[rows].toarray() if is_sparse(data.X) else data.X[rows], target
    values = xp.concatenate([part.reshape(count, height, -1) for part in parts], axis=2, dtype=target.dtype)
    weights = None if data.weights is None else data.weights[rows].reshape(count, height)
    if ragged:
        real = (xp.arange(height) < tiles.sizes[:, None]).astype(target.dtype)
        weights = real if weights is None else weights * real
    return values, weights


def _as_range(rows: Array) -> Array:
    """Consecutive rows as a slice, which saves a copy of them."""
    consecutive = rows[-1] - rows[0] == len(rows) - 1 and not np.count_nonzero(rows[1:] <= rows[:-1])
    return slice(rows[0], rows[-1] + 1) if consecutive else rows


def read_rows(data: Data) -> tuple[Array, Array]:
    """`[X, y - offset]` and the weights, for all rows."""
    xp, n_rows = namespace(data.X), len(data.X)
    values, weights = read_tiles(data, Tiles(xp.arange(n_rows)[None], xp.full(1, n_rows)))
    return values[0], xp.ones(n_rows, values.dtype) if weights is None else weights[0]


def row_counts(layout: Layout, train: Array, n_rows: int) -> Array:
    """How often each row occurs in each of the training sets that `train` marks: (S, n)."""
    xp, (rows, sizes) = namespace(train), layout.tiles
    real = xp.arange(rows.shape[1]) < sizes[:, None]
    if xp is np:
        return np.array([np.bincount(rows[marks][real[marks]], minlength=n_rows) for marks in train], np.int32)
    counts = (real[..., None] & train.T[:, None]).astype(np.int32)
    return add_at(xp.zeros((n_rows, len(train)), np.int32), rows, counts).T


def lay_out(
    splits: Sequence[Split], shape: tuple[int, int], *, at_once: bool, grams: bool, uncut: bool = False
) -> Iterator[Layout]:
    """Layouts that cover `splits` in order: just one if `at_once`, or else of bounded memory if tiles keep `grams`.

    If `uncut`, rows that all splits treat alike make one tile, however many they are.
    """
    n_rows, n_columns = shape
    # Tall enough that a tile's Gram is small beside the tile, short enough that the tile stays in the cache.
    tile_rows = max(2 * n_columns, min(2**18 // n_columns, 8192))
    if uncut:
        tile_rows = n_rows
    elif grams and not at_once:
        # X may be a memory map. Its tiles grow to keep their Grams small, until one tile is as large as all of those.
        tile_rows = max(tile_rows, min(2 * n_rows * n_columns**2 // _GRAM_BUDGET, math.isqrt(n_rows * n_columns)))
    if len(splits) == 1 and splits[0] is ALL_ROWS and n_rows <= tile_rows:
        yield Layout(Tiles(np.arange(n_rows)[None], np.array([n_rows])), np.array([[True]]), ALL_ROWS.test)
        return
    most_tiles = max(n_rows * n_columns, _GRAM_BUDGET) // n_columns**2 if grams else _GRAM_BUDGET
    whole_tiles = -(-n_rows // tile_rows)
    most_splits = len(splits) if at_once else min(max(most_tiles - whole_tiles, 2), _MOST_SPLITS)

    groups: list[list[Split]] = []
    for group in _partitions(splits, n_rows, most_splits):
        count = sum(map(len, groups)) + len(group)
        crowded = count > most_splits or count + whole_tiles * (len(groups) + 1) > most_tiles
        if groups and crowded and not at_once:
            yield _layout(groups, n_rows, tile_rows)
            groups = []
        groups.append(group)
    yield _layout(groups, n_rows, tile_rows)


def _partitions(splits: Sequence[Split], n_rows: int, most: int) -> Iterator[list[Split]]:
    """Runs of splits that can share tiles: each trains on all but its test rows, and no two test the same row."""
    group: list[Split] = []
    tested = np.zeros(n_rows, bool)
    for split in splits:
        if group and (
            len(group) == most or split.train is not None or group[0].train is not None or tested[split.test].any()
        ):
            yield group
            group, tested = [], np.zeros(n_rows, bool)
        group.append(split)
        tested[split.test] = True
    yield group


def _layout(groups: list[list[Split]], n_rows: int, tile_rows: int) -> Layout:
    # Each block of rows, with the range of splits that train on it and the one among them that tests on it instead.
    blocks: list[tuple[Array, int, int, int]] = []
    first = 0
    for group in groups:
        end, train = first + len(group), group[0].train
        if train is None:
            untested = np.ones(n_rows, bool)
            untested[np.concatenate([split.test for split in group])] = False
            train = np.flatnonzero(untested)
        blocks.append((train, first, end, -1))
        blocks += [(split.test, first, end, first + k) for k, split in enumerate(group)]
        first = end

    pieces: list[tuple[Array, ...]] = []
    for rows, start, end, tester in sorted(blocks, key=lambda block: block[-1] < 0):
        count = -(-len(rows) // tile_rows)
        pieces += [
            (rows[k * len(rows) // count : (k + 1) * len(rows) // count], start, end, tester) for k in range(count)
        ]
    sizes, starts, ends, testers = np.array([(len(rows), *marks) for rows, *marks in pieces]).T
    indices = np.empty((len(pieces), sizes.max()), np.intp)
    for padded, (rows, *_) in zip(indices, pieces, strict=True):
        padded[: len(rows)], padded[len(rows) :] = rows, rows[0]
    split = np.arange(first)[:, None]
    return Layout(Tiles(indices, sizes), (starts <= split) & (split < ends) & (split != testers), testers[testers >= 0])
