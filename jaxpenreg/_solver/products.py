"""Minimise at one penalty when the Gram is known only by its products: too large to form, or turned at every step.

Each pass moves all the coordinates at once, along a conjugate direction that is projected onto their signs and bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._penalties import Penalty, is_free
from jaxpenreg._solver.certificate import Assessment, assess, damping, rounding_level
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import reduce_together

# With no Gram to probe, the least eigenvalue is taken to be this share of the flattest direction that a step has met.
_CAUTION = 0.1
FIRST_CURVATURE = 0.01
# What a violation could gain between near duplicates is a bound, so it may be this many times the estimated error.
_SWAP_ROOM = 3


class _Loop(NamedTuple):
    point: Point
    move: Point  # The last step.
    violation: Array
    assessment: Assessment
    error: Array
    curvature: Array
    passes: Array


# Improves a point by moves of at least some size, in at most some passes. Returns it with the Gram's curvature along
# the last move, and the number of passes.
HeadStart = Callable[[Penalty, Point, Array, Array], tuple[Point, Array, Array]]


def _largest(penalty: Penalty, coef: Array) -> Array:
    return (abs(coef) * (penalty.l1 > 0)).max()


def descend_by_products(
    times: Callable[[Array], Array],
    curvature: Array,
    penalty: Penalty,
    start: Point,
    tol: Array,
    share: float,
    max_passes: Array,
    branch: Callable[..., Any] = lax.cond,
    head_start: HeadStart | None = None,
) -> tuple[Point, Array, Array, Array]:
    """Improve `start` until its error is at most `tol`, or `share` of what it was.

    Returns the point, its error, the new estimate of the Gram's least eigenvalue, and the number of passes.
    """
    dtype = start.coef.dtype

    def measured(point: Point, move: Point, floor: Array, curvature: Array, passes: Array) -> _Loop:
        free, violation = is_free(penalty, point.coef), penalty.violation(*point)
        violation *= free | (abs(violation) > 2 * floor)
        now = assess(penalty, point, violation, free, curvature, floor)
        # Between near duplicates lies a direction too flat for any step to have met. All of a coefficient can go there.
        size, largest = abs(violation) * (abs(violation) > floor), _largest(penalty, point.coef)
        swap = (size * jnp.minimum(largest, size / (2 * penalty.l2 + jnp.finfo(dtype).tiny))).max()
        return _Loop(point, move, violation, now, jnp.maximum(now.error, swap / _SWAP_ROOM), curvature, passes)

    def one_pass(loop: _Loop) -> _Loop:
        (coef, pull), move, violation = loop.point, loop.move, loop.violation
        free, steepest = is_free(penalty, coef), violation / (1 + penalty.l2)
        last, bend = move.coef * free, penalty.l2 * move.coef - move.pull
        overlap, size, slope, left = reduce_together(
            [steepest * bend, move.coef * bend, steepest * violation, last * violation], []
        )
        momentum = jnp.maximum(-overlap / nonzero(size), 0)
        direction = steepest + momentum * (2 * momentum * left > -slope) * last
        line = Point(direction, -times(direction))

        # A coefficient at zero moves onto the piece that it is pulled towards.
        low, high = penalty.piece(jnp.where(coef == 0, jnp.sign(violation) * jnp.finfo(dtype).tiny, coef))
        end = jnp.where(direction > 0, high, low)
        closeness = jnp.where(direction == 0, 0, direction / (end - coef))
        slope, bending, ridge, square, closest = reduce_together(
            [violation * direction, -direction * line.pull, penalty.l2 * direction * direction, direction * direction],
            [closeness],
        )
        total = jnp.maximum(bending, 0) + ridge + damping(dtype) * square + jnp.finfo(dtype).tiny
        length = slope / total

        def go(length: Array) -> Array:
            return jnp.where(length * closeness >= 1 - 8 * jnp.finfo(dtype).eps, end, coef + length * direction)

        def project() -> Point:
            """The better of two ways to stay on the pieces: stop at the first end, or go on along the ends."""
            far = go(length)
            path = Point(far - coef, -times(far - coef))
            rate, curve = reduce_together([violation * path.coef, path.coef * (penalty.l2 * path.coef - path.pull)], [])
            short = 1 / closest
            blocked_gain = short * (slope - short * total / 2)
            whole = rate - curve / 2 >= blocked_gain
            part = jnp.where(whole, 1, jnp.clip(rate / nonzero(curve), 0, 1))
            along = part * (rate - part * curve / 2) >= blocked_gain
            return Point(
                jnp.where(along, jnp.where(part == 1, far, coef + part * path.coef), go(short)),
                pull + jnp.where(along, part * path.pull, short * line.pull),
            )

        point = branch(length * closest > 1, project, lambda: Point(go(length), pull + length * line.pull))
        curvature = jnp.fmin(loop.curvature, _CAUTION * abs(bending) / square)
        move = Point(point.coef - coef, point.pull - pull)
        return measured(point, move, loop.assessment.floor, curvature, loop.passes + 1)

    still = Point(jnp.zeros_like(start.coef), jnp.zeros_like(start.coef))
    first = measured(start, still, rounding_level(abs(start.coef).sum()), curvature, np.int32(0))
    # Under a vast ridge term, a violation can stand that no step could turn into any gain.
    goal, enough = tol + first.assessment.floor**2 / 100, share * jnp.minimum(first.assessment.error, 1)

    def going(loop: _Loop) -> Array:
        return (loop.error > goal) & (loop.assessment.error > enough) & (loop.passes < max_passes)

    if head_start is not None:

        def ahead(loop: _Loop) -> _Loop:
            worst = jnp.maximum(loop.assessment.inside, loop.assessment.outside)
            harmless = _SWAP_ROOM * goal / (_largest(penalty, start.coef) + FIRST_CURVATURE)
            least = jnp.maximum(harmless, worst * share**0.5 / 2)
            point, bending, passes = head_start(penalty, start, least, max_passes)
            return measured(point, still, loop.assessment.floor, jnp.fmin(curvature, _CAUTION * bending), passes)

        first = lax.cond(going(first), ahead, lambda loop: loop, first)
    end = lax.while_loop(going, one_pass, first)
    return end.point, end.error, end.curvature, end.passes
