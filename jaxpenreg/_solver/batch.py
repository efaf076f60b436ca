"""Batch the one-lane solver over S quadratics with A penalties each."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.certificate import least_curvature
from jaxpenreg._solver.lane import Limits, Solution, WarmStart, solve_lane
from jaxpenreg._solver.problem import Quadratic

Output = TypeVar("Output")


def in_batches(function: Callable[..., Output], width: int, *stacked: Any) -> Output:
    """`vmap` over `width` items at a time. A width of 1 skips `vmap`, which runs both sides of every branch."""
    count = len(jax.tree.leaves(stacked)[0])
    if count == 1:
        return jax.tree.map(lambda array: array[None], function(*jax.tree.map(lambda array: array[0], stacked)))
    if width <= 1:
        return lax.map(lambda item: function(*item), stacked)
    if width >= count:
        return jax.vmap(function)(*stacked)
    # Repeats of the last item fill the batches up evenly, as a shorter last batch would be compiled apart.
    n_batches = -(-count // width)
    places = np.minimum(np.arange(count + -count % n_batches), count - 1).reshape(n_batches, -1)
    outputs = lax.map(
        lambda batch: jax.vmap(function)(*jax.tree.map(lambda array: jnp.asarray(array)[batch], stacked)), places
    )
    return jax.tree.map(lambda array: array.reshape(places.size, *array.shape[2:])[:count], outputs)


@functools.partial(jax.jit, static_argnames=("width", "walk"))
def solve_lanes(
    problems: Quadratic,
    penalties: Penalty,
    lambdas: Array,
    counts: Array,
    limits: Limits,
    width: int,
    warm: WarmStart | None = None,
    walk: Callable[..., Solution] = solve_lane,
) -> Solution:
    """Solve (S,) problems with (S, A) penalties at the first `counts` (S,) of (A, L) falling lambdas.

    The A lanes of a problem share its Gram. At most `width` lanes advance together. They start from the
    problem's row of `warm.coef`, if that is given. `walk` solves one lane.
    """
    # Derivatives come from the optimality conditions, never from the solver's loops.
    problems, penalties, lambdas, limits, warm = lax.stop_gradient((problems, penalties, lambdas, limits, warm))

    def solve_problem(problem: Quadratic, penalties: Penalty, count: Array, first: Array | None) -> Solution:
        start = warm and warm._replace(coef=first)
        curvature = least_curvature(problem.gram)

        def solve(penalty: Penalty, lambdas: Array) -> Solution:
            return walk(problem, curvature, penalty, lambdas, count, limits, start)

        return in_batches(solve, min(width, len(lambdas)), penalties, lambdas)

    return in_batches(
        solve_problem, min(width // len(lambdas), len(counts)), problems, penalties, counts, warm and warm.coef
    )
