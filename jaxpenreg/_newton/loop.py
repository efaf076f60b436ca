"""The proximal Newton loop down a stretch of lambdas.

The gradient is always exact, so the Hessian may be old: that costs steps, and never accuracy.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array
from jaxpenreg._design.blocks import Panel
from jaxpenreg._newton.forecast import History, forecast, no_history
from jaxpenreg._newton.grouping import change, held_on_piece, sizes
from jaxpenreg._newton.lane import Lane, Numbers, Setting, Stretch, from_units, in_units, scaled_block
from jaxpenreg._newton.model import Minimum, Model
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.certificate import damping, default_tol, rounding_level
from jaxpenreg._solver.lane import EXACT_TOL, next_reach
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import choose, combine, get, put

# The model's predicted gain must be this far inside the tolerance, because an old Hessian can understate it.
_MARGIN = 0.1
# The Hessian is renewed when lambda has fallen to this share, as the curvature can on separable classes,
_AGEING = 0.35
# when it makes the curvature along the path this many times what it is,
_OVERSTATED = 1.5
# when one lambda takes several long steps, or when a step leaves more than this share of the gain that was to be had.
_SLOW = 0.1
# On the way down to a lambda that was asked for, an error of this share of the penalty is good enough.
_ROUGH = 1e-3
# From this many rows, it pays to pass over the columns at zero.
_LONG_COLUMN = 1024
# A tiny group with bounds may take this many steps to turn, none of which gains much more than the last.
_TURNING_STEPS = 30
_FEW_STEPS, _MOST_STEPS, _MOST_CUTS = 5, 300, 60


class _Site(NamedTuple):
    """A point where the loss has been evaluated."""

    point: Point
    eta: Array
    residual: Array


class _Walk(NamedTuple):
    site: _Site
    start: Point  # Of the next solve: the site's point, or a guess at the next lambda's.
    guessed: Array
    cut: Array  # Whether the last step was shortened, and so left coefficients short of zero.
    past: History
    lam: Array
    decrease: Array  # What the last solve at this lambda predicted.
    steps: Array
    passes: Array
    index: Array
    stretch: Any


class _Era(NamedTuple):
    """The walk under one Hessian."""

    walk: _Walk
    memory: Any
    age: Array
    over: Array


def newton_lane(lane: Lane, setting: Setting) -> Stretch:
    return _Newton(lane, setting).run()


class _Newton:
    def __init__(self, lane: Lane, setting: Setting) -> None:
        self.lane, self.setting, self.family = lane, setting, setting.family
        self.block, self.numbers = scaled_block(lane), Numbers(*lane.numbers)
        self.unit, self.dtype = ElasticNet(*lane.table[2:, None]), lane.coef.dtype
        self.count, self.max_iter = self.numbers.count.astype(jnp.uint32), self.numbers.max_iter.astype(jnp.int32)

    def run(self) -> Stretch:
        lane, size, zero, endless = self.lane, len(self.lane.lambdas), np.int32(0), np.full((), np.inf, self.dtype)
        site = self.evaluate(lane.coef)
        blank = Stretch(
            jnp.zeros((size, *lane.coef.shape), self.dtype),
            jnp.zeros((size, 5), self.dtype),
            jnp.zeros((size, *site.eta.shape), self.dtype) if self.setting.checked else None,
        )
        lam, no = self.aim(self.numbers.reach, np.uint32(0), zero), np.False_
        walk = _Walk(site, site.point, no, no, no_history(site.point), lam, endless, zero, zero, np.uint32(0), blank)
        start = walk, self.numbers.null, self.numbers.curvature
        walk, *_ = lax.while_loop(lambda carry: carry[0].index < self.count, lambda carry: self.era(*carry), start)
        return walk.stretch

    def evaluate(self, coef: Array) -> _Site:
        block, offset = self.block, self.lane.offset
        if isinstance(block, Panel) and len(coef) == 1 and offset.size >= _LONG_COLUMN and not self.setting.abreast:
            eta = combine(lambda j: get(block.matrix, j), coef[0], choose(coef[0] != 0), offset[0])[None]
        else:
            eta = offset + block.times(coef)
        residual = self.family.residual(eta, self.lane.sample)
        return _Site(Point(coef, self.block.pull(residual)), eta, residual)

    def far_apart(self, one: _Site, other: _Site) -> Array:
        """Whether the curvature may differ much. XLA would hand a maximum to other threads, which costs more."""
        return ~(abs(one.eta - other.eta) <= self.family.reach).all()

    def aim(self, reach: Array, index: Array, passes: Array) -> Array:
        target = get(self.lane.lambdas, index)
        return jnp.where(
            (reach > target) & (passes < self.max_iter) & ((target > 0) | (reach == np.inf)), reach, target
        )

    def era(self, walk: _Walk, null: Array, hardness: Array) -> tuple[_Walk, Array, Array]:
        """Form the model at the current site, and walk on for as long as it serves."""
        origin = walk

        def loss() -> Array:
            return jnp.maximum(self.family.total(origin.site.eta, self.lane.sample), 1e-6 * self.numbers.null)

        # At infinity the null model itself is being fitted.
        null = lax.cond(walk.lam == np.inf, loss, lambda: null)
        model = Model(self.lane, self.setting, self.block, walk.site.eta, walk.site.residual, null)
        unit = in_units(self.unit, model.scale, null)
        start = _Era(walk, model.memory(hardness, unit.at(walk.lam).l2), np.int32(0), np.False_)
        end = lax.while_loop(
            lambda era: ~era.over & (era.walk.index < self.count),
            lambda era: self.step(era, origin, model, unit, null),
            start,
        )
        return end.walk, null, model.hardness(end.memory)

    def step(self, era: _Era, origin: _Walk, model: Model, unit: ElasticNet, null: Array) -> _Era:
        """Minimise the model once. Then either finish this lambda, or move there."""
        walk, tol, twice = era.walk, self.numbers.tol, 2 * null * model.scale
        # The curvature of a user's loss may hold over no distance at all, so only rounding may be left to gain.
        exact = (walk.lam == 0) | (walk.lam == np.inf) | (tol <= EXACT_TOL) | (self.family.reach == 0)
        # A lambda that takes many steps has a poor model, whose last prediction understates what is left.
        tol /= jnp.maximum(walk.steps.astype(self.dtype) / _FEW_STEPS, 1)
        # The null model's objective is 1/2.
        goal = jnp.where(exact, 0, _MARGIN * tol / 2)
        start = Point(walk.start.coef * model.scale, walk.start.pull / twice)
        on_the_way = (walk.lam < np.inf) & (walk.lam > get(self.lane.lambdas, walk.index))
        goal = jnp.maximum(goal, jnp.where(on_the_way, _ROUGH * (abs(start.coef * start.pull)).sum(), 0))
        found = model.minimise(unit.at(walk.lam), start, era.memory, goal, self.max_iter - walk.passes)
        best = Point(from_units(found.point.coef, self.unit, model.scale), found.point.pull * twice)
        passes = walk.passes + jnp.maximum(found.passes, 1)

        fresh = (era.age <= 1) | self.family.quadratic
        floor = rounding_level(abs(start.coef).sum())
        gain = found.decrease + found.error
        stalled = fresh & (abs(found.decrease) >= walk.decrease / 2) & (gain <= 1e-3 * default_tol(self.dtype))
        stalled &= walk.steps >= _TURNING_STEPS * self.setting.boxed
        converged = ~walk.guessed & (stalled | ((gain <= 2 * goal + floor**2) & ~(walk.cut & (found.passes > 0))))
        spent = (passes >= self.max_iter) | (walk.steps >= _MOST_STEPS) | jnp.isnan(gain)
        done = converged | (spent & ~walk.guessed)
        converged |= gain <= tol / 2

        kkt = abs(found.violation * twice).max() * lax.rsqrt(2 * null)
        curvature = self.numbers.curvature if self.setting.gram else found.memory
        report = jnp.array([converged, kkt, passes, null, curvature], self.dtype)
        row = Stretch(walk.site.point.coef, report, walk.site.residual if self.setting.checked else None)
        stretch = jax.tree.map(lambda rows, value: put(rows, walk.index, value), walk.stretch, row)
        # The rows stay out of the branches, which would copy them. Under `vmap` a finished lane moves too, once.
        light = walk._replace(passes=passes, stretch=None)
        after = self.setting.branch(
            done,
            lambda: self.advance(light, best._replace(coef=best.coef * found.kept), model, twice, floor),
            lambda: self.move(light._replace(guessed=walk.guessed | done), best, found._replace(memory=None), null),
        )

        age = era.age + ~done
        hard = ~done & (walk.steps >= 2)
        old = ((after.lam <= _AGEING * origin.lam) | hard) & self.far_apart(after.site, origin.site)
        if self.setting.gram:
            coef, pull = after.past.move.coef * model.scale, after.past.move.pull / twice
            old |= done & ((coef * (model.times(coef) + _OVERSTATED * pull)).sum() > damping(self.dtype))
        slow = ~done & (after.cut | (abs(found.decrease) >= _SLOW * walk.decrease) | (walk.lam == np.inf))
        over = (not self.family.quadratic) & (age > 0) & (old | slow | (~done & (not self.setting.gram)))
        return _Era(after._replace(stretch=stretch), found.memory, age, over)

    def advance(self, walk: _Walk, best: Point, model: Model, twice: Array, floor: Array) -> _Walk:
        """Go on to the next lambda, with a guess at its solution."""
        grouped = self.setting.grouped
        arrived = ~(walk.lam > get(self.lane.lambdas, walk.index))
        index, passes = walk.index + arrived, walk.passes * ~arrived
        pull = best.pull * (abs(best.pull) > floor * twice)
        levels = sizes(self.unit.entry_levels(sizes(best.coef, grouped), pull), grouped)
        lam = self.aim(next_reach(walk.lam, levels.max()), index, passes)

        ahead, coef, past = forecast(walk.past, best, walk.lam, lam)
        coef = held_on_piece(self.unit, best.coef, coef, grouped)
        start = Point(coef, ahead.pull - model.times((coef - ahead.coef) * model.scale) * twice)
        endless = np.full((), np.inf, self.dtype)
        return _Walk(walk.site, start, np.True_, np.False_, past, lam, endless, np.int32(0), passes, index, None)

    def move(self, walk: _Walk, best: Point, found: Minimum, null: Array) -> _Walk:
        """Evaluate the model's minimum, and shorten the step until the objective falls."""
        old, penalty, sample = walk.site, self.unit.at(walk.lam), self.lane.sample
        expected = jnp.where(walk.guessed, 0, 2 * null * found.decrease)
        negligible = abs(found.decrease) < np.finfo(self.dtype).eps ** 0.5

        def attempt(carry: tuple[_Site, Array, Array, Array]) -> tuple[_Site, Array, Array, Array]:
            _, _, length, tries = carry
            site = self.evaluate(
                jnp.where(tries == 0, best.coef * found.kept, old.point.coef + length * (best.coef - old.point.coef))
            )
            # On a short step the slopes at its ends give the change cheaply, and without cancellation.
            by_slopes = -((site.point.pull + old.point.pull) * (site.point.coef - old.point.coef)).sum() / 2
            if not self.family.quadratic:
                by_slopes = lax.cond(
                    ~self.far_apart(site, old) | (negligible & ~walk.guessed),
                    lambda: by_slopes,
                    lambda: self.family.total(site.eta, sample) - self.family.total(old.eta, sample),
                )
            rise = by_slopes + change(penalty, old.point.coef, site.point.coef, self.setting.grouped)
            rounding = np.finfo(self.dtype).eps * null * negligible
            return site, rise <= rounding - 0.1 * length * expected, length * 0.4, tries + 1

        # A bad guess is simply dropped.
        most = jnp.where(walk.guessed, 1, _MOST_CUTS)
        first = old, np.False_, np.ones((), self.dtype), np.int32(0)
        site, fell, _, tries = lax.while_loop(lambda carry: ~carry[1] & (carry[3] < most), attempt, first)
        site = jax.tree.map(lambda new, kept: jnp.where(fell, new, kept), site, old)
        return walk._replace(
            site=site,
            start=site.point,
            guessed=np.False_,
            cut=tries > 1,
            decrease=jnp.where(walk.guessed, np.inf, found.decrease).astype(self.dtype),
            steps=walk.steps + jnp.where(fell | walk.guessed, 1, _MOST_STEPS // 3).astype(jnp.int32),
        )
