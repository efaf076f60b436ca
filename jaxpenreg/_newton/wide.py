"""The Newton kernel with its lambdas as lanes. It forms no Hessian, so all lanes share each product with X."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg._newton.lane import Lane, Numbers, Setting, Stretch
from jaxpenreg._newton.loop import _Era, _Newton, _Walk
from jaxpenreg._newton.model import Model
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import in_batches

# Every lane walks down to its own lambda alone, so it takes falls this much longer than a path does.
_STRIDE = 0.2


def newton_lanes(lane: Lane, setting: Setting) -> Stretch:
    """`newton_lane`, for `setting.abreast` lambdas at a time."""
    numbers = Numbers(*lane.numbers)

    def solve(lam: Array, wanted: Array) -> Stretch:
        own = lane._replace(lambdas=lam[None], numbers=jnp.array(numbers._replace(count=wanted), lam.dtype))
        return jax.tree.map(lambda rows: rows[0], _InStep(own, setting).run())

    return in_batches(solve, setting.abreast, lane.lambdas, jnp.arange(len(lane.lambdas)) < numbers.count)


class _InStep(_Newton):
    """Under `vmap` a loop runs until its last lane is done, so no lane may wait for another or keep it waiting."""

    def aim(self, reach: Array, index: Array, passes: Array) -> Array:
        return super().aim(_STRIDE * reach, index, passes)

    def step(self, era: _Era, origin: _Walk, model: Model, unit: ElasticNet, null: Array) -> _Era:
        walk = era.walk._replace(passes=jnp.where(era.walk.index < self.count, era.walk.passes, self.max_iter))
        return super().step(era._replace(walk=walk), origin, model, unit, null)._replace(over=np.True_)
