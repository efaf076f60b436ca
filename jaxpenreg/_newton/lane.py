"""What a kernel on chosen columns takes and gives, and the kernel for squared error, which needs no Newton step."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._design.blocks import Entries, Panel
from jaxpenreg._design.compressed import Compressed
from jaxpenreg._design.shared import SharedPanel
from jaxpenreg._families import Family
from jaxpenreg._newton.gram import curvature_of, gram_of
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.batch import in_batches
from jaxpenreg._solver.certificate import resolvable
from jaxpenreg._solver.lane import Limits, WarmStart, solve_lane
from jaxpenreg._solver.problem import Quadratic
from jaxpenreg._solver.wide import both_ways, solve_lane_wide


class Lane(NamedTuple):
    """One training set at one mix, on C columns, with K outputs. Small values share arrays, which hand over faster."""

    block: Panel | SharedPanel | Entries | Compressed  # Raw. The intercept is an empty column whose centre is -1.
    table: Array  # (6, C): each column's centre, its factor to unit spread, and the four fields of its `ElasticNet`.
    coef: Array  # (K, C) to start from, on the scaled columns.
    offset: Array  # (K, n)
    weights: Array  # (n,), summing to 1.
    sample: Any
    lambdas: Array  # (B,) falling.
    numbers: Array  # The fields of `Numbers`.


class Numbers(NamedTuple):
    count: Array  # How many of the lambdas to solve.
    reach: Array  # The least lambda to try first.
    null: Array  # The loss that tolerances are shares of.
    curvature: Array  # What is known of the Hessian's least eigenvalue, for a solve by products.
    tol: Array
    max_iter: Array


class Setting(NamedTuple):
    """What a kernel is compiled for."""

    family: Family
    grouped: bool
    gram: bool  # Whether the Hessian is formed.
    checked: bool  # Whether there are other columns, whose check needs the residuals.
    boxed: bool  # Whether there are groups with bounds.
    abreast: int = 0  # How many lambdas advance together on the wide schedule, or 0 on the other.

    @property
    def branch(self) -> Any:
        """`lax.cond`, for branches that use X."""
        return both_ways if self.abreast else lax.cond


class Stretch(NamedTuple):
    """The solutions at B lambdas."""

    coef: Array  # (B, K, C)
    report: Array  # (B, 5): converged, the largest violation, the passes, and `null` and `curvature` as now known.
    residual: Array | None  # (B, K, n)


def scaled_block(lane: Lane) -> Any:
    return lane.block.scaled(lane.table[0], lane.table[1], lane.weights > 0)


def in_units(unit: ElasticNet, scale: Array, null: Array) -> ElasticNet:
    """The penalty on `coef * scale`, for the objective over twice `null`."""
    twice = 2 * null * scale
    return ElasticNet(unit.l1 / twice, unit.l2 / (twice * scale), unit.lower * scale, unit.upper * scale)


def from_units(coef: Array, unit: ElasticNet, scale: Array) -> Array:
    """`coef / scale`, with a coefficient at its bound exactly there."""
    inside = jnp.where(coef >= unit.upper * scale, unit.upper, coef / scale)
    return jnp.where(coef <= unit.lower * scale, unit.lower, inside)


def least_squares_lane(lane: Lane, setting: Setting) -> Stretch:
    """Gaussian responses on dense columns, each on its own but for the Gram that they share."""
    numbers, unit, root = Numbers(*lane.numbers), ElasticNet(*lane.table[2:]), jnp.sqrt(lane.weights)
    columns, targets = scaled_block(lane).matrix * root, (lane.sample.y - lane.offset) * root
    gram, nulls = gram_of(columns, whole=setting.abreast > 0), nonzero((targets * targets).sum(axis=1)) / 2
    curvature = curvature_of(gram, len(root))
    count, limits = numbers.count.astype(jnp.uint32), Limits(numbers.tol, numbers.max_iter.astype(jnp.int32))
    walk = solve_lane_wide if setting.abreast else solve_lane

    def solve(linear: Array, null: Array, start: Array) -> tuple[Array, Array]:
        scale = lax.rsqrt(2 * null)
        problem, warm = Quadratic(gram, linear * scale), WarmStart(start * scale, numbers.reach)
        solution = walk(problem, curvature, in_units(unit, scale, null), lane.lambdas, count, limits, warm)
        converged = solution.converged & resolvable(solution.square_norm, numbers.tol)
        return from_units(solution.coef, unit, scale), solution.report.at[:, 0].set(converged)

    coef, reports = in_batches(solve, 1, Panel(columns).pull(targets), nulls, lane.coef)
    coef, worst = coef.swapaxes(0, 1), reports.max(axis=0)
    known = jnp.tile(jnp.array([numbers.null, numbers.curvature]), (len(coef), 1))
    report = jnp.column_stack([reports[..., 0].min(axis=0), worst[:, 1:3], known])
    return Stretch(coef, report, (targets - coef @ columns) * root if setting.checked else None)
