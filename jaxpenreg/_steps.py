"""The greedy methods as a `Fitter`: their lanes, their capacities, and their trails in the user's units."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._backends import Backend, Output
from jaxpenreg._design.columns import Columns, GramColumns, RowColumns
from jaxpenreg._design.moments import Moments, merge
from jaxpenreg._design.scaling import Units, scale_moments, scale_rows
from jaxpenreg._design.tiles import Layout, read_rows, row_counts
from jaxpenreg._fitting import Fitted, make_path, spoiler
from jaxpenreg._greedy.lane import Lane, Room, Trail
from jaxpenreg._greedy.lars import lars
from jaxpenreg._greedy.stagewise import stagewise
from jaxpenreg._greedy.stepwise import stepwise
from jaxpenreg._inputs import Job, Steps
from jaxpenreg._knots import at_lambdas
from jaxpenreg._results import Path
from jaxpenreg._solver.certificate import default_tol, resolvable

_KERNELS: dict[str, Callable[[Lane, Room], Trail]] = {
    "lars": functools.partial(lars, lasso=False),
    "lasso_lars": functools.partial(lars, lasso=True),
    "stagewise": stagewise,
    "stepwise": stepwise,
}
_UNLIMITED = 2**31 - 1


class Knots(NamedTuple):
    """S paths in the user's units. Rows after `n_steps` are padding."""

    lambdas: Array  # (S, L)
    coef: Array  # (S, L, U) for just `columns`
    intercept: Array  # (S, L)
    converged: Array  # (S, L)
    columns: Array  # (S, U), where p marks an unused place
    n_steps: Array  # (S,)


def _settled(finished: Array) -> bool:
    """False if a lane should be walked again with more room, which a trace cannot do."""
    return namespace(finished) is not np or finished.all()


def _sound(trails: Trail, scaled: Array, steps: Array) -> Array:
    """Whether the kernel vouches for each of the (S, L, U) rows, which are at these (L,) steps."""
    ended_well = trails.exact[:, None] | (steps < trails.n_steps[:, None])
    return trails.finished[:, None] & ended_well & resolvable(namespace(scaled).vecdot(scaled, scaled), 0)


