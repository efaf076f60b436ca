"""The quadratic model of the loss at one point, in the solver's units, and its penalized minimum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._design.compressed import Compressed
from jaxpenreg._newton.gram import curvature_of, hessian_of
from jaxpenreg._newton.grouping import Local, separable
from jaxpenreg._newton.lane import Lane, Setting
from jaxpenreg._newton.sparse import Sweeper
from jaxpenreg._penalties import ElasticNet, is_free
from jaxpenreg._solver.certificate import damping, rounding_level
from jaxpenreg._solver.descent import State, descend, initial_state
from jaxpenreg._solver.problem import Point, Quadratic, decrease
from jaxpenreg._solver.products import descend_by_products
from jaxpenreg._solver.rows import choose, combine, get

# The share of its error that a solve by products may leave, when the model itself is only approximate.
_FORCING = 1e-3


class Minimum(NamedTuple):
    point: Point
    kept: Array  # False for a group that has lost its length, and should lose the rest in a full step.
    decrease: Array  # How far below the start it lies.
    error: Array  # How much further the model's true minimum may lie.
    violation: Array  # At the start.
    passes: Array
    memory: Any


class Model:
    """The Hessian at `eta`. The solver sees `coef * scale` and the objective over twice `null`: a unit diagonal."""

    def __init__(self, lane: Lane, setting: Setting, block: Any, eta: Array, residual: Array, null: Array) -> None:
        family, self._setting = setting.family, setting
        turn = family.hessian(eta, lane.sample)
        # A loss may be straight where it stands, as Huber's is far out. A trace of curvature keeps the step finite.
        least = damping(eta.dtype) * (residual * residual / nonzero(lane.weights)).sum() / null * lane.weights

        def bend(move: Array) -> Array:
            return turn(move) + least * move

        if setting.gram:
            gram = hessian_of(block.matrix, bend, len(eta))
            diagonal = gram.diagonal().reshape(lane.coef.shape)
        else:
            diagonal = block.squares(family.diagonal(eta, lane.sample) + least)
        if setting.grouped:
            diagonal = diagonal.mean(axis=0, keepdims=True)
        root = jnp.broadcast_to(jnp.sqrt(jnp.where(diagonal > 0, diagonal, 2 * null)), lane.coef.shape)
        self.scale, self.sweeps = root * lax.rsqrt(2 * null), setting.gram and not setting.grouped
        if setting.gram:
            self._gram = gram / root.ravel() / root.reshape(-1, 1)
        if self.sweeps:
            # Adding a column to every class changes nothing, so several outputs leave a flat direction.
            self._curvature = curvature_of(self._gram, eta.shape[1] * (len(eta) == 1))
        self._product = lambda coef: block.pull(bend(block.times(coef / root))) / root
        self._rank, self._head_start = len(eta) * (lane.weights > 0).sum(), None
        plain = family.separable and len(eta) == 1 and not setting.grouped
        if isinstance(block, Compressed) and plain:
            columns = block._replace(factor=block.factor / root[0], shift=block.shift / root[0])
            self._head_start = Sweeper(columns, bend(jnp.ones_like(eta))[0]).descend

    def times(self, coef: Array) -> Array:
        if not self._setting.gram:
            return self._product(coef)
        flat = coef.ravel()
        return combine(lambda j: get(self._gram, j), flat, choose(flat != 0)).reshape(coef.shape)

    def memory(self, hardness: Array, ridge: Array) -> Any:
        """The solver's state for this model, from what it learnt about the last one."""
        return _first_state(self._gram, ridge.ravel(), hardness == 0) if self.sweeps else hardness

    def hardness(self, memory: Any) -> Array:
        """An estimate of the least eigenvalue, which is 0 once sweeps have needed their factor."""
        return (~memory.factored).astype(self.scale.dtype) if self.sweeps else memory

    def minimise(self, penalty: ElasticNet, start: Point, memory: Any, tol: Array, max_passes: Array) -> Minimum:
        shape, grouped = start.coef.shape, self._setting.grouped
        near = separable(penalty, start, self._setting.boxed) if grouped else Local(penalty, start.coef)
        first = Point(near.coef, near.reflect(start.pull))
        local, first = jax.tree.map(lambda array: jnp.broadcast_to(array, shape).ravel(), (near.penalty, first))
        floor, violation = rounding_level(abs(first.coef).sum()), local.violation(*first)
        # A small group's ridge term hides that it points the wrong way.
        hidden = violation @ (violation * (abs(violation) > floor)) / 2 / (1 + penalty.l2.max()) if grouped else 0

        def times(flat: Array) -> Array:
            coef = flat.reshape(shape)
            return (near.reflect(self.times(near.reflect(coef))) + near.bend(coef)).ravel()

        if self.sweeps:
            memory, passes = descend(self._gram, self._curvature, local, _resumed(memory, first), tol, max_passes)
            last, error = memory.point, memory.assessment.error
        else:
            patience = (30 + first.coef.size // 2) * (memory > 0) if self._setting.gram else max_passes
            # With more free coefficients than rows the Hessian is singular, whatever the steps have met.
            singular = (is_free(local, first.coef) & (local.l1 + local.l2 > 0)).sum() > self._rank
            last, error, met, passes = descend_by_products(
                times,
                memory * ~singular,
                local,
                first,
                tol * (hidden <= tol),
                0 if self._setting.family.quadratic and not grouped else _FORCING,
                jnp.minimum(max_passes, patience),
                self._setting.branch,
                self._head_start,
            )
            memory = jnp.where(singular, memory, met)
        if grouped and self._setting.gram:
            # Products have by now cost as much as a factor, which collinear columns need. Later solves start with one.
            memory *= passes < patience
            last, error, passes = lax.cond(
                passes < patience,
                lambda: (last, error, passes),
                lambda: self._finish_reflected(near, local, last, tol, passes, max_passes),
            )

        gained, error = decrease(local, first, last), jnp.maximum(error, hidden)
        dust = is_free(local, last.coef) & (abs(last.coef) * (1 + local.l2) <= 8 * floor)
        coef, pull = jnp.where(dust, 0, last.coef).reshape(shape), last.pull.reshape(shape)
        kept = (coef[:1] != 0) | ~near.on_axis if grouped else np.True_
        point = Point(near.reflect(coef), near.reflect(pull + near.bend(last.coef.reshape(shape))))
        return Minimum(point, kept, gained, error, violation.reshape(shape), passes, memory)

    def _finish_reflected(
        self, near: Local, penalty: ElasticNet, start: Point, tol: Array, passes: Array, max_passes: Array
    ) -> tuple[Point, Array, Array]:
        gram, zero = self._gram, jnp.zeros((), self._gram.dtype)

        def by_rows(function: Callable[[Array], Array], matrix: Array) -> Array:
            return jax.vmap(function)(matrix.reshape(-1, *self.scale.shape)).reshape(matrix.shape)

        gram = by_rows(near.reflect, by_rows(near.reflect, gram).T)
        gram += by_rows(near.bend, jnp.eye(len(gram), dtype=gram.dtype))
        state = _resumed(_first_state(gram, penalty.l2, np.True_), start)
        state, more = descend(gram, zero, penalty, state, tol, max_passes - passes)
        return state.point, state.assessment.error, passes + more


def _first_state(gram: Array, ridge: Array, factored: Array) -> State:
    state = initial_state(Quadratic(gram, ridge))
    return state._replace(factor=state.factor._replace(ridge=ridge), factored=factored)


def _resumed(state: State, point: Point) -> State:
    floor = rounding_level(abs(point.coef).sum())
    return state._replace(point=point, assessment=state.assessment._replace(floor=floor))
