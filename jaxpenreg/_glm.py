"""The elastic net from the rows of X: every family, several responses, and wide or sparse data."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.scaling import Units, measure, restore
from jaxpenreg._design.storage import store, times_rows
from jaxpenreg._design.tiles import Layout, row_counts
from jaxpenreg._fitting import make_path, read_limits, spoiler
from jaxpenreg._grid import LEAST_L1_RATIO, log_spaced
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._metrics import Metric, needs_training_rows, score
from jaxpenreg._newton.stationarity import Sample, with_derivatives
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._results import Path
from jaxpenreg._scores import HeldOut
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._solver.lane import WarmStart
from jaxpenreg._working_set import Trail, Training, Walker

# A traced cross-validation keeps every fold's coefficients up to this many. Beyond, it compiles the full fit apart.
_KEPT_COEFFICIENTS = 2**24


class _Models(NamedTuple):
    """One lane's L fits, in the user's units and order."""

    coef: Array  # (L, K, U)
    intercept: Array  # (L, K)
    columns: Array | None  # (U,), or None for all.
    report: Array  # (L, 3): converged, kkt and n_iter.


class _Set(NamedTuple):
    training: Training
    units: Units  # With no leading axis.
    origin: Array  # (K,) taken out of a Gaussian response beforehand.


class RowFitter:
    """It has the attributes and `path` of a `Fitter`. It scores each fold at once, and keeps no fold's models."""

    def __init__(self, backend: Backend, job: Job) -> None:
        assert isinstance(job.plan, Grid)
        self._backend, self._job, self._grid, self._family = backend, job, job.plan, job.task.family
        X, y, weights, offset = job.data
        self._xp = xp = namespace(y)
        self._storage, n_rows, n_outputs = store(X), X.shape[0], max((1, *job.task.outputs))
        self._weights = xp.ones(n_rows, y.dtype) if weights is None else weights
        offset = xp.zeros(n_rows, y.dtype) if offset is None else offset
        self._offset = xp.broadcast_to(offset.T, (n_outputs, n_rows))
        # The kernels see the rows filled up with copies of the first that weigh nothing.
        places = xp.arange(backend.capacity(n_rows, fine=True))
        self._rows, self._real = places * (places < n_rows) if xp is np else slice(None), places < n_rows
        self._has_intercept = job.model.intercept and self._family.has_intercept
        self._walker = Walker(
            backend, job, self._storage if xp is np else store(lax.stop_gradient(X)), len(places), read_limits(job, y)
        )
        self.l1_ratios, self.size = self._grid.l1_ratios, self._grid.size

        self._full = self._prepare(
            self._weights, jax.tree.map(lambda array: array[0], self._measure(self._weights[None]))
        )
        self._null, residual = self._null_model()
        self.lambdas: Array = self._grid.lambdas
        if self.lambdas is None:
            self.lambdas = log_spaced(job, self._grid, self._largest_lambdas(residual))
        units = jax.tree.map(lambda array: array[None], self._full.units)
        y_spread = xp.sqrt(2 * self._null) if self._family.reach == np.inf else 1
        self.units = units._replace(spread=xp.append(units.spread[0, :-1], y_spread)[None])
        self._paths: Any = None

    def score(self, layout: Layout, skip: int, metric: Metric, keep: bool) -> HeldOut:
        """Fit and score the layout's splits, but for the first `skip`, which is the fit on all rows."""
        xp, n_ratios, n_splits = self._xp, len(self.l1_ratios), len(layout.train)
        (n_rows, n_columns), (train, tested) = self._job.data.X.shape, self._rows_of(layout)
        units = self._measure(train)
        together = xp is np or n_splits * n_ratios * self.size * len(self._offset) * n_columns <= _KEPT_COEFFICIENTS

        def lane(index: Array) -> Any:
            split, ratio = index // n_ratios, index % n_ratios
            models = self._fit(self._prepare(train[split], jax.tree.map(lambda array: array[split], units)), ratio)
            weight, loss, predicted = self._score(models, train[split], tested[split], metric, keep)
            kept = models if together and skip and (xp is jnp or split == 0) else None
            return (weight, loss, models.report[:, 0].all()), predicted, kept

        first = 0 if together else skip
        results = self._backend.each(lane, range(first * n_ratios, n_splits * n_ratios), self._lane_size())
        if xp is np:
            figures, predicted, kept = zip(*results, strict=True)
            figures = jax.tree.map(lambda *parts: np.array(parts), *figures)
        else:
            figures, predicted, kept = results
        if together and skip:
            self._paths = kept
        weight, loss, converged = (array.reshape(n_splits - first, -1)[skip - first :] for array in figures)
        sums = self._sum_predictions(predicted, n_rows) if keep else None
        return HeldOut(weight[:, 0], loss, converged.all(), (sums, tested.sum(axis=0)) if keep else None)

    def resume(self, layout: Layout, metric: Metric, warm: WarmStart) -> tuple[HeldOut, Array]:
        """Fit and score the folds at the one mix and lambda, under a trace.

        They start from the (S, K, p + 1) `warm.coef`, scaled and less the null model. Returns new ones.
        """
        train, tested = (array[1:] for array in self._rows_of(layout))
        units = self._measure(train)

        def lane(split: Array) -> Any:
            prepared = self._prepare(train[split], jax.tree.map(lambda array: array[split], units))
            null = prepared.training.coef
            prepared = prepared._replace(training=prepared.training._replace(coef=null + warm.coef[split]))
            trail = self._walk(prepared, 0, warm.reach)
            models = self._finish(prepared, 0, trail)
            weight, loss, _ = self._score(models, train[split], tested[split], metric, False)
            return weight, loss, models.report[0, 0] > 0, trail.coef[0] - null

        weight, loss, converged, solved = self._backend.each(lane, range(len(train)), self._lane_size())
        return HeldOut(weight, loss, converged.all(), None), solved

    def path(self, ratio: Array) -> Path:
        xp, job = self._xp, self._job
        if self._paths is None:
            models = self._fit(self._full, ratio)
        else:
            models = self._paths[ratio] if xp is np else jax.tree.map(lambda array: array[ratio], self._paths)
        X, sample = self._storage.part(None, models.columns), self._family.bind(job.data.y, self._shares(self._weights))

        def loss(coef: Array, intercept: Array) -> Array:
            eta = times_rows(coef, X) + intercept[..., None] + self._offset
            return self._family.total(eta if xp is np else self._family.tamed(eta, self._weights), sample)

        losses = self._backend.map(loss, models.coef, models.intercept, cost=32 * self._offset.size)
        coef, intercept = models.coef.mT, models.intercept
        lambdas, l1_ratio, (converged, kkt, n_iter) = self.lambdas[ratio].copy(), self.l1_ratios[ratio], models.report.T
        return make_path(
            job,
            self.units,
            coef if job.task.outputs else coef[..., 0],
            earliness=lambdas,
            columns=models.columns,
            intercept=intercept if job.task.outputs else intercept[..., 0],
            l1_ratio=l1_ratio,
            converged=converged > 0,
            kkt=kkt,
            n_iter=n_iter.astype(np.int32),
            lambdas=lambdas,
            ridge=lambdas * (1 - l1_ratio),
            deviance_ratio=xp.clip((self._null - losses) / nonzero(self._null), 0, 1) * (self._null > 0),
            n_steps=xp.asarray(self.size - 1),
            method="elastic_net",
        )

    def _rows_of(self, layout: Layout) -> tuple[Array, Array]:
        """For each split, the rows' (n,) training weights, and how often they are held out."""
        xp, n_rows = self._xp, len(self._weights)
        testers = xp.append(layout.tester, xp.full(layout.train.shape[1] - len(layout.tester), -1))
        tested = row_counts(layout, xp.arange(len(layout.train))[:, None] == testers, n_rows)
        return self._weights * row_counts(layout, layout.train, n_rows), tested.astype(self._weights.dtype)

    def _lane_size(self) -> int:
        """The numbers that one lane may hold at once."""
        X = self._job.data.X
        if self._backend.room:
            return self._walker.wide_size(self.size)
        if self._storage.is_dense(X.shape[1]):
            return 3 * X.shape[0] * X.shape[1]
        return 6 * (X.nnz if self._xp is np else X.by_row.data.size)

    def _shares(self, weights: Array) -> Array:
        return weights / nonzero(weights.sum(axis=-1, keepdims=True))

    def _measure(self, weights: Array) -> Units:
        """The units under (S, n) weights. The response keeps its own."""
        xp, model = self._xp, self._job.model
        mean, variance = self._storage.moments(self._shares(weights))
        if not model.intercept:
            mean, variance = 0 * mean, variance + mean * mean
        ones = xp.ones((len(mean), 1), mean.dtype)
        centre, variance = xp.hstack([mean, 0 * ones]), xp.hstack([xp.maximum(variance, 0), ones])
        return measure(weights.sum(axis=1), centre, variance, model)[0]

    def _prepare(self, weights: Array, units: Units) -> _Set:
        xp, family = self._xp, self._family
        weights = self._shares(weights)[self._rows] * self._real
        y, offset = self._job.data.y[self._rows], self._offset[:, self._rows]
        origin = xp.zeros(len(offset), y.dtype)
        if family.reach == np.inf:
            # Shifting by a row that counts first leaves a constant response at exactly zero.
            y, offset = y.reshape(len(y), -1) - offset.T, xp.zeros_like(offset)
            for shift in (lambda y: y[weights.argmax()], lambda y: weights @ y) * self._has_intercept:
                origin, y = origin + shift(y), y - shift(y)
        sample = family.bind(y, weights)
        intercept = family.null_intercept(sample, offset)[:, None] * (self._has_intercept and family.reach < np.inf)
        # A row of zero weight may hold any offset.
        offset = xp.where(family.tamed(offset + intercept, weights) == offset + intercept, offset, -intercept)
        null, residual = family.total(offset + intercept, sample), family.residual(offset + intercept, sample)
        coef = xp.hstack([xp.zeros((len(offset), len(units.unit)), y.dtype), intercept])
        centre, factor = xp.append(units.centre[:-1], -1), xp.append(units.unit, 1 * self._has_intercept)
        training = Training(centre, factor, coef, offset, weights, sample, xp.where(null > 0, null, 1), residual)
        return _Set(training, units, origin)

    def _penalty(self, units: Units, l1_ratio: Array) -> ElasticNet:
        xp, (l1, l2, lower, upper), room = self._xp, units.terms, np.inf if self._has_intercept else 0
        ends = zip((l1 * l1_ratio, l2 * (1 - l1_ratio), lower, upper), (0, 0, -room, room), strict=True)
        return ElasticNet(*(xp.append(array, end) for array, end in ends))

    def _null_model(self) -> tuple[Array, Array]:
        """The loss with an intercept alone, and the residual with the unpenalized columns too."""
        xp, job, family, (training, units, _) = self._xp, self._job, self._family, self._full

        def eta_at_infinity(penalty: ElasticNet) -> Array:
            trail = self._walker.walk(training, penalty, xp.full(1, np.inf, units.unit.dtype), job.valid & units.valid)
            coef, intercept, columns = self._restore(units, trail)
            eta = times_rows(coef[0], self._storage.part(None, columns)) + intercept[0, :, None]
            return family.tamed(training.offset + eta[:, self._rows], training.weights)

        lasso, eta = self._penalty(units, 1), training.offset + training.coef[:, -1:]
        if self._has_intercept and family.reach < np.inf and (job.data.offset is not None or not family.knows_null):
            eta = eta_at_infinity(lasso._replace(l1=xp.append(xp.ones_like(units.unit), 0)))
        null = family.total(eta, training.sample)
        if job.model.has_free_columns and self._grid.lambdas is None:
            eta = eta_at_infinity(lasso)
        return null, family.residual(eta, training.sample)

    def _largest_lambdas(self, residual: Array) -> Array:
        xp, (training, units, _) = self._xp, self._full
        lasso = self._penalty(units, 1)
        levels = self._walker.levels(training, lasso, residual[None])[0]
        size = xp.sqrt(xp.maximum((residual * residual / nonzero(training.weights)).sum(), 2 * self._null))
        noise = rounding_level(abs(units.centre[:-1]) * units.unit) * size
        largest = xp.where(levels * lasso.l1[:-1] > noise, levels, 0).max()
        # The margin keeps the kernel's own rounding from letting the first column in.
        return largest * (1 + 4 * rounding_level(0 * size)) / xp.maximum(self.l1_ratios, LEAST_L1_RATIO)

    def _fit(self, prepared: _Set, ratio: Array) -> _Models:
        return self._finish(prepared, ratio, self._walk(prepared, ratio))

    def _is_valid(self, prepared: _Set) -> Array:
        return self._job.valid & prepared.units.valid & self._xp.isfinite(prepared.training.null)

    def _walk(self, prepared: _Set, ratio: Array, reach: Array = np.inf) -> Trail:
        xp, (training, units, _) = self._xp, prepared
        lambdas, valid = self.lambdas[ratio], self._is_valid(prepared)
        order = None if self._grid.falling else xp.argsort(-lambdas)
        penalty = self._penalty(units, self.l1_ratios[ratio])
        trail = self._walker.walk(training, penalty, lambdas if order is None else lambdas[order], valid, reach)
        if order is not None:
            trail = trail._replace(coef=trail.coef[order.argsort()], report=trail.report[order.argsort()])
        return trail

    def _with_derivatives(self, prepared: _Set, ratio: Array, coef: Array) -> Array:
        job, (training, units, _) = self._job, prepared
        sample = Sample(training.centre, training.factor, training.offset, training.weights, training.sample)
        penalty = self._penalty(units, self.l1_ratios[ratio]).at(self.lambdas[ratio][:, None, None])
        return with_derivatives(
            coef, job.data.X, sample, penalty, self._family, grouped=job.task.grouped, bounded=job.model.bounded
        )

    def _finish(self, prepared: _Set, ratio: Array, trail: Trail) -> _Models:
        xp, (_, units, origin), valid = self._xp, prepared, self._is_valid(prepared)
        if xp is jnp:
            trail = trail._replace(coef=self._with_derivatives(prepared, ratio, trail.coef))
        coef, intercept, columns = self._restore(units, trail)
        if self._job.task.classes and self._job.task.outputs:
            intercept -= intercept.mean(axis=1, keepdims=True)
        spoiled = spoiler(valid, coef.dtype)
        report = trail.report[:, :3] + xp.where(xp.arange(3) == 1, spoiled, 0)
        return _Models(coef + spoiled, intercept + origin + spoiled, columns, report)

    def _restore(self, units: Units, trail: Trail) -> tuple[Array, Array, Array | None]:
        model, columns = self._job.model, trail.columns
        if columns is not None:
            terms, unit = ElasticNet(*(array[columns] for array in units.terms)), units.unit[columns]
            units = units._replace(terms=terms, unit=unit, centre=units.centre[np.append(columns, -1)])
            model = dataclasses.replace(model, lower=model.lower[columns], upper=model.upper[columns])
        coef, intercept = restore(jax.tree.map(lambda array: array[None], units), model, trail.coef[None, ..., :-1])
        return coef[0], (intercept[0] + trail.coef[..., -1]) * self._has_intercept, columns

    def _score(self, models: _Models, train: Array, tested: Array, metric: Metric, keep: bool) -> Any:
        xp, y, offset, test, rows = self._xp, self._job.data.y, self._offset, tested * self._weights, None
        if xp is np:
            if not tested.any():
                return 0.0, np.zeros(self.size), None
            rows = np.flatnonzero(tested + train * needs_training_rows(metric, self._family))
            y, offset, train, test, tested = y[rows], offset[:, rows], train[rows], test[rows], tested[rows]
        eta = times_rows(models.coef, self._storage.part(rows, models.columns)) + models.intercept[..., None] + offset
        predicted = (rows, xp.where(tested > 0, self._family.mean(eta), 0) * tested) if keep else None
        eta = eta if xp is np else self._family.tamed(eta, train + test)
        return *score(metric, self._family, eta, y, train, test), predicted

    def _sum_predictions(self, predicted: Any, n_rows: int) -> Array:
        """From each lane's (L, K, rows) predictions, (n, A L K) sums."""
        shape = len(self.l1_ratios), self.size, len(self._offset)
        if self._xp is jnp:
            return predicted[1].reshape(-1, np.prod(shape), n_rows).sum(axis=0).T
        sums = np.zeros((n_rows, *shape))
        for index, lane in enumerate(predicted):
            if lane is not None:
                sums[lane[0], index % shape[0]] += np.moveaxis(lane[1], -1, 0)
        return sums.reshape(n_rows, -1)
