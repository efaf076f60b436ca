"""X with its rows on several devices, which may belong to several processes."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpenreg._arrays import Array, bucket, outside_meshes
from jaxpenreg._design.moments import Moments, pool, tile_moments
from jaxpenreg._design.remote import Remote
from jaxpenreg._design.tiles import Data, Tiles, read_tiles

BY_ROWS = PartitionSpec("rows")


class ShardedRows(Remote):
    """An X whose rows stay on their devices. `shard_rows` makes one, and the fitting functions take it.

    Attributes:
        shape: The rows of all processes, and the columns.
        array: The same number of rows for each device, filled up with zeros.
        places: Where each real row is in `array`.
    """

    def __init__(self, mesh: Mesh, shards: list[Array], counts: Array, names: tuple[str, ...] | None = None) -> None:
        """From this process's `shards`, and the count of real rows at each position along the mesh's "rows"."""
        height, n_columns = shards[0].shape
        self.mesh, self.shape, self.names = mesh, (int(counts.sum()), n_columns), names
        self.array = jax.make_array_from_single_device_arrays(
            (len(counts) * height, n_columns), NamedSharding(mesh, BY_ROWS), shards
        )
        self.places = np.flatnonzero(np.arange(height) < counts[:, None])

    def __repr__(self) -> str:
        return f"ShardedRows({self.shape[0]} rows x {self.shape[1]} columns on {self.mesh.size} devices)"

    def beside(self, data: Data, dtype: Any) -> Data:
        """`data` with everything sharded like X. The filling repeats the first row, and weighs nothing."""
        rows, weights = np.zeros(len(self.array), np.intp), np.zeros(len(self.array))
        rows[self.places], weights[self.places] = np.arange(self.shape[0]), 1 if data.weights is None else data.weights
        vectors = data.y[rows], weights, None if data.offset is None else data.offset[rows]
        return Data(self.array, *jax.tree.map(lambda array: self._placed(array.astype(dtype)), vectors))

    def moments(self, data: Data, tiles: Tiles) -> Moments:
        with outside_meshes():
            pieces = jax.tree.map(self._placed, self._pieces(tiles))
            return jax.device_get(_reduce(self.beside(data, float), *pieces, len(tiles.rows), self.mesh))

    def peaks(self) -> Array:
        """Each column's largest magnitude, which is infinite if it has a NaN."""
        with outside_meshes():
            return np.asarray(_peaks(self.array, self.mesh), float)

    def _placed(self, array: Array) -> Array:
        # Every process has the whole array, so nothing is sent.
        return jax.make_array_from_callback(array.shape, self.array.sharding, array.__getitem__)

    def _pieces(self, tiles: Tiles) -> tuple[Tiles, Array]:
        """Each device's share of the tiles, cut into as many pieces as the others', and the tile of each piece."""
        n_shards = self.mesh.shape["rows"]
        height = len(self.array) // n_shards
        shares = []
        for rows, size in zip(*tiles, strict=True):
            places = np.sort(self.places[rows[:size]])
            shares.append(np.split(places % height, places.searchsorted(height * np.arange(1, n_shards))))
        # At this length, one piece takes as much memory as the Grams of all.
        longest = max(len(rows) for share in shares for rows in share)
        length = bucket(min(longest, math.isqrt(height * self.shape[1])), 16)
        cut = [
            [(tile, rows[k : k + length]) for tile, rows in enumerate(held) for k in range(0, len(rows), length)]
            for held in zip(*shares, strict=True)
        ]
        count = bucket(max(map(len, cut)), 4)
        indices, (sizes, owners) = np.zeros((n_shards * count, length), np.intp), np.zeros((2, n_shards * count), int)
        for shard, pieces in enumerate(cut):
            for place, (tile, rows) in enumerate(pieces, shard * count):
                indices[place] = np.pad(rows, (0, length - len(rows)), constant_values=rows[0])
                sizes[place], owners[place] = len(rows), tile
        return Tiles(indices, sizes), owners


def sharded_by_rows(X: Any) -> Any:
    """A concrete JAX array as `ShardedRows`, with no copy, if its rows are split and its columns are not."""
    if not isinstance(X, jax.Array) or X.is_fully_replicated or X.sharding.shard_shape(X.shape)[1] < X.shape[1]:
        return X
    indices: Mapping[Any, Any] = X.sharding.devices_indices_map(X.shape)
    height = X.sharding.shard_shape(X.shape)[0]
    devices = np.array(sorted(indices, key=lambda device: (indices[device][0].start, device.id)))
    mesh = Mesh(devices.reshape(len(X) // height, -1), ("rows", "copies"))
    return ShardedRows(mesh, [shard.data for shard in X.addressable_shards], np.full(len(X) // height, height))


def replicated(tree: Any, mesh: Mesh) -> Any:
    """Traced results, whole on every device, so that every process can read them."""
    return lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _reduce(data: Data, pieces: Tiles, owners: Array, n_tiles: int, mesh: Mesh) -> Moments:
    def on_shard(data: Data, pieces: Tiles, owners: Array) -> Moments:
        stacked = jax.tree.map(lambda array: array[:, None], pieces)
        moments = lax.map(lambda piece: tile_moments(*read_tiles(data, piece)), stacked)
        return pool(jax.tree.map(lambda array: array[:, 0], moments), jnp.arange(n_tiles)[:, None] == owners, "rows")

    return jax.shard_map(on_shard, mesh=mesh, in_specs=BY_ROWS, out_specs=PartitionSpec())(data, pieces, owners)


@functools.partial(jax.jit, static_argnums=1)
def _peaks(X: Array, mesh: Mesh) -> Array:
    return replicated(jnp.where(jnp.isnan(X), np.inf, abs(X)).max(axis=0), mesh)
