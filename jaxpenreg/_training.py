"""One training set at a time on the rows of X: from its weights, through the walk, to models in the user's units."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, namespace, nonzero, shares
from jaxpenreg._backends import Backend
from jaxpenreg._design.scaling import Units, measure, restore
from jaxpenreg._design.storage import store, times_rows
from jaxpenreg._fitting import read_limits, spoiler
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._newton.stationarity import Sample, with_derivatives
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._working_set import Trail, Training, Walker


class Models(NamedTuple):
    """One lane's L fits, in the user's units and order."""

    coef: Array  # (L, K, U)
    intercept: Array  # (L, K)
    columns: Array | None  # (U,), or None for all.
    report: Array  # (L, 3): converged, kkt and n_iter.


class TrainingSet(NamedTuple):
    training: Training
    units: Units  # With no leading axis.
    origin: Array  # (K,) taken out of a Gaussian response beforehand.


class Trainer:
    def __init__(self, backend: Backend, job: Job) -> None:
        assert isinstance(job.plan, Grid)
        self._backend, self._job, self._grid, self._family = backend, job, job.plan, job.task.family
        X, y, weights, offset = job.data
        self._xp = xp = namespace(y)
        self.storage, n_rows, n_outputs = store(X), X.shape[0], job.task.n_outputs
        self.weights = xp.ones(n_rows, y.dtype) if weights is None else weights
        offset = xp.zeros(n_rows, y.dtype) if offset is None else offset
        self.offset = xp.broadcast_to(offset.T, (n_outputs, n_rows))
        # The kernels see the rows filled up with copies of the first that weigh nothing.
        places = xp.arange(backend.capacity(n_rows, fine=True))
        self._rows, self._real = places * (places < n_rows) if xp is np else slice(None), places < n_rows
        self._has_intercept = job.model.intercept and self._family.has_intercept
        self._walker = Walker(
            backend, job, self.storage if xp is np else store(lax.stop_gradient(X)), len(places), read_limits(job, y)
        )

    def lane_size(self, n_lambdas: int) -> int:
        """The numbers that one lane may hold at once."""
        X = self._job.data.X
        if self._backend.room:
            return self._walker.wide_size(n_lambdas)
        if self.storage.is_dense(X.shape[1]):
            return 3 * X.shape[0] * X.shape[1]
        return 6 * (X.nnz if self._xp is np else X.by_row.data.size)

    def expect_many_walks(self, full: TrainingSet) -> None:
        self._walker.expect_many_walks(full.training)

    def measure(self, weights: Array) -> Units:
        """The units under (S, n) weights. The response keeps its own."""
        xp, model = self._xp, self._job.model
        mean, variance = self.storage.moments(shares(weights))
        if not model.intercept:
            mean, variance = 0 * mean, variance + mean * mean
        ones = xp.ones((len(mean), 1), mean.dtype)
        centre, variance = xp.hstack([mean, 0 * ones]), xp.hstack([xp.maximum(variance, 0), ones])
        return measure(weights.sum(axis=1), centre, variance, model)[0]

    def prepare(self, weights: Array, units: Units, split: Array) -> TrainingSet:
        """One of the S sets that `measure` was given."""
        xp, family = self._xp, self._family
        weights, units = jax.tree.map(lambda array: array[split], (weights, units))
        weights = shares(weights)[self._rows] * self._real
        y, offset = self._job.data.y[self._rows], self.offset[:, self._rows]
        origin = xp.zeros(len(offset), y.dtype)
        if family.quadratic:
            # Shifting by a row that counts first leaves a constant response at exactly zero.
            y, offset = y.reshape(len(y), -1) - offset.T, xp.zeros_like(offset)
            for shift in (lambda y: y[weights.argmax()], lambda y: weights @ y) * self._has_intercept:
                origin, y = origin + shift(y), y - shift(y)
        sample = family.bind(y, weights)
        intercept = family.null_intercept(sample, offset)[:, None] * (self._has_intercept and not family.quadratic)
        # A row of zero weight may hold any offset.
        offset = xp.where(family.tamed(offset + intercept, weights) == offset + intercept, offset, -intercept)
        null, residual = family.total(offset + intercept, sample), family.residual(offset + intercept, sample)
        null = null * self._varies(sample, offset)
        coef = xp.hstack([xp.zeros((len(offset), len(units.unit)), y.dtype), intercept])
        centre, factor = xp.append(units.centre[:-1], -1), xp.append(units.unit, 1 * self._has_intercept)
        training = Training(centre, factor, coef, offset, weights, sample, xp.where(null > 0, null, 1), residual)
        return TrainingSet(training, units, origin)

    def null_model(self, prepared: TrainingSet, for_grid: bool) -> tuple[Array, Array]:
        """The loss with an intercept alone, and the residual, which `for_grid` has the unpenalized columns too."""
        xp, job, family, (training, units, _) = self._xp, self._job, self._family, prepared

        def eta_at_infinity(penalty: ElasticNet) -> Array:
            trail = self._walker.walk(training, penalty, xp.full(1, np.inf, units.unit.dtype), job.valid & units.valid)
            coef, intercept, columns = self._restore(units, trail)
            eta = times_rows(coef[0], self.storage.part(None, columns)) + intercept[0, :, None]
            return family.tamed(training.offset + eta[:, self._rows], training.weights)

        lasso, eta = self._penalty(units, 1), training.offset + training.coef[:, -1:]
        if self._has_intercept and not family.quadratic and (job.data.offset is not None or not family.knows_null):
            eta = eta_at_infinity(lasso._replace(l1=xp.append(xp.ones_like(units.unit), 0)))
        null = family.total(eta, training.sample)
        if job.model.has_free_columns and for_grid:
            eta = eta_at_infinity(lasso)
        varies = self._varies(training.sample, training.offset)
        return null * varies, family.residual(eta, training.sample) * varies

    def _varies(self, sample: Any, offset: Array) -> Array:
        """False for a constant response, of which an intercept behind a link leaves only rounding to explain."""
        if self._family.quadratic or not (self._has_intercept and self._family.reach):
            return True
        # Comparing with one row would gather rows that are sharded.
        values, counted = self._xp.vstack([sample.y, offset]), sample.weights > 0
        highest = self._xp.where(counted, values, -np.inf).max(axis=1, keepdims=True)
        return ((values != highest) & counted).any()

    def largest_lambda(self, prepared: TrainingSet, null: Array, residual: Array) -> Array:
        """Where the first column enters the lasso, from the results of `null_model`."""
        xp, (training, units, _) = self._xp, prepared
        lasso = self._penalty(units, 1)
        levels = self._walker.screen(training, lasso).levels(residual)
        size = xp.sqrt(xp.maximum((residual * residual / nonzero(training.weights)).sum(), 2 * null))
        noise = rounding_level(abs(units.centre[:-1]) * units.unit) * size
        largest = xp.where(levels * lasso.l1[:-1] > noise, levels, 0).max()
        # The margin keeps the kernel's own rounding from letting the first column in.
        return largest * (1 + 4 * rounding_level(0 * size))

    def walk(self, prepared: TrainingSet, l1_ratio: Array, lambdas: Array, reach: Array = np.inf) -> Trail:
        xp, (training, units, _) = self._xp, prepared
        valid = self._is_valid(prepared)
        order = None if self._grid.falling else xp.argsort(-lambdas)
        penalty = self._penalty(units, l1_ratio)
        trail = self._walker.walk(training, penalty, lambdas if order is None else lambdas[order], valid, reach)
        if order is not None:
            trail = trail._replace(coef=trail.coef[order.argsort()], report=trail.report[order.argsort()])
        return trail

    def finish(self, prepared: TrainingSet, l1_ratio: Array, lambdas: Array, trail: Trail) -> Models:
        xp, (_, units, origin), valid = self._xp, prepared, self._is_valid(prepared)
        if xp is jnp:
            trail = trail._replace(coef=self._with_derivatives(prepared, l1_ratio, lambdas, trail.coef))
        coef, intercept, columns = self._restore(units, trail)
        if self._job.task.classes and self._job.task.outputs:
            intercept -= intercept.mean(axis=1, keepdims=True)
        spoiled = spoiler(valid, coef.dtype)
        report = trail.report[:, :3] + xp.where(xp.arange(3) == 1, spoiled, 0)
        coef += spoiled
        return Models(coef, intercept + origin + spoiled, columns, report)

    def _penalty(self, units: Units, l1_ratio: Array) -> ElasticNet:
        xp, (l1, l2, lower, upper), room = self._xp, units.terms, np.inf if self._has_intercept else 0
        ends = zip((l1 * l1_ratio, l2 * (1 - l1_ratio), lower, upper), (0, 0, -room, room), strict=True)
        return ElasticNet(*(xp.append(array, end) for array, end in ends))

    def _is_valid(self, prepared: TrainingSet) -> Array:
        return self._job.valid & prepared.units.valid & self._xp.isfinite(prepared.training.null)

    def _with_derivatives(self, prepared: TrainingSet, l1_ratio: Array, lambdas: Array, coef: Array) -> Array:
        job, (training, units, _) = self._job, prepared
        sample = Sample(training.centre, training.factor, training.offset, training.weights, training.sample)
        penalty = self._penalty(units, l1_ratio).at(lambdas[:, None, None])
        return with_derivatives(
            coef, job.data.X, sample, penalty, self._family, grouped=job.task.grouped, bounded=job.model.bounded
        )

    def _restore(self, units: Units, trail: Trail) -> tuple[Array, Array, Array | None]:
        model, columns = self._job.model, trail.columns
        if columns is not None:
            terms, unit = ElasticNet(*(array[columns] for array in units.terms)), units.unit[columns]
            units = units._replace(terms=terms, unit=unit, centre=units.centre[np.append(columns, -1)])
            model = dataclasses.replace(model, lower=model.lower[columns], upper=model.upper[columns])
        coef, intercept = restore(jax.tree.map(lambda array: array[None], units), model, trail.coef[None, ..., :-1])
        return coef[0], (intercept[0] + trail.coef[..., -1]) * self._has_intercept, columns
