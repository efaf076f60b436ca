"""The default grid of lambdas."""

import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, is_traced, namespace, nonzero
from jaxpenreg._backends import Backend
from jaxpenreg._design.scaling import Units
from jaxpenreg._fitting import read_limits
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._solver.certificate import rounding_level
from jaxpenreg._solver.problem import Quadratic

# Ridge has no lambda at which its coefficients are zero, so its grid is that of this mix.
LEAST_L1_RATIO = 1e-3


def choose_lambdas(backend: Backend, job: Job, grid: Grid, problem: Quadratic, full: Units) -> Array:
    """The user's (A, L) lambdas, or else log-spaced ones from where every penalized coefficient is just zero."""
    if grid.lambdas is not None:
        return grid.lambdas
    xp = namespace(full.unit)
    ratios = grid.l1_ratios
    dtype = ratios.dtype

    null, pull = xp.zeros_like(problem.linear[0]), problem.linear[0]
    if job.model.has_free_columns:
        endless = xp.full((len(ratios), 1), np.inf, dtype)
        null = backend.solve(problem, full.penalty(ratios), endless, read_limits(job, full.unit)).coef[0, 0, 0]
        pull = pull - null @ problem.gram[0]
    pull = xp.where(abs(pull) > rounding_level(abs(null).sum()), pull, 0)
    largest = full.penalty(xp.maximum(ratios, LEAST_L1_RATIO)).entry_levels(xp.zeros_like(null), pull)[0].max(axis=1)
    return log_spaced(job, grid, largest)


def log_spaced(job: Job, grid: Grid, largest: Array) -> Array:
    """The default (A, L) lambdas, down from each mix's `largest`, or from 1 if that is 0."""
    xp, min_ratio = namespace(largest), grid.min_ratio
    if min_ratio is None:
        # Rows of zero weight and excluded columns count as deleted.
        n_rows = job.data.X.shape[0] if job.data.weights is None else (job.data.weights > 0).sum()
        min_ratio = xp.where(n_rows < (job.model.penalty_factor < np.inf).sum(), 1e-2, 1e-3)
    steps = min_ratio ** (xp.arange(grid.size) / max(grid.size - 1, 1))
    lambdas = nonzero(largest)[:, None] * steps.astype(largest.dtype)
    return lax.stop_gradient(lambdas) if is_traced(lambdas) else lambdas
