"""Minimise at one penalty: sweeps find the support, and conjugate gradients take over where sweeps are slow."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty, is_free
from jaxpenreg._solver.certificate import Assessment, assess
from jaxpenreg._solver.conjugate import Search, conjugate_step
from jaxpenreg._solver.factor import Factor, apply, empty_factor, follow
from jaxpenreg._solver.problem import Point, Quadratic
from jaxpenreg._solver.rows import Rows, choose
from jaxpenreg._solver.sweep import sweep

# What the last pass did. A blocked step is one that ended where a coefficient met zero or a bound.
_STARTED, _SWEPT, _BLOCKED, _STEPPED, _STOPPED = np.arange(5, dtype=np.int32)

# Sweeping goes on while each sweep cuts the largest violation to this share.
_GOOD_SWEEP = 0.7


class State(NamedTuple):
    """What the work at one lambda hands to the next."""

    point: Point
    assessment: Assessment
    factor: Factor
    factored: Array  # Whether the problem has proved hard enough to keep the factor up.
    debt: Array  # Steps that a fresh factor would have saved.


class _Loop(NamedTuple):
    state: State
    search: Search
    last: Array
    passes: Array


def initial_state(problem: Quadratic) -> State:
    zero = np.zeros((), problem.linear.dtype)
    point = Point(jnp.zeros_like(problem.linear), problem.linear)
    return State(point, Assessment(zero, zero, zero, zero), empty_factor(problem.gram), np.False_, np.int32(0))


def descend(
    gram: Array, curvature: Array, penalty: Penalty, state: State, tol: Array, max_passes: Array
) -> tuple[State, Array]:
    """Improve `state` until its error is provably at most `tol`. Returns it with the number of passes."""

    def one_pass(loop: _Loop) -> _Loop:
        state, floor = loop.state, loop.state.assessment.floor
        free = is_free(penalty, state.point.coef)
        violation = penalty.violation(*state.point)
        # A tie with a free coefficient carries that one's rounding as well as its own.
        violation *= free | (abs(violation) > 2 * floor)
        now = assess(penalty, state.point, violation, free, curvature, floor)
        stop = ~(now.error > tol) | (loop.passes >= max_passes)

        # On a Gram that may be singular, a column enters only if it outdoes the support's own violations.
        # A duplicate of a column in the support then never does.
        threshold = floor + now.inside * (curvature == 0)
        sweeping = _sweep_next(loop, now, now.outside > jnp.maximum(now.inside, threshold))
        # With a factor, one step solves the support, so a sweep only has to let columns in.
        live = lax.select(free, free & ~(sweeping & state.factored), sweeping & (abs(violation) > threshold))
        rows = choose(live, ~stop)
        # The factor changes outside the branches, where JAX before 0.12 would copy it at every pass.
        stepping, continuing = ~(sweeping | stop), loop.last == _STEPPED
        state, rebuilt = _with_factor(gram, penalty, loop, live, rows, stepping)

        def sweep_pass() -> tuple[Point, Search, Array]:
            return sweep(gram, penalty, state.point, rows), loop.search, lax.select(stop, _STOPPED, _SWEPT)

        def conjugate_pass() -> tuple[Point, Search, Array]:
            residual = violation * live
            solved, _ = apply(state.factor.root, live, Rows(rows.indices, rows.size * state.factored), residual)
            preconditioned = lax.select(state.factored, solved, residual / (1 + penalty.l2))
            last = loop.search._replace(slope=jnp.where(continuing & ~rebuilt, loop.search.slope, np.inf))
            point, search, blocked = conjugate_step(gram, penalty, state.point, residual, preconditioned, last, rows)
            return point, search, lax.select(blocked, _BLOCKED, _STEPPED)

        point, search, last = lax.cond(stepping, conjugate_pass, sweep_pass)
        return _Loop(state._replace(point=point, assessment=now), search, last, loop.passes + ~stop)

    start = _Loop(state, Search(state.point.coef, np.ones((), gram.dtype)), _STARTED, np.int32(0))
    end = lax.while_loop(lambda loop: loop.last != _STOPPED, one_pass, start)
    return end.state, end.passes


def _sweep_next(loop: _Loop, now: Assessment, entering: Array) -> Array:
    before, swept, blocked = loop.state.assessment, loop.last == _SWEPT, loop.last == _BLOCKED
    # Finishing the support between entries keeps a column from entering and leaving by turns.
    with_factor = entering & ~swept & ~blocked
    without = entering | blocked | (loop.passes < 2) | (swept & (now.inside < _GOOD_SWEEP * before.inside))
    return (now.inside <= before.floor) | lax.select(loop.state.factored, with_factor, without)


def _with_factor(
    gram: Array, penalty: Penalty, loop: _Loop, free: Array, rows: Rows, stepping: Array
) -> tuple[State, Array]:
    """The state with its factor ready for a step on `free`, if one comes next, and whether that started over."""
    point, assessment, factor, factored, debt = loop.state
    # Building the factor costs as much as a pass for each member. It starts when one lambda has cost a sixth of
    # that, as the later ones will too, and starts over when a changing ridge term has wasted half of that.
    size = rows.size.astype(jnp.int32)
    rebuild = stepping & lax.select(factored, 2 * debt > 8 + size, 6 * loop.passes > 48 + size)
    factored |= rebuild
    factor = Factor(factor.root, factor.members & ~rebuild, lax.select(rebuild, penalty.l2, factor.ridge))
    factor = follow(factor, gram, free, stepping & factored)
    return State(point, assessment, factor, factored, (debt + (stepping & (loop.last == _STEPPED))) * ~rebuild), rebuild
