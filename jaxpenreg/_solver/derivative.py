"""The one derivative rule: hold the support and its signs, and differentiate the stationarity equation on it.

Nothing here adds to the cost of a value. What only a derivative needs is dead code, which `jit` removes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import in_batches
from jaxpenreg._solver.linear import solve_semidefinite

# From one model's coefficients and its `Arguments`: the objective's gradient, which is zero where they are free.
# It must close over no tracer.
Stationarity = Callable[[Array, Any, Any, Any], Array]

# On an accelerator, this many coefficients have their linear systems solved together.
_BATCHED_COEFFICIENTS = 2**19


class Arguments(NamedTuple):
    """What the M models of each of S problems depend on, as pytrees."""

    shared: Any
    by_problem: Any  # Leading axis (S,)
    by_model: Any  # Leading axes (S, M)


class Support(NamedTuple):
    """How each coefficient moves. The arrays have the shape of the solution."""

    free: Array  # These keep the stationarity equation true.
    held: Array | None  # The others follow these values, or with None stay where they are.
    curvature: Array  # The diagonal of the objective's Hessian, to within a modest factor.


def differentiable(stationarity: Stationarity, solution: Array, support: Support, arguments: Arguments) -> Array:
    """The (S, M, ...) `solution`, with its derivatives in `arguments` and `support.held`."""
    free, held, curvature = support
    return _implicit(stationarity, lax.stop_gradient(solution), free, lax.stop_gradient(curvature), held, arguments)


@jax.custom_jvp
def moving_like(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of `formula`."""
    return value


moving_like.defjvp(lambda primals, tangents: (moving_like(*primals), tangents[1]))


def binding_bounds(penalty: ElasticNet, coef: Array, pull: Array) -> Array:
    """The bound that holds each coefficient, or 0. At a bound of zero, the kink may be what holds it."""
    at_lower = (coef == penalty.lower) & ((coef < 0) | (pull < -penalty.l1))
    at_upper = (coef == penalty.upper) & ((coef > 0) | (pull > penalty.l1))
    return jnp.where(at_lower, penalty.lower, jnp.where(at_upper, penalty.upper, 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(
    stationarity: Stationarity, solution: Array, free: Array, curvature: Array, held: Array | None, arguments: Arguments
) -> Array:
    return solution


@functools.partial(_implicit.defjvp, symbolic_zeros=True)
def _implicit_tangent(stationarity: Stationarity, primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, free, curvature, _, arguments = primals
    *_, held_tangent, argument_tangents = tangents
    # Through the rule again, so that this derivative has derivatives of its own.
    solution = _implicit(stationarity, *primals)
    everywhere = jax.vmap(jax.vmap(stationarity, (0, None, None, 0)), (0, None, 0, 0))

    moved = None if _is_still(held_tangent) else jnp.where(free, 0, held_tangent)
    imbalance = _partial_tangent(everywhere, (solution, *arguments), (moved, *argument_tangents))

    def hessian(direction: Array) -> Array:
        image = jax.jvp(lambda coef: everywhere(coef, *arguments), (solution,), (jnp.where(free, direction, 0),))[1]
        return jnp.where(free, image, 0)

    def solve(_: Any, targets: Array) -> Array:
        return _solve_each(stationarity, solution, jnp.where(free, lax.rsqrt(curvature), 0), arguments, targets)

    step = lax.custom_linear_solve(hessian, jnp.where(free, -imbalance, 0), solve, symmetric=True)
    return solution, jnp.where(free, step, 0 if moved is None else moved)


def _is_still(tangent: Any) -> bool:
    return tangent is None or isinstance(tangent, SymbolicZero)


def _partial_tangent(function: Callable[..., Array], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Array:
    """The tangent of `function`, with no work spent on the leaves that stand still."""
    leaves, structure = jax.tree.flatten(primals, is_leaf=lambda leaf: leaf is None)
    paired = jax.tree.leaves(tangents, is_leaf=lambda leaf: leaf is None)
    moving = {k: tangent for k, tangent in enumerate(paired) if not _is_still(tangent)}

    def of_moving(chosen: dict[int, Array]) -> Array:
        return function(*jax.tree.unflatten(structure, [chosen.get(k, leaf) for k, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({k: leaves[k] for k in moving},), (moving,))[1]


def _solve_each(
    stationarity: Stationarity, solution: Array, scales: Array, arguments: Arguments, targets: Array
) -> Array:
    """Apply each model's inverse Hessian. A target of zeros, as most of a path's cotangents are, costs nothing."""
    n_problems, n_models = solution.shape[:2]
    width = 1 if jax.default_backend() == "cpu" else max(_BATCHED_COEFFICIENTS // solution[0, 0].size, 1)

    def solve_problem(problem: Any, *models: Any) -> Array:
        def solve_model(model: Any, coef: Array, scale: Array, target: Array) -> Array:
            def solve() -> Array:
                _, hessian = jax.linearize(lambda coef: stationarity(coef, arguments.shared, problem, model), coef)
                return scale * solve_semidefinite(lambda vector: scale * hessian(scale * vector), scale * target)

            return lax.cond((scale * target != 0).any(), solve, lambda: jnp.zeros_like(target))

        return in_batches(solve_model, min(width, n_models), *models)

    stacked = arguments.by_problem, arguments.by_model, solution, scales, targets
    # A derivative is traced outside the scope in which its value asked for this.
    with jax.default_matmul_precision("highest"):
        return in_batches(solve_problem, min(width // n_models, n_problems), *stacked)
