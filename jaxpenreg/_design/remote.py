"""Rows that are not at hand, and can be asked only for their moments."""

from typing import Any, NoReturn

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg._design.moments import Moments, pool
from jaxpenreg._design.tiles import Data, Tiles


class Remote:
    """Stands where X would. Its layouts have one tile for each block of rows that the splits treat alike."""

    shape: tuple[int, int]
    names: tuple[str, ...] | None = None

    def moments(self, data: Data, tiles: Tiles) -> Moments:
        """Each tile's moments, in NumPy."""
        raise NotImplementedError

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Sharded rows are never gathered, and this needs them in one place. Pass a plain array.")

    __getitem__ = __array__


class Pooled(Remote):
    """Rows that were read and let go. To splits and tiles, each of the pools is one row."""

    def __init__(self, pools: Moments, n_rows: int, names: tuple[str, ...] | None) -> None:
        self._pools, self.shape, self.names = pools, (n_rows, pools.origin.shape[1] - 1), names

    def moments(self, data: Data, tiles: Tiles) -> Moments:
        members: Array = np.zeros((len(tiles.rows), len(self._pools.weight)), bool)
        np.put_along_axis(members, tiles.rows, True, axis=1)
        return pool(self._pools, members)
