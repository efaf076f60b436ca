"""Run a job on several devices: its lanes if each device has all of X, and its passes over the rows if not."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpenreg._arrays import Array
from jaxpenreg._backends import Device, Output
from jaxpenreg._design.shards import ShardedRows, replicated
from jaxpenreg._design.tiles import Split
from jaxpenreg._families.cox import Cox
from jaxpenreg._inputs import Job, Steps


class _Spread(Device):
    """Each device runs its own share of the lanes, and they exchange nothing but the results."""

    def map_problems(self, function: Callable[[Array], Output], stacked: Array, shape: tuple[int, int]) -> Output:
        outputs = super().map_problems(function, stacked[_own(len(stacked))], shape)
        return _joined(outputs, len(stacked))

    def each(self, function: Callable[[Array], Any], lanes: range, size: int) -> Any:
        own = lanes.start + _own(len(lanes))
        return _joined(super().each(lambda place: function(own[place]), range(len(own)), size), len(lanes))


def _own(count: int) -> Array:
    """This device's share of `arange(count)`. Repeats of the last make the shares equal."""
    share = -(-count // lax.axis_size("lanes"))
    return jnp.minimum(lax.axis_index("lanes") * share + jnp.arange(share), count - 1)


def _joined(outputs: Output, count: int) -> Output:
    return jax.tree.map(lambda array: lax.all_gather(array, "lanes", tiled=True)[:count], outputs)


def on_mesh(program: Callable[..., Output], mesh: Mesh | None, job: Job, layouts: Any, room: int) -> Output:
    """Trace `program(backend, job, layouts)` for one device, or for a mesh of "lanes" or of "rows"."""
    width, whole = job.effort.width, PartitionSpec()
    if mesh is None:
        return program(Device(width, room), job, layouts)
    if "rows" in mesh.axis_names:
        return replicated(program(Device(width, room), job, layouts), mesh)
    spread = functools.partial(program, _Spread(width, room))
    return jax.shard_map(spread, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(job, layouts)


def over_lanes(X: Any) -> tuple[Any, Mesh | None]:
    """If several devices each hold all of a concrete X: the same buffers on a mesh of lanes, and that mesh."""
    sharding = X.sharding if isinstance(X, jax.Array) else None
    if not isinstance(sharding, NamedSharding) or not sharding.is_fully_replicated or sharding.num_devices == 1:
        return X, None
    mesh = Mesh(np.ravel(sharding.mesh.devices), ("lanes",))
    copies = [shard.data for shard in X.addressable_shards]
    return jax.make_array_from_single_device_arrays(X.shape, NamedSharding(mesh, PartitionSpec()), copies), mesh


class _RowJob(Job):
    """Tiles would draw their rows from other devices."""

    uses_grams = False


def over_shards(job: Job, splits: Sequence[Split], X: ShardedRows, dtype: Any) -> tuple[Job, list[Split]]:
    """The same job on the filled-up array. The compiler turns each sum over its rows into one reduction."""
    if isinstance(job.task.family, Cox):
        raise ValueError(
            "family='cox' cannot use an X that is sharded by rows, because its risk sets run across all of them. "
            "Put X on one device, or a copy on each to share out the folds."
        )
    if isinstance(job.plan, Steps):
        raise ValueError(
            f"With X sharded by rows, {job.plan.method} works from moments alone: it needs no more columns than rows "
            "(and at most 8192), the squared error as its metric, and keep_predictions=False."
        )
    moved = jax.tree.map(X.places.__getitem__, list(splits))
    return _RowJob(*job._replace(data=X.beside(job.data, dtype))), moved
