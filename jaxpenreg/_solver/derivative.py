"""The one derivative rule: hold the support and its signs, and differentiate the stationarity equation on it.

Nothing here adds to the cost of a value. What only a derivative needs is dead code, which `jit` removes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import in_batches
from jaxpenreg._solver.linear import solve_semidefinite
from jaxpenreg._solver.rows import Index, Rows, choose, for_rows, get, put

# On an accelerator, the linear systems that are solved together take about this many numbers.
_BATCH_NUMBERS = 2**27


class Equation(Protocol):
    """Functions of one model's coefficients and its three `Arguments`. It is hashable, and holds no tracer."""

    def stationarity(self, coef: Array, shared: Any, problem: Any, model: Any, /) -> Array:
        """The objective's gradient, which is zero where the coefficients are free."""

    def diagonal(self, coef: Array, shared: Any, problem: Any, model: Any, /) -> Array:
        """The diagonal of the objective's Hessian, to within a modest factor."""

    def hessian(self, coef: Array, free: Rows, shared: Any, problem: Any, model: Any, /) -> Callable[[Array], Array]:
        """The product with that Hessian among the flat indices `free`, at a cost that follows their number.

        Only a CPU uses it. An accelerator is faster with the whole derivative of `stationarity`.
        """


class Strengths(NamedTuple):
    """The part of an `ElasticNet` that a free coefficient feels."""

    l1: Array
    l2: Array


class Arguments(NamedTuple):
    """What the M models of each of S problems depend on, as pytrees."""

    shared: Any
    by_problem: Any  # Leading axis (S,)
    by_model: Any  # Leading axes (S, M)


class Support(NamedTuple):
    """How each coefficient moves. The arrays have the shape of the solution."""

    free: Array  # These keep the stationarity equation true.
    held: Array | None  # The others follow these values, or with None stay where they are.


def differentiable(equation: Equation, solution: Array, support: Support, arguments: Arguments) -> Array:
    """The (S, M, ...) `solution`, with its derivatives in `arguments` and `support.held`."""
    return _implicit(equation, lax.stop_gradient(solution), support, arguments)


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
def _implicit(equation: Equation, solution: Array, support: Support, arguments: Arguments) -> Array:
    return solution


@functools.partial(_implicit.defjvp, symbolic_zeros=True)
def _implicit_tangent(equation: Equation, primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, (free, _), arguments = primals
    _, (_, held_tangent), argument_tangents = tangents
    # Through the rule again, so that this derivative has derivatives of its own.
    solution = _implicit(equation, *primals)
    everywhere = jax.vmap(jax.vmap(equation.stationarity, (0, None, None, 0)), (0, None, 0, 0))

    moved = None if _is_still(held_tangent) else jnp.where(free, 0, held_tangent)
    imbalance = _partial_tangent(everywhere, (solution, *arguments), (moved, *argument_tangents))

    def hessian(direction: Array) -> Array:
        image = jax.jvp(lambda coef: everywhere(coef, *arguments), (solution,), (jnp.where(free, direction, 0),))[1]
        return jnp.where(free, image, 0)

    def solve(_: Any, targets: Array) -> Array:
        return _solve_each(equation, solution, free, arguments, targets)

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


def _solve_each(equation: Equation, solution: Array, frees: Array, arguments: Arguments, targets: Array) -> Array:
    """Apply each model's inverse Hessian. A target of zeros, as most of a path's cotangents are, costs nothing."""
    n_problems, n_models = solution.shape[:2]
    on_cpu = jax.default_backend() == "cpu"

    def solve(index: Array) -> Array:
        def own(array: Array) -> Array:
            return get(array.reshape(n_problems * n_models, *array.shape[2:]), index)

        coef, free, target, model = jax.tree.map(own, (solution, frees, targets, arguments.by_model))
        given = arguments.shared, jax.tree.map(lambda array: get(array, index // n_models), arguments.by_problem), model
        scale, free = jnp.where(free, lax.rsqrt(equation.diagonal(coef, *given)), 0), free.ravel()
        unknowns = choose(free) if on_cpu else Rows(jnp.argsort(~free).astype(Index), free.sum(dtype=Index))
        if on_cpu:
            hessian = equation.hessian(coef, unknowns, *given)
        else:
            _, hessian = jax.linearize(lambda coef: equation.stationarity(coef, *given), coef)
        return scale * solve_semidefinite(lambda vector: scale * hessian(scale * vector), scale * target, unknowns)

    flat = targets.reshape(n_problems * n_models, *targets.shape[2:])
    # A derivative is traced outside the scope in which its value asked for this.
    with jax.default_matmul_precision("highest"):
        if on_cpu:
            wanted = choose((flat != 0).reshape(len(flat), -1).any(axis=1))
            steps = for_rows(wanted, lambda index, steps: put(steps, index, solve(index)), jnp.zeros_like(flat))
        else:
            copied = flat[0].size * 128 + sum(leaf[0].size for leaf in jax.tree.leaves(arguments.by_problem))
            steps = in_batches(solve, min(_BATCH_NUMBERS // copied, len(flat)), jnp.arange(len(flat), dtype=Index))
    return steps.reshape(targets.shape)