class StepFitter:
    def __init__(self, backend: Backend, job: Job, layout: Layout, moments: Moments | None) -> None:
        assert isinstance(job.plan, Steps)
        self._backend, self._job, self._plan = backend, job, job.plan
        self._by_lambda = job.plan.method == "lasso_lars"
        self._rows = None if job.uses_grams else read_rows(job.data)
        self._lanes, self.units = self._make_lanes(layout, moments, layout.train[:1], job.plan.limit, job.plan.floor)
        for room in self._rooms(job.plan.limit):
            self._full = self._walk(self._lanes, room)
            if _settled(self._full.finished):
                break

        xp, n_steps = namespace(self._full.coef), self._full.n_steps[0]
        self.size = 1 + (int(n_steps) if xp is np else self._full.coef.shape[1] - 1)
        self._steps = xp.minimum(xp.arange(self.size, dtype=n_steps.dtype), n_steps)
        self._knots = self._full.lambdas[0, self._steps]
        self.lambdas: Array = self._knots[None] if self._by_lambda else None
        self.l1_ratios = xp.ones(1, self._knots.dtype)

    def fit(self, layout: Layout, moments: Moments | None, skip: int) -> Fitted:
        xp = namespace(self._knots)

        def on_grid(units: Units, trails: Trail) -> Fitted:
            lane, last = xp.arange(len(trails.coef))[:, None], trails.n_steps[:, None]
            if not self._by_lambda:
                return self._restore(units, trails, trails.coef[lane, xp.minimum(self._steps, last)])
            rows = xp.minimum(xp.arange(trails.lambdas.shape[1], dtype=last.dtype), last)
            place = at_lambdas(trails.lambdas[lane, rows], self._knots)
            ends = (trails.coef[lane, rows[lane, index]] for index in (place.before, place.after))
            return self._restore(units, trails, place.blend(*ends))

        # A fold follows the lasso down to the last knot of all the rows, however many steps that takes it.
        limit, floor = (None, self._knots[-1]) if self._by_lambda else (self._plan.limit, 0)
        return self._walk_splits(on_grid, layout, moments, skip, limit, floor)

    def own_knots(self, layout: Layout, moments: Moments | None, skip: int) -> Knots:
        """The same splits' paths, each at its own knots and within the plan's limit."""

        def knots(units: Units, trails: Trail) -> Knots:
            coef, intercept, columns, _ = self._restore(units, trails, trails.coef)
            steps = namespace(coef).arange(coef.shape[1])
            sound = _sound(trails, trails.coef, steps) & units.valid[:, None]
            return Knots(trails.lambdas, coef, intercept, sound, columns, trails.n_steps)

        return self._walk_splits(knots, layout, moments, skip, self._plan.limit, self._plan.floor)

    def path(self, ratio: Array) -> Path:
        xp, method, n_columns = namespace(self._knots), self._plan.method, self._job.data.X.shape[1]
        full, scaled = self._full, self._full.coef[0, self._steps]
        if xp is np:
            places = full.columns[0].argsort()[: np.count_nonzero(full.columns < n_columns)]
            full, scaled = full._replace(columns=full.columns[:, places]), scaled.take(places, axis=1)
        fitted = self._restore(self.units, full, scaled[None])
        assert fitted.columns is not None
        spoiled = spoiler(self._job.valid & self.units.valid[0], scaled.dtype)
        kkt, explained = self._judge(scaled, fitted.columns[0])
        converged = (spoiled == 0) & _sound(full, scaled[None], self._steps)[0]
        if method != "stagewise":
            converged &= kkt <= default_tol(scaled.dtype) * (1 + abs(scaled).sum(axis=1))
        coef, columns = fitted.coef[0], fitted.columns[0]
        if xp is not np:
            coef, columns = xp.zeros((len(coef), n_columns), coef.dtype).at[:, columns].set(coef, mode="drop"), None
        return make_path(
            self._job,
            self.units,
            coef + spoiled,
            earliness=-xp.arange(self.size),
            columns=columns,
            intercept=fitted.intercept[0],
            l1_ratio=self.l1_ratios[0],
            converged=converged,
            kkt=kkt + spoiled,
            n_iter=self._steps.astype(np.int32),
            lambdas=self._knots + spoiled if method.endswith("lars") else None,
            ridge=xp.zeros_like(kkt),
            deviance_ratio=xp.minimum(explained, 1) + spoiled,
            n_steps=self._steps[-1].astype(np.int32),
            method=method,
        )

    def _make_lanes(
        self, layout: Layout, moments: Moments | None, train: Array, limit: int | None, floor: Array
    ) -> tuple[Lane, Units]:
        backend, model, (n_rows, n_columns) = self._backend, self._job.model, self._job.data.X.shape
        xp, count, width = namespace(self._job.data.X), len(train), backend.capacity(n_columns)
        columns: Columns
        if moments is not None:
            (gram, linear), units = scale_moments(merge(moments, train), model)
            columns, rank = GramColumns(backend.padded(gram, (count, width, width))), xp.full(count, n_columns)
        else:
            assert self._rows is not None
            values, weights = self._rows
            weights = weights * row_counts(layout, train, n_rows)
            rows, linear, units = scale_rows(values, weights, model)
            columns = RowColumns(backend.padded(rows, (count, backend.capacity(n_rows), width)))
            rank = xp.maximum((weights > 0).sum(axis=1) - model.intercept, 0)

        step = self._plan.step * (xp.ones_like(linear) if model.standardize else 1 / nonzero(units.unit))
        linear, factor, step = (backend.padded(array, (count, width)) for array in (linear, units.terms.l1, step))
        max_steps = xp.full(count, _UNLIMITED if limit is None else limit, np.uint32)
        lanes = Lane(
            columns, linear, factor, step, xp.full(count, floor, linear.dtype), max_steps, rank.astype(np.uint32)
        )
        return lanes, units

    def _walk_splits(
        self,
        finish: Callable[[Units, Trail], Output],
        layout: Layout,
        moments: Moments | None,
        skip: int,
        limit: int | None,
        floor: Array,
    ) -> Output:
        def walk(room: Room, train: Array) -> tuple[Output, Array]:
            lanes, units = self._make_lanes(layout, moments, train, limit, floor)
            trails = self._walk(lanes, room)
            return finish(units, trails), trails.finished

        # All the splits get the same room, so that their results have one shape.
        for room in self._rooms(limit):
            output, finished = self._backend.map_problems(
                functools.partial(walk, room), layout.train[skip:], (1, self._job.data.X.shape[1])
            )
            if _settled(finished):
                break
        return output

    def _walk(self, lanes: Lane, room: Room) -> Trail:
        return self._backend.map_lanes(_KERNELS[self._plan.method], lanes, room, n_columns=lanes.linear.shape[1])

    def _rooms(self, limit: int | None) -> list[Room]:
        """The capacities to try, in order."""
        method, (_, rank, width) = self._plan.method, self._lanes.columns.matrix.shape
        if method == "stagewise":
            attempts = [self._backend.capacity(limit or 0)]
        elif not self._by_lambda:
            attempts = [min(rank, self._backend.capacity(limit or rank))]
        elif namespace(self._lanes.linear) is np:
            # Drops make the number of steps unknown. There are few on tall data, and the rest is tried again.
            first = 4 * rank if self._rows else rank + rank // 4 + 32
            attempts = [min(first * 4**k, self._backend.capacity(limit or _UNLIMITED)) for k in range(4)]
        else:
            attempts = [limit or max(4 * rank + 32, 2 * (self._plan.limit or 0))]
        # Tied columns share a step, so LARS can enrol more columns than it takes steps.
        return [Room(steps, rank, min(width, steps + rank * method.endswith("lars"))) for steps in attempts]

    def _restore(self, units: Units, trails: Trail, scaled: Array) -> Fitted:
        """(S, L, U) scaled coefficients by place, as models in the user's units."""
        xp, n_columns = namespace(scaled), units.unit.shape[1]
        columns = xp.minimum(trails.columns, n_columns).astype(np.int32)
        places = xp.arange(len(columns))[:, None], xp.minimum(columns, n_columns - 1)
        unit, centre = units.unit[places], units.centre[places]
        valid = self._job.valid & units.valid
        coef = scaled * unit[:, None]
        intercept = (units.centre[:, -1] + spoiler(valid, coef.dtype))[:, None] - (coef @ centre[..., None])[..., 0]
        return Fitted(coef, intercept, columns, valid & trails.finished & trails.exact)

    def _judge(self, scaled: Array, columns: Array) -> tuple[Array, Array]:
        """For each row of the full path, from a fresh pull: its violation and the share of the loss that is gone."""
        xp, method = namespace(scaled), self._plan.method
        matrix, linear, factor = self._lanes.columns.matrix[0], self._lanes.linear[0], self._lanes.factor[0]
        matrix = matrix[: len(self._job.data.y)] if self._rows else matrix
        columns = xp.minimum(columns, len(linear) - 1)
        images, products = matrix.take(columns, axis=1).T, type(self._lanes.columns)(matrix).products

        def judge(scaled: Array, knots: Array) -> tuple[Array, Array]:
            pull = products(-scaled @ images)
            pull += linear
            own_pull = pull.take(columns, axis=1)
            explained = xp.vecdot(scaled, own_pull + linear[columns])
            if method == "stagewise":
                return abs(pull).max(axis=1), explained
            # A stepwise model is least squares on its own columns, which is the same condition at lambda 0.
            level = knots[:, None] * factor[columns] * xp.sign(scaled if self._by_lambda else own_pull)
            inside = (abs(own_pull - level) * (scaled != 0)).max(axis=1, initial=0)
            if method == "stepwise":
                return inside, explained
            pull = abs(pull)
            pull -= knots[:, None] * factor
            return xp.maximum(inside, pull.max(axis=1)), explained

        # The products cost least on many rows at a time, so only the passes over the pulls set the pieces.
        return (
            self._backend.map(judge, scaled, self._knots, cost=16 * len(linear))
            if xp is np
            else judge(scaled, self._knots)
        )
