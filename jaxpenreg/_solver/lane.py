"""One lane: a quadratic and a penalty, solved down a grid of lambdas with warm starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty, is_free
from jaxpenreg._solver.certificate import Assessment
from jaxpenreg._solver.conjugate import line_search
from jaxpenreg._solver.descent import State, descend, initial_state
from jaxpenreg._solver.problem import Point, Quadratic
from jaxpenreg._solver.rows import choose, combine, get, put, reduce_together

# A longer fall in lambda is taken in stages: from far away, a sweep lets in columns that must all leave again.
LONGEST_FALL = 0.6
# At or below this tolerance, the solver goes on until only rounding is left.
EXACT_TOL = 1e-12


class Limits(NamedTuple):
    """When to stop work on one lambda."""

    tol: Array
    max_iter: Array


class WarmStart(NamedTuple):
    """Coefficients to start from, and the least lambda to try first."""

    coef: Array
    reach: Array


class Solution(NamedTuple):
    """(L, p) coefficients, and (L, 5) figures about them. One array of figures is cheaper to fill than five."""

    coef: Array
    report: Array

    @property
    def converged(self) -> Array:
        return self.report[..., 0] > 0

    @property
    def kkt(self) -> Array:
        return self.report[..., 1]

    @property
    def n_iter(self) -> Array:
        return self.report[..., 2].astype(jnp.int32)

    @property
    def explained(self) -> Array:
        """The share of the null model's loss that is gone."""
        return self.report[..., 3]

    @property
    def square_norm(self) -> Array:
        return self.report[..., 4]


class _Walk(NamedTuple):
    state: State
    segment: Point  # The path's last move.
    drift: tuple[Array, Array]  # Bounds on the rounding in the pull at the segment's end and start; a fresh one has 1.
    reach: Array  # The least lambda to try next.
    index: Array
    passes: Array
    solution: Solution


def _extrapolate(
    problem: Quadratic, penalty: Penalty, walk: _Walk, allowance: Array
) -> tuple[Point, tuple[Array, Array]]:
    """The best point along the last segment, and its drift.

    The pull follows the segment at no cost, but its rounding grows. Beyond `allowance`, it is computed afresh.
    """
    point, segment = walk.state.point, walk.segment
    length, _, _ = line_search(penalty, penalty.violation(*point), segment, point.coef)
    # A very short segment is mostly rounding, so it is never stretched far.
    length = jnp.minimum(length, 2)
    low, high = penalty.piece(point.coef)
    ahead = point.coef + length * segment.coef
    coef = jnp.where(is_free(penalty, point.coef), jnp.clip(ahead, low, high), point.coef)

    drift = (1 + length) * walk.drift[0] + length * walk.drift[1] + 1
    afresh = ~(drift * walk.state.assessment.floor < allowance)
    rest = jnp.where(afresh, coef, coef - ahead)
    pull = jnp.where(afresh, problem.linear, point.pull + length * segment.pull)
    pull -= combine(lambda j: get(problem.gram, j), rest, choose(rest != 0))
    return Point(coef, pull), (jnp.where(afresh, 1, drift), walk.drift[0])


def next_reach(lam: Array, entry: Array) -> Array:
    """The least lambda to try after `lam`, given the one at which the next column would enter."""
    return LONGEST_FALL * jnp.minimum(jnp.minimum(lam, entry), jnp.finfo(lam.dtype).max)


def goal_at(lam: Array, tol: Array) -> Array:
    """The error to reach at `lam`. The null model's objective is 1/2."""
    return jnp.where((lam == 0) | (lam == jnp.inf) | (tol <= EXACT_TOL), 0, tol / 2)


def solution_row(
    problem: Quadratic, penalty: Penalty, point: Point, assessment: Assessment, tol: Array, passes: Array, *extra: Array
) -> tuple[Any, ...]:
    """The `Solution` at one lambda, and then the largest of each of `extra`, which the same loop finds."""
    (coef, pull), (error, inside, outside, floor) = point, assessment
    explained, square_norm, *largest = reduce_together([coef * (problem.linear + pull), coef * coef], list(extra))
    figures = [error <= tol, jnp.maximum(inside, outside), passes, explained, square_norm]
    dust = is_free(penalty, coef) & (abs(coef) * (1 + penalty.l2) <= 8 * floor)
    return Solution(jnp.where(dust, 0, coef), jnp.array(figures, coef.dtype)), *largest


def solve_lane(
    problem: Quadratic,
    curvature: Array,
    unit: Penalty,
    lambdas: Array,
    count: Array,
    limits: Limits,
    warm: WarmStart | None = None,
) -> Solution:
    """Minimise `problem` plus each of the first `count` falling `lambdas` times the penalty `unit`.

    Unless `warm` is given, the walk starts at infinity, with the unpenalized columns alone. `curvature` is a lower
    bound on the Gram's eigenvalues, or 0.
    """

    def stage(walk: _Walk) -> _Walk:
        state, target = walk.state, get(lambdas, walk.index)
        hurry = (target == 0) | (walk.passes >= limits.max_iter)
        lam = lax.select((walk.reach > target) & ~hurry, walk.reach, target)
        arrived = ~(lam > target)

        penalty = unit.at(lam)
        tol = goal_at(lam, limits.tol)
        # On a Gram that may be singular, ties between columns must be seen to the last digit.
        start, drift = _extrapolate(problem, penalty, walk, jnp.where(curvature > 0, tol / 100, 0))
        state, passes = descend(
            problem.gram, curvature, penalty, state._replace(point=start), tol, limits.max_iter - walk.passes
        )

        passes += walk.passes
        coef, pull = state.point
        levels = unit.entry_levels(coef, pull * (abs(pull) > state.assessment.floor))
        row, entry = solution_row(problem, penalty, state.point, state.assessment, tol, passes, levels)
        solution = jax.tree.map(lambda rows, value: put(rows, walk.index, value), walk.solution, row)
        segment = jax.tree.map(jnp.subtract, state.point, walk.state.point)
        return _Walk(state, segment, drift, next_reach(lam, entry), walk.index + arrived, passes * ~arrived, solution)

    state, dtype = initial_state(problem), lambdas.dtype
    blank = Solution(jnp.zeros((len(lambdas), len(problem.linear)), dtype), jnp.zeros((len(lambdas), 5), dtype))
    still, one = jax.tree.map(jnp.zeros_like, state.point), np.ones((), dtype)
    start = _Walk(state, still, (one, one), np.full((), np.inf, dtype), np.uint32(0), np.int32(0), blank)
    if warm is not None:
        point = Point(warm.coef, problem.linear - warm.coef @ problem.gram)
        start = start._replace(state=state._replace(point=point), reach=warm.reach)
    return lax.while_loop(lambda walk: walk.index < count, stage, start).solution
