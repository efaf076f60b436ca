"""AIC and BIC along a Gaussian path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, full_precision, is_traced, namespace, nonzero
from jaxpenreg._checks import Checks, as_floats, as_scalar
from jaxpenreg._dispatch import like_input
from jaxpenreg._fitting import spoiler
from jaxpenreg._frames import read_frame
from jaxpenreg._inputs import read_data
from jaxpenreg._results import Path, require_path


class InformationCriteria(NamedTuple):
    """(L,) criteria and degrees of freedom, and the noise variance that they use. Lower criteria are better."""

    aic: Array
    bic: Array
    df: Array
    noise_variance: Array


@full_precision
def information_criteria(
    path: Path,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    noise_variance: ArrayLike | None = None,
) -> InformationCriteria:
    """AIC and BIC for each model of a path, given the data that it was fitted on.

    They are `n * log(2 * pi * v) + RSS / v + c * df`, with `c` 2 or `log(n)`. Without a ridge term, `df` counts the
    coefficients that are at neither zero nor a bound. With one, it is the trace of those columns' hat matrix.

    Args:
        path: From any of the path functions, with one Gaussian response.
        X, y, weights, offset: As in the fit. n counts rows of positive weight, and weights are scaled to average 1.
        noise_variance: `v`. By default that of least squares on all columns, which needs more rows than columns.
    """
    checks = Checks()
    require_path(path)
    if path.family != "gaussian" or path.coef.ndim > 2:
        raise ValueError("path must be of the Gaussian family, with one response.")
    given, y, weights, offset = read_data(read_frame(X, path.feature_names)[0], y, weights, offset, checks)
    xp = jnp if is_traced((path, given, y, weights, offset, noise_variance)) else np
    path, X = jax.device_get(path) if xp is np else path, as_floats("X", given)
    model, eps = path.model, float(np.finfo(path.coef.dtype).eps)
    weights = xp.ones_like(y) if weights is None else weights
    n = (weights > 0).sum()
    root = xp.sqrt(weights * n / weights.sum())[:, None]
    squares = ((root * (y[:, None] - path.predict(X, offset=offset))) ** 2).sum(axis=0)

    def centred(values: Array) -> Array:
        # Shifting by a row that counts first leaves a constant column at exactly zero.
        values = values - model.intercept * xp.asarray(values)[weights.argmax()]
        return root * (values - model.intercept * (weights @ values) / weights.sum())

    target = centred((y if offset is None else y - offset)[:, None])
    total = (target**2).sum()
    rounding = n * (100 * eps * abs(y).max()) ** 2
    agrees = abs(squares - (1 - path.deviance_ratio) * total) <= 1e-3 * total + rounding
    if xp is np and not agrees.all():
        raise ValueError("X, y, weights and offset must be the ones that the path was fitted on.")
    columns = centred(X) * (model.penalty_factor < np.inf)
    norms = nonzero(xp.sqrt((columns * columns).sum(axis=0)))
    columns /= norms

    if noise_variance is None:
        variance = _residual_variance(columns, target, n - model.intercept, checks)
    else:
        variance = as_scalar("noise_variance", noise_variance)
        checks.require("noise_variance", variance, (variance > 0) & (variance < np.inf), "positive and finite")

    free = (path.coef != 0) & (path.coef > model.lower) & (path.coef < model.upper)
    df = free.sum(axis=1).astype(squares.dtype)
    if is_traced(path.ridge) or path.ridge.any():
        curvature = n * xp.where(model.penalty_factor < np.inf, model.penalty_factor, 0) * (path.scale / norms) ** 2
        if path.method == "zou_hastie":
            df = (1 + path.ridge) * _hat_traces(columns.T @ columns, free, path.ridge[:, None] * xp.ones_like(norms))
        else:
            df = xp.where(path.ridge > 0, _hat_traces(columns.T @ columns, free, path.ridge[:, None] * curvature), df)
    fit = n * xp.log(2 * np.pi * variance) + squares / variance + spoiler(checks.valid, squares.dtype)
    criteria = InformationCriteria(fit + 2 * df, fit + xp.log(n) * df, df, variance)
    return like_input(criteria, given) if xp is np else criteria


def _residual_variance(columns: Array, target: Array, n_free: Array, checks: Checks) -> Array:
    """That of least squares, on rows that have `n_free` degrees of freedom."""
    xp = namespace(columns, target)
    solution, _, rank, _ = xp.linalg.lstsq(columns, target, rcond=xp.finfo(columns.dtype).eps ** 0.5)
    spare = n_free - rank
    checks.require("With no noise_variance given, the rows minus the rank of X", spare, spare > 0, "positive")
    variance = ((target - columns @ solution) ** 2).sum() / spare
    checks.require("With no noise_variance given, the error of least squares", variance, variance > 0, "positive")
    return variance


def _hat_traces(gram: Array, free: Array, ridges: Array) -> Array:
    """For each row of `free` and `ridges`, the trace of `gram @ inv(gram + diag(ridge))` on the free columns."""
    xp = namespace(gram, free, ridges)

    def trace(free: Array, ridge: Array) -> Array:
        if xp is np:
            block, ridge = gram[np.ix_(free, free)], ridge[free]
        else:
            block, ridge = gram * free * free[:, None], ridge + ~free
        # The margin lets unpenalized columns depend on one another.
        return xp.trace(xp.linalg.solve(block + xp.diag(ridge + xp.finfo(gram.dtype).eps ** 0.75), block))

    if xp is np:
        return np.array([trace(*row) for row in zip(free, ridges, strict=True)])
    return jax.lax.map(lambda row: trace(*row), (free, ridges))
