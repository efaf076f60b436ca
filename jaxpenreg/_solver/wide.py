"""One lane with all its lambdas at once, for hardware on which a loop step costs more than a matrix product.

Under `vmap`, a pass of every lambda, mix and fold is one product with each fold's Gram. The usual certificate judges
the results, and the usual walk takes over the lambdas that fail it.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty, is_free
from jaxpenreg._solver.certificate import Assessment, assess, rounding_level
from jaxpenreg._solver.lane import LONGEST_FALL, Limits, Solution, WarmStart, goal_at, solution_row, solve_lane
from jaxpenreg._solver.problem import Point, Quadratic
from jaxpenreg._solver.products import descend_by_products

Output = TypeVar("Output")

# Passes carry the pull along, and its rounding grows. It is computed afresh after this many.
_ROUND = 100
# A sweep takes a loop step for each column, so products get this many passes for each before sweeps take over.
_PASSES_PER_COLUMN = 8


def both_ways(condition: Array, if_true: Callable[[], Output], if_false: Callable[[], Output]) -> Output:
    """`lax.cond` for use under `vmap`, where that would give each lane its own copy of every matrix in a branch."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true(), if_false())


def solve_lane_wide(
    problem: Quadratic,
    curvature: Array,
    unit: Penalty,
    lambdas: Array,
    count: Array,
    limits: Limits,
    warm: WarmStart | None = None,
) -> Solution:
    """`solve_lane`, in few sequential steps."""
    if warm is None:
        warm = WarmStart(jnp.zeros_like(problem.linear), np.full((), np.inf, lambdas.dtype))
    wanted = jnp.arange(len(lambdas)) < count
    most = jnp.minimum(limits.max_iter // 2, _ROUND + _PASSES_PER_COLUMN * len(problem.linear))

    def approach(lam: Array, most: Array) -> Solution:
        return _by_products(problem, curvature, unit.at(lam), warm.coef, goal_at(lam, limits.tol), most)

    near = jax.vmap(approach)(lambdas, most * wanted)

    left = wanted & ~near.converged
    order = jnp.argsort(~left, stable=True)
    # The walk sets out from the last certified solution above them.
    above = WarmStart(near.coef[order[0] - 1], LONGEST_FALL * lambdas[order[0] - 1])
    start = both_ways(order[0] > 0, lambda: above, lambda: warm)
    rest = limits._replace(max_iter=limits.max_iter - near.n_iter.max())
    walked = solve_lane(problem, curvature, unit, lambdas[order], left.sum(dtype=jnp.uint32), rest, start)
    coef, report = (rows[jnp.argsort(order)] for rows in walked)
    return both_ways(left[:, None], lambda: Solution(coef, report.at[:, 2].add(near.report[:, 2])), lambda: near)


def _by_products(
    problem: Quadratic, curvature: Array, penalty: Penalty, coef: Array, tol: Array, max_passes: Array
) -> Solution:
    def times(coef: Array) -> Array:
        return coef @ problem.gram

    def judged(coef: Array, passes: Array) -> tuple[Point, Assessment, Array]:
        point, free = Point(coef, problem.linear - times(coef)), is_free(penalty, coef)
        violation, floor = penalty.violation(*point), rounding_level(abs(coef).sum())
        violation *= free | (abs(violation) > 2 * floor)
        return point, assess(penalty, point, violation, free, curvature, floor), passes

    def one_round(carry: tuple[Point, Assessment, Array]) -> tuple[Point, Assessment, Array]:
        point, _, passes = carry
        most = jnp.minimum(max_passes - passes, _ROUND)
        point, _, _, spent = descend_by_products(times, curvature, penalty, point, tol, 0, most, both_ways)
        # A round that finds nothing to do would find nothing again.
        return judged(point.coef, jnp.where(spent > 0, passes + spent, max_passes))

    point, assessment, passes = lax.while_loop(
        lambda carry: (carry[1].error > tol) & (carry[2] < max_passes), one_round, judged(coef, np.int32(0))
    )
    return solution_row(problem, penalty, point, assessment, tol, passes)[0]
