"""The elastic net from the rows of X: every family, several responses, and wide or sparse data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero, shares
from jaxpenreg._backends import Backend
from jaxpenreg._design.storage import times_rows
from jaxpenreg._design.tiles import Layout, row_counts
from jaxpenreg._fitting import make_path
from jaxpenreg._grid import LEAST_L1_RATIO, log_spaced
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._metrics import Metric, needs_training_rows, score
from jaxpenreg._results import Path
from jaxpenreg._scores import HeldOut
from jaxpenreg._solver.lane import WarmStart
from jaxpenreg._training import Models, Trainer, TrainingSet

# A traced cross-validation keeps every fold's coefficients up to this many. Beyond, it compiles the full fit apart.
_KEPT_COEFFICIENTS = 2**24


class RowFitter:
    """It has the attributes and `path` of a `Fitter`. It scores each fold at once, and keeps no fold's models."""

    def __init__(self, backend: Backend, job: Job) -> None:
        assert isinstance(job.plan, Grid)
        self._backend, self._job, self._grid, self._family = backend, job, job.plan, job.task.family
        self._xp = xp = namespace(job.data.y)
        self._trainer = trainer = Trainer(backend, job)
        self.l1_ratios, self.size = self._grid.l1_ratios, self._grid.size

        self._full = trainer.prepare(trainer.weights[None], trainer.measure(trainer.weights[None]), 0)
        self.lambdas: Array = self._grid.lambdas
        self._null, residual = trainer.null_model(self._full, for_grid=self.lambdas is None)
        if self.lambdas is None:
            largest = trainer.largest_lambda(self._full, self._null, residual)
            self.lambdas = log_spaced(job, self._grid, largest / xp.maximum(self.l1_ratios, LEAST_L1_RATIO))
        units = jax.tree.map(lambda array: array[None], self._full.units)
        y_spread = xp.sqrt(2 * self._null) if self._family.quadratic else 1
        self.units = units._replace(spread=xp.append(units.spread[0, :-1], y_spread)[None])
        self._paths: Any = None

    def score(self, layout: Layout, skip: int, metric: Metric, keep: bool) -> HeldOut:
        """Fit and score the layout's splits, but for the first `skip`, which is the fit on all rows."""
        xp, n_ratios, n_splits = self._xp, len(self.l1_ratios), len(layout.train)
        (n_rows, n_columns), (train, tested) = self._job.data.X.shape, self._rows_of(layout)
        units = self._trainer.measure(train)
        self._trainer.expect_many_walks(self._full)
        together = (
            xp is np or n_splits * n_ratios * self.size * len(self._trainer.offset) * n_columns <= _KEPT_COEFFICIENTS
        )

        def lane(index: Array) -> Any:
            split, ratio = index // n_ratios, index % n_ratios
            models = self._fit(self._trainer.prepare(train, units, split), ratio)
            weight, loss, predicted = self._score(models, train[split], tested[split], metric, keep)
            kept = models if together and skip and (xp is jnp or split == 0) else None
            return (weight, loss, models.report[:, 0].all()), predicted, kept

        first = 0 if together else skip
        results = self._backend.each(
            lane, range(first * n_ratios, n_splits * n_ratios), self._trainer.lane_size(self.size)
        )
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
        units = self._trainer.measure(train)

        def lane(split: Array) -> Any:
            prepared = self._trainer.prepare(train, units, split)
            null = prepared.training.coef
            prepared = prepared._replace(training=prepared.training._replace(coef=null + warm.coef[split]))
            trail = self._trainer.walk(prepared, self.l1_ratios[0], self.lambdas[0], warm.reach)
            models = self._trainer.finish(prepared, self.l1_ratios[0], self.lambdas[0], trail)
            weight, loss, _ = self._score(models, train[split], tested[split], metric, False)
            return weight, loss, models.report[0, 0] > 0, trail.coef[0] - null

        weight, loss, converged, solved = self._backend.each(
            lane, range(len(train)), self._trainer.lane_size(self.size)
        )
        return HeldOut(weight, loss, converged.all(), None), solved

    def path(self, ratio: Array) -> Path:
        xp, job = self._xp, self._job
        if self._paths is None:
            models = self._fit(self._full, ratio)
        else:
            models = self._paths[ratio] if xp is np else jax.tree.map(lambda array: array[ratio], self._paths)
        X, sample = (
            self._trainer.storage.part(None, models.columns),
            self._family.bind(job.data.y, shares(self._trainer.weights)),
        )

        def loss(coef: Array, intercept: Array) -> Array:
            eta = times_rows(coef, X) + intercept[..., None] + self._trainer.offset
            return self._family.total(eta if xp is np else self._family.tamed(eta, self._trainer.weights), sample)

        losses = self._backend.map(loss, models.coef, models.intercept, cost=32 * self._trainer.offset.size)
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

    def _fit(self, prepared: TrainingSet, ratio: Array) -> Models:
        lane = prepared, self.l1_ratios[ratio], self.lambdas[ratio]
        return self._trainer.finish(*lane, self._trainer.walk(*lane))

    def _rows_of(self, layout: Layout) -> tuple[Array, Array]:
        """For each split, the rows' (n,) training weights, and how often they are held out."""
        xp, n_rows = self._xp, len(self._trainer.weights)
        testers = xp.append(layout.tester, xp.full(layout.train.shape[1] - len(layout.tester), -1))
        tested = row_counts(layout, xp.arange(len(layout.train))[:, None] == testers, n_rows)
        return self._trainer.weights * row_counts(layout, layout.train, n_rows), tested.astype(
            self._trainer.weights.dtype
        )

    def _score(self, models: Models, train: Array, tested: Array, metric: Metric, keep: bool) -> Any:
        xp, y, offset, test, rows = (
            self._xp,
            self._job.data.y,
            self._trainer.offset,
            tested * self._trainer.weights,
            None,
        )
        if xp is np:
            if not tested.any():
                return 0.0, np.zeros(self.size), None
            rows = np.flatnonzero(tested + train * needs_training_rows(metric, self._family))
            y, offset, train, test, tested = y[rows], offset[:, rows], train[rows], test[rows], tested[rows]
        eta = (
            times_rows(models.coef, self._trainer.storage.part(rows, models.columns))
            + models.intercept[..., None]
            + offset
        )
        predicted = (rows, xp.where(tested > 0, self._family.mean(eta), 0) * tested) if keep else None
        eta = eta if xp is np else self._family.tamed(eta, train + test)
        return *score(metric, self._family, eta, y, train, test), predicted

    def _sum_predictions(self, predicted: Any, n_rows: int) -> Array:
        """From each lane's (L, K, rows) predictions, (n, A L K) sums."""
        shape = len(self.l1_ratios), self.size, len(self._trainer.offset)
        if self._xp is jnp:
            return predicted[1].reshape(-1, np.prod(shape), n_rows).sum(axis=0).T
        sums = np.zeros((n_rows, *shape))
        for index, lane in enumerate(predicted):
            if lane is not None:
                sums[lane[0], index % shape[0]] += np.moveaxis(lane[1], -1, 0)
        return sums.reshape(n_rows, -1)
