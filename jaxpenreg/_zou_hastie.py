"""The elastic net as Zou and Hastie (2005) define it, on top of `fit_path`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import float_type, full_precision, is_traced, nonzero
from jaxpenreg._checks import Checks, as_floats, as_scalar
from jaxpenreg._dispatch import like_input
from jaxpenreg._fitting import spoiler
from jaxpenreg._frames import read_frame
from jaxpenreg._inputs import read_data
from jaxpenreg._memory import require_memory
from jaxpenreg._path import fit_path
from jaxpenreg._results import Path


@full_precision
def zou_hastie_path(X: ArrayLike, y: ArrayLike, *, lambda1: ArrayLike, lambda2: ArrayLike) -> Path:
    """The rescaled elastic net, along a grid of `lambda1` at one `lambda2`.

    With y centred, and the columns centred and scaled to unit norm, it finds the `b` that minimises::

        |y - X @ b|**2 / 2 + lambda1 * |b|_1 + lambda2 / 2 * |b|**2

    and reports `(1 + lambda2) * b`. The path's `coef` is in the units of X, as always. On unit-norm columns it is
    `path.coef * path.scale`, and `path.l1_norm` is the norm of that.

    Args:
        X: (n, p) features.
        y: (n,) response.
        lambda1: (L,) strengths of the L1 term, which become the path's `lambdas`.
        lambda2: The strength of the ridge term.
    """
    checks, (X, names) = Checks(), read_frame(X)
    given, y, _, _ = read_data(X, y, None, None, checks)
    require_memory(4 * sum(given.shape) * given.shape[1], "X with a row more for each column", "Use `fit_path`.")
    X, lambda1, lambda2 = as_floats("X", given), as_floats("lambda1", lambda1), as_scalar("lambda2", lambda2)
    if lambda1.ndim != 1 or not lambda1.size:
        raise ValueError(f"lambda1 must be a sequence of numbers, but has shape {lambda1.shape}.")
    checks.finite("X", X)
    checks.not_negative("lambda1", lambda1)
    checks.not_negative("lambda2", lambda2)
    xp = jnp if is_traced((X, y, lambda1, lambda2)) else np
    dtype, (n, p) = float if xp is np else float_type(given), X.shape
    X, y, lambda1, lambda2 = (xp.asarray(array, dtype) for array in (X, y, lambda1, lambda2))

    # Shifting by the first row first leaves a constant column at exactly zero.
    centred, target = ((values - values[0]) - (values - values[0]).mean(axis=0) for values in (X, y))
    norms = xp.sqrt((centred * centred).sum(axis=0))
    # The ridge term is the squared error on p more rows, which leaves a lasso.
    rows = xp.concatenate([centred / nonzero(norms), xp.sqrt(lambda2) * xp.eye(p, dtype=dtype)])
    response = xp.concatenate([target, xp.zeros(p, dtype)]) + spoiler(checks.valid, rows.dtype)
    naive = fit_path(rows, response, lambdas=lambda1 / (n + p), standardize=False, intercept=False, tol=0)

    coef = (1 + lambda2) * naive.coef / nonzero(norms)
    remaining = ((target - coef @ centred.T) ** 2).sum(axis=1)
    path = dataclasses.replace(
        naive,
        coef=coef,
        intercept=y.mean() - coef @ X.mean(axis=0),
        lambdas=xp.array(lambda1),
        ridge=xp.full(len(coef), lambda2),
        deviance_ratio=(target @ target - remaining) / nonzero(target @ target),
        scale=xp.asarray(norms),
        model=dataclasses.replace(naive.model, standardize=True, intercept=True),
        method="zou_hastie",
        feature_names=names,
    )
    return like_input(path, given) if xp is np else path
