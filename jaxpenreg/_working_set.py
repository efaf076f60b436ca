"""Walk one lane down its lambdas on the columns that matter, and check all the others a stretch at a time.

A round picks the most urgent columns, solves a stretch of lambdas on them, and keeps the solutions up to the first at
which a column outside would move. When the support crowds the working set, the host enlarges it. A traced program
cannot change sizes, so it finishes on all the columns.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, is_sparse, namespace, nonzero, set_at
from jaxpenreg._backends import Backend
from jaxpenreg._design.blocks import Entries, Panel
from jaxpenreg._design.shared import SharedPanel
from jaxpenreg._design.storage import Storage
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._newton.lane import Lane, Numbers, Setting, Stretch, least_squares_lane
from jaxpenreg._newton.loop import newton_lane
from jaxpenreg._newton.wide import newton_lanes
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._screening import Rough, Screen
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._solver.lane import LONGEST_FALL, Limits
from jaxpenreg._solver.products import FIRST_CURVATURE

# The lambdas in one round. Their check is one matrix product.
_STRETCH = 20
# The most coefficients in a first working set, and in a Hessian that is formed.
_FIRST_SIZE, _GRAM_SIZE = 1024, 3072
# For squared error, one Gram of this many columns costs less than the rounds would.
_SMALL_GRAM = 512
# The most numbers in sparse columns that are made dense as a last resort.
_LARGEST_PANEL = 2**24
# The passes at one lambda after which products give way to a Gram, if one fits.
_PATIENCE = 2000
# The most numbers in an X that gets a float32 copy. Beyond, memory counts for more than a fifth of the time.
_LARGEST_COPY = 2**25
# A fit at one lambda starts with this many columns, since it has no path on which to use more.
_LONE_SIZE = 128
# A working set is crowded when this share of it cannot be swapped out, or after this many rounds at one lambda.
_CROWDED, _MOST_STALLS = 0.8, 16
# A column is likely to enter within a stretch if it would now at this share of the last lambda.
_LIKELY = 0.8
# A solution is given up if a column outside would enter at this many times its lambda.
_LOST = 4
# The vectors over the rows, and over the columns, that the Newton kernel holds for one lambda.
VECTORS = 32


class Training(NamedTuple):
    """One training set. Its p + 1 columns end with the intercept, and are scaled to unit spread."""

    centre: Array
    factor: Array
    coef: Array  # (K, p + 1): the null model, or a guess at it.
    offset: Array  # (K, n)
    weights: Array
    sample: Any
    null: Array  # The loss at `coef`, or 1 if that is 0.
    residual: Array  # At `coef`.


class Trail(NamedTuple):
    """L solutions on the scaled columns."""

    coef: Array  # (L, K, U), whose last column is the intercept.
    columns: Array | None  # (U - 1,), or None for all p.
    report: Array  # (L, 5), as in `Stretch`.


def _joined(parts: list[Trail]) -> Trail:
    """Stretches of one walk, on the columns that any of them uses."""
    if len(parts) == 1:
        return parts[0]
    used = [np.flatnonzero(part.coef[..., :-1].any(axis=(0, 1))) for part in parts]
    columns = [np.asarray(part.columns)[places] for part, places in zip(parts, used, strict=True)]
    union, report = np.unique(np.concatenate(columns)), np.concatenate([part.report for part in parts])
    coef, start = np.zeros((len(report), parts[0].coef.shape[1], len(union) + 1)), 0
    for part, places, own in zip(parts, used, columns, strict=True):
        rows = slice(start, start := start + len(part.coef))
        coef[rows, :, np.append(union.searchsorted(own), -1)] = part.coef[..., np.append(places, -1)]
    return Trail(coef, union, report)


class _Course(NamedTuple):
    """What stays the same throughout one walk."""

    training: Training
    table: Array  # As in `Lane`, for all columns.
    free: Array  # (p + 1,): the columns that no L1 term holds at zero.
    lambdas: Array
    screen: Screen | None


class _Progress(NamedTuple):
    index: Array
    coef: Array  # (K, p + 1) to start from.
    urgency: Array  # (p + 1,): infinite for a column that must be in the working set.
    reach: Array
    known: Array  # The `null` and `curvature` of `Numbers`.
    stalls: Array


class _Shape(NamedTuple):
    """The sizes of one round."""

    width: int  # The columns in the working set.
    capacity: int  # What they are filled up to.
    size: int  # The lambdas.


def _urgency(free: Array, coef: Array, levels: Array) -> Array:
    xp = namespace(coef, levels)
    return xp.where(free | coef.any(axis=0), np.inf, xp.append(levels, xp.full(1, np.inf, levels.dtype)))


class Walker:
    def __init__(self, backend: Backend, job: Job, storage: Storage, n_rows: int, limits: Limits) -> None:
        self._backend, self._job, self._storage, self._n_rows, self._limits = backend, job, storage, n_rows, limits
        self._xp, self._n_columns = namespace(job.data.y), job.data.X.shape[1]
        self._n_outputs = job.task.n_outputs
        self._whole = backend.capacity(self._n_columns + 1)
        # Responses that are not grouped are separate problems on one Gram.
        self._separate = job.task.family.quadratic and not job.task.grouped
        self._coupled = 1 if self._separate else self._n_outputs
        self._first = self._first_capacity()
        self._rough: Rough | None = None
        all_columns = functools.partial(storage.block, np.arange(self._whole), self._whole, n_rows)
        self._all_columns: Callable[[], Any] = functools.cache(all_columns) if self._xp is np else all_columns
        if backend.room and isinstance(raw := all_columns(), Panel):
            shared = SharedPanel.of(raw, job.data.weights)
            self._all_columns = lambda: lax.stop_gradient(shared)

    def wide_size(self, n_lambdas: int) -> int:
        """The numbers that one lane holds on the wide schedule: its lambdas' vectors, and its working set."""
        own = self._first * (2 * self._n_rows + 8 * self._first) if self._first < self._whole else 0
        return own + n_lambdas * self._lambda_size(self._whole)

    def _lambda_size(self, capacity: int) -> int:
        X = self._job.data.X
        strands = len(X.by_row.lines) + len(X.by_column.lines) if isinstance(X, Entries) else 0
        return self._n_outputs * (VECTORS * (capacity + self._n_rows) + 2 * strands)

    def _first_capacity(self) -> int:
        plan, n_rows, is_dense = self._job.plan, self._n_rows, self._storage.is_dense
        # The lasso keeps no more columns than there are rows, and with other losses it seldom comes near that.
        wanted = min(32 + (n_rows * 5 // 4 if self._separate else n_rows), max(_FIRST_SIZE // self._coupled, 64))
        if self._xp is np and isinstance(plan, Grid) and plan.lone and plan.has_l1 and wanted > 2 * _LONE_SIZE:
            wanted = _LONE_SIZE
        elif self._separate and self._whole <= _SMALL_GRAM and is_dense(self._whole):
            wanted = self._whole
        if is_dense(self._capacity(wanted)):
            return self._capacity(wanted)
        # Spare room costs sparse products little, and each new size costs a compilation.
        return self._capacity(max(wanted, self._whole // 4, n_rows // 2)) if self._xp is np else self._whole

    def _capacity(self, size: int) -> int:
        return self._whole if 2 * size > self._whole else self._backend.capacity(size, fine=True)

    def expect_many_walks(self, training: Training) -> None:
        """Make the checks cheaper, at the cost of a few of them. `training` has all the rows."""
        X = self._job.data.X
        wanted = self._xp is np and self._first < self._whole and self._rough is None
        if wanted and not is_sparse(X) and X.size <= _LARGEST_COPY:
            used, scale = training.weights[: len(X)] > 0, nonzero(training.factor[:-1])
            self._rough = Rough.of(self._backend, X, used, training.centre[:-1], scale)

    def screen(self, training: Training, unit: ElasticNet) -> Screen:
        weights, factor, *terms = training.weights, training.factor[:-1], *(array[:-1] for array in unit)
        return Screen(self._job, self._storage, self._rough, weights, factor, ElasticNet(*terms))

    def walk(self, training: Training, unit: ElasticNet, lambdas: Array, valid: Array, reach: Array = np.inf) -> Trail:
        """Solve at each of the falling `lambdas` times `unit`, or at none unless `valid`.

        `reach` is the least lambda to try first.
        """
        xp, dtype = self._xp, training.coef.dtype
        if xp is jnp:
            training, unit, lambdas, reach = lax.stop_gradient((training, unit, lambdas, reach))
        table, free = xp.stack([training.centre, training.factor, *unit]), (unit.l1 == 0) & (training.factor > 0)
        urgency, screen = xp.zeros(self._n_columns + 1, dtype), None
        if self._first < self._whole or (xp is np and not self._storage.is_dense(self._whole)):
            screen = self.screen(training, unit)
            urgency = _urgency(free, training.coef, screen.levels(training.residual))
        index = xp.where(valid, 0, len(lambdas)).astype(np.int32)
        known = xp.array([training.null, FIRST_CURVATURE], dtype)
        start = _Progress(index, training.coef, urgency, xp.full((), reach, dtype), known, xp.int32(0))
        return (self._on_host if xp is np else self._traced)(_Course(training, table, free, lambdas, screen), start)

    def _on_host(self, course: _Course, progress: _Progress) -> Trail:
        capacity, size, kept = self._first, len(course.lambdas), []
        while (index := progress.index) < size:
            shape = self._plan(progress, course.lambdas, capacity)
            if shape.capacity > capacity:
                capacity, progress = shape.capacity, progress._replace(stalls=np.int32(0))
            columns, stretch, progress = self._round(course, progress, shape)
            count = progress.index - index
            kept.append(Trail(stretch.coef[:count], columns[:-1], stretch.report[:count]))
            self._backend.advance(count / size)
        return _joined(kept) if kept else Trail(np.zeros((size, self._n_outputs, 1)), np.arange(0), np.zeros((size, 5)))

    def _plan(self, progress: _Progress, lambdas: Array, capacity: int) -> _Shape:
        while capacity < self._whole and self._crowded(progress, capacity):
            capacity, progress = self._capacity(3 * capacity), progress._replace(stalls=np.int32(0))
        if not self._storage.is_dense(capacity):
            # Sparse products cost what the chosen columns hold, so only the likely ones are chosen.
            lowest = lambdas[min(progress.index + _STRETCH // 2, len(lambdas)) - 1]
            needed, likely = ((progress.urgency >= level).sum() for level in (np.inf, _LIKELY * lowest))
            width = int(np.clip(likely, needed * 5 // 4 + 64, (4 + progress.stalls) * needed + 512))
            while capacity < min(width, self._whole):
                capacity = self._capacity(2 * capacity)
            return _Shape(width if 2 * width < self._n_columns else capacity, capacity, _STRETCH // 2)
        # Without checks a stretch can be longer, if it stays small and short enough to interrupt.
        long = capacity == self._whole and capacity * self._coupled * self._n_rows < 2**24
        return _Shape(capacity, capacity, 128 if long else _STRETCH)

    def _traced(self, course: _Course, progress: _Progress) -> Trail:
        count, dtype = len(course.lambdas), course.table.dtype

        def extend(carry: tuple[_Progress, Array, Array], capacity: int, size: int) -> tuple[_Progress, Array, Array]:
            progress, coef, report = carry
            columns, stretch, after = self._round(course, progress, _Shape(capacity, capacity, size))
            rows = progress.index + jnp.arange(size)
            rows = jnp.where(rows < after.index, rows, count)
            wide = jnp.zeros((size, *progress.coef.shape), dtype).at[..., columns].set(stretch.coef)
            return after, coef.at[rows].set(wide, mode="drop"), report.at[rows].set(stretch.report, mode="drop")

        carry = progress, jnp.zeros((count, *progress.coef.shape), dtype), jnp.zeros((count, 5), dtype)
        if self._first < self._whole:
            carry = lax.while_loop(
                lambda carry: (carry[0].index < count) & ~self._crowded(carry[0], self._first),
                lambda carry: extend(carry, self._first, min(_STRETCH, count)),
                carry,
            )
        _, coef, report = extend(carry, self._whole, count)
        return Trail(coef, None, report)

    def _crowded(self, progress: _Progress, capacity: int) -> Array:
        return ((progress.urgency == np.inf).sum() > _CROWDED * capacity) | (progress.stalls > _MOST_STALLS)

    def _round(self, course: _Course, progress: _Progress, shape: _Shape) -> tuple[Array, Stretch, _Progress]:
        (width, capacity, size), lambdas = shape, course.lambdas
        xp, checked = self._xp, width < self._whole
        # After a round that kept nothing, only the next lambda matters.
        count = xp.minimum(xp.where((progress.stalls > 0) & checked, 1, size), len(lambdas) - progress.index)
        ahead = lambdas[xp.minimum(progress.index + xp.arange(size), len(lambdas) - 1)]
        if not checked:
            columns = xp.arange(self._n_columns + 1)
        elif xp is np:
            # The intercept comes last, even if more columns are needed than there is room for.
            columns = np.append(np.sort(progress.urgency[:-1].argpartition(1 - width)[1 - width :]), self._n_columns)
        else:
            columns = lax.top_k(progress.urgency, capacity)[1]
        stretch = self._solve(course, ahead, count, progress, columns, capacity, checked)

        passed, last, levels = count, count - 1, progress.urgency[:-1]
        if checked:
            assert course.screen
            assert stretch.residual is not None
            pull, rates = course.screen.pulls(stretch.residual[:count] if xp is np else stretch.residual)
            outside = set_at(xp.append(rates, xp.zeros(1, rates.dtype)), columns, 0)[:-1]
            slack = 4 * rounding_level(xp.ones((), ahead.dtype)) * xp.sqrt(2 * stretch.report[0, 3])
            failed = ((pull * outside).max(axis=1) - ahead[: len(pull)]) * course.table[2].max() > slack
            passed = xp.minimum(xp.append(failed, True).argmax(), count)
            last = xp.minimum(passed, count - 1)
            levels = xp.maximum(pull[last], pull[count - 1]) * rates

        coef = set_at(xp.zeros_like(progress.coef), (slice(None), columns), stretch.coef[last])
        urgency = _urgency(course.free, coef, levels)
        reach = ahead[last] * xp.where(passed == count, LONGEST_FALL, 1).astype(ahead.dtype)
        if checked and not self._job.task.family.quadratic:
            # A model that lacked so much is a worse start for Newton steps than a fresh walk down.
            lost = (passed == 0) & ((pull[0] * outside).max() > _LOST * ahead[0])
            coef, reach = xp.where(lost, course.training.coef, coef), xp.where(lost, np.inf, reach)
        index, stalls = (progress.index + passed).astype(np.int32), (progress.stalls + 1) * (passed == 0)
        return columns, stretch, _Progress(index, coef, urgency, reach, stretch.report[last, 3:], stalls)

    def _solve(
        self,
        course: _Course,
        lambdas: Array,
        count: Array,
        progress: _Progress,
        columns: Array,
        capacity: int,
        checked: bool,
    ) -> Stretch:
        xp, padded, (training, table, *_) = self._xp, self._backend.padded, course
        numbers = Numbers(count, progress.reach, progress.known[0], progress.known[1], *self._limits)
        lane = Lane(
            self._storage.block(columns, capacity, self._n_rows) if checked else self._all_columns(),
            padded(table[:, columns], (len(table), capacity)),
            padded(progress.coef[:, columns], (self._n_outputs, capacity)),
            training.offset,
            training.weights,
            training.sample,
            lambdas,
            xp.array(numbers, table.dtype),
        )
        formable = capacity * self._coupled <= _GRAM_SIZE
        gram = formable and self._gram_is_faster(capacity)
        if gram or not (xp is np and formable and capacity * self._n_rows <= _LARGEST_PANEL):
            stretch = self._call(lane, gram, checked)
        else:
            brief = np.array(numbers._replace(max_iter=min(numbers.max_iter, _PATIENCE)), table.dtype)
            stretch = self._call(lane._replace(numbers=brief), False, checked)
            if not stretch.report[:count, 0].all():
                # A factor of the Gram solves what is too ill-conditioned for products.
                panel = self._storage.panel(columns, capacity, self._n_rows)
                stretch = self._call(lane._replace(block=panel), True, checked)
        return stretch._replace(coef=stretch.coef[..., : len(columns)])

    def _gram_is_faster(self, capacity: int) -> bool:
        # Groups are solved by products in any case, and the rows serve all their outputs at once.
        if self._job.task.grouped and capacity * self._coupled > _SMALL_GRAM:
            return False
        # With far more columns than rows, a product with them costs less than one with their Gram.
        return self._storage.is_dense(capacity) and capacity <= max(4 * self._n_rows * self._n_outputs, _SMALL_GRAM)

    def _call(self, lane: Lane, gram: bool, checked: bool) -> Stretch:
        task, linear = self._job.task, gram and self._separate
        boxed = task.grouped and self._job.model.bounded
        setting, newton = Setting(task.family, task.grouped, gram, checked, boxed), newton_lane
        if room := self._backend.room:
            linear, newton = linear and checked and not task.outputs, newton_lanes
            setting = setting._replace(gram=linear, abreast=max(room // self._lambda_size(lane.coef.shape[1]), 1))
        return self._backend.call(least_squares_lane if linear else newton, lane, setting)
