"""Line searches and conjugate-gradient steps on the free coefficients."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.certificate import damping
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import Rows, combine, get, reduce_together


class Search(NamedTuple):
    """The last direction and the slope that scales its share in the next; an infinite slope restarts."""

    direction: Array
    slope: Array


def line_search(penalty: Penalty, violation: Array, line: Point, ends: Array) -> tuple[Array, Array, Array]:
    """The best multiple of `line` on the current piece of the penalty, whether it is flat, and the largest of `ends`.

    A line is flat if the damping is a noticeable part of its curvature.
    """
    slope, curvature, square, largest = reduce_together(
        [violation * line.coef, line.coef * (penalty.l2 * line.coef - line.pull), line.coef * line.coef], [ends]
    )
    added = damping(slope.dtype) * square + jnp.finfo(slope.dtype).tiny
    return jnp.maximum(slope, 0) / (jnp.maximum(curvature, 0) + added), curvature < 100 * added, largest


def conjugate_step(
    gram: Array, penalty: Penalty, point: Point, residual: Array, preconditioned: Array, last: Search, free: Rows
) -> tuple[Point, Search, Array]:
    """Step to the minimum along the next direction, or to where a coefficient meets zero or a bound, if sooner.

    The last value says whether one did.
    """
    slope = preconditioned @ residual
    direction = preconditioned + slope / last.slope * last.direction
    line = Point(direction, -combine(lambda j: get(gram, j), direction, free))

    low, high = penalty.piece(point.coef)
    end = jnp.where(direction > 0, high, low)
    closeness = jnp.where(direction == 0, 0, direction / (end - point.coef))
    length, flat, closest = line_search(penalty, residual, line, closeness)
    blocked = length * closest >= 1
    length = jnp.where(blocked, 1 / closest, length)

    # Coefficients that arrive together, up to rounding, all land exactly.
    arrived = length * closeness >= 1 - 8 * jnp.finfo(gram.dtype).eps
    coef = jnp.where(arrived, end, point.coef + length * direction)
    # Along a flat line the damping moves the target with every step, so directions cannot stay conjugate.
    return Point(coef, point.pull + length * line.pull), Search(direction, jnp.where(flat, jnp.inf, slope)), blocked
