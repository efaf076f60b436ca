"""How near each column of X is to entering one lane's model, from the model's residuals."""

from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.storage import Storage
from jaxpenreg._inputs import Job
from jaxpenreg._newton.grouping import sizes
from jaxpenreg._penalties import ElasticNet

# Rounding that is this many times the usual, in more than a few columns, would fill the working set for nothing.
_COARSE, _FEW = 100, 16


class Rough(NamedTuple):
    """A float32 copy of X. Its products take half the time, and are good enough to show that a column stays out."""

    matrix: Array  # (n, p): X less its centre, times `scale`.
    scale: Array
    norms: Array  # Of the columns of `matrix`.

    @classmethod
    def of(cls, backend: Backend, X: Array, used: Array, centre: Array, scale: Array) -> "Rough":
        def convert(rows: Array, used: Array) -> Array:
            return np.multiply(rows - centre, scale, out=np.zeros(rows.shape, np.float32), where=used[:, None])

        matrix = backend.map(convert, X, used, cost=16 * X.shape[1])
        return cls(matrix, scale, np.sqrt(np.einsum("ij,ij->j", matrix, matrix)))

    def resolves(self, factor: Array) -> bool:
        """Whether it serves a training set with these factors to unit spread, which held-out outliers can prevent."""
        coarseness = self.norms * factor / (self.scale * len(self.matrix) ** 0.5)
        return bool(np.isfinite(coarseness).all() and (coarseness > _COARSE).sum() <= _FEW)


class Screen:
    """For rows of these `weights`, and columns with these (p,) factors to unit spread and penalty at lambda 1."""

    def __init__(
        self, job: Job, storage: Storage, rough: Rough | None, weights: Array, factor: Array, unit: ElasticNet
    ) -> None:
        self._job, self._storage, self._weights, self._unit = job, storage, weights, unit
        self._rates = factor * (unit.l1 > 0) / nonzero(unit.l1)
        self._rough = rough if rough and rough.resolves(factor) else None
        if self._rough:
            self._rates /= self._rough.scale
            rounding = (8 + len(weights) ** 0.5) * float(np.finfo(np.float32).eps)
            self._doubt = rounding * job.task.n_outputs**0.5 * self._rough.norms

    def pulls(self, residual: Array) -> tuple[Array, Array]:
        """For (B, K, n) residuals: (B, p) sizes and (p,) rates, whose product is where each column would leave zero.

        With a rough copy it is a little above that, and never below.
        """
        job, (n_rows, n_columns), size = self._job, self._job.data.X.shape, 1
        if job.model.intercept:
            # Centring the residual stands in for centring every column.
            residual = residual - self._weights * residual.sum(axis=2, keepdims=True)
        flat = residual.reshape(-1, len(self._weights))[:, :n_rows]
        if self._rough:
            size = nonzero(np.sqrt(np.vecdot(flat, flat).max()))
            pull = (flat / size).astype(np.float32) @ self._rough.matrix
        else:
            pull = self._storage.pull(flat)
        pull = pull.reshape(len(residual), -1, n_columns)
        if job.model.bounded:
            pull = self._unit.with_room(pull)
        pull = sizes(pull, job.task.grouped)
        pull = pull[:, 0] if pull.shape[1] == 1 else pull.max(axis=1)
        if self._rough:
            pull += self._doubt
        return pull, size * self._rates

    def levels(self, residual: Array) -> Array:
        """The (p,) lambdas below which each column would leave zero, for one (K, n) residual."""
        pull, rates = self.pulls(residual[None])
        return pull[0] * rates
