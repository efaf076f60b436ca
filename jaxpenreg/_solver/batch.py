"""Batch the one-lane solver over S quadratics with A penalties each."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.certificate import least_curvature
from jaxpenreg._solver.lane import Limits, Solution, WarmStart, solve_lane
from jaxpenreg._solver.problem import Quadratic

Output = TypeVar("Output")


def in_batches(function: Callable[..., Output], width: int, *stacked: Any) -> Output:
    """`vmap` over `width` items at a time. A width of 1 skips `vmap`, which runs both sides of every branch."""
    if len(jax.tree.leaves(stacked)[0]) == 1:
        return jax.tree.map(lambda array: array[None], function(*jax.tree.map(lambda array: array[0], stacked)))
    return lax.map(lambda item: function(*item), stacked, batch_size=width if width > 1 else None)


@functools.partial(jax.jit, static_argnames="width")
def solve_lanes(
    problems: Quadratic,
    penalties: Penalty,
    lambdas: Array,
    counts: Array,
    limits: Limits,
    width: int,
    warm: WarmStart | None = None,
) -> Solution:
    """Solve (S,) problems with (S, A) penalties at the first `counts` (S,) of (A, L) falling lambdas.

    The A lanes of a problem share its Gram. At most `width` lanes advance together. They start from the
    problem's row of `warm.coef`, if that is given.
    """
    # Derivatives come from the optimality conditions, never from the solver's loops.
    problems, penalties, lambdas, limits, warm = lax.stop_gradient((problems, penalties, lambdas, limits, warm))

    def solve_problem(problem: Quadratic, penalties: Penalty, count: Array, first: Array | None) -> Solution:
        start = warm and warm._replace(coef=first)
        curvature = least_curvature(problem.gram)

        def solve(penalty: Penalty, lambdas: Array) -> Solution:
            return solve_lane(problem, curvature, penalty, lambdas, count, limits, start)

        return in_batches(solve, min(width, len(lambdas)), penalties, lambdas)

    return in_batches(
        solve_problem, min(width // len(lambdas), len(counts)), problems, penalties, counts, warm and warm.coef
    )
