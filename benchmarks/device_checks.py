"""The device tests. They need no test runner, so `python -m benchmarks.device --run` can run them on a bare machine.

Each holds the wide schedule, on JAX's default device, to the NumPy reference. pytest runs them too.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from benchmarks.workloads import synthetic
from jaxpenreg import reference

FOLDS = np.arange(60) % 3
OPTIONS = {
    "weights": np.linspace(0, 2, 60),
    "offset": np.cos(np.arange(60)) / 4,
    "penalty_factor": np.array([1, 1, 2, 0, np.inf, 1, 1, 1]),
    "lower": np.full(8, -0.5),
    "upper": np.full(8, 0.9),
}


def wide_cv(X: Any, y: Any, family: str, tol: float, **options: Any) -> jpr.CrossValidation:
    settings = {"folds": FOLDS, "l1_ratio": [0.5, 1], "n_lambdas": 6, "schedule": "wide"}
    return jpr.cross_validate(X, y, family=family, tol=tol, **settings, **OPTIONS | options)


def problem(family: str, n: int = 60, p: int = 8, all_pairs: float = 0.3) -> tuple[np.ndarray, np.ndarray]:
    X, y = synthetic(n, p, all_pairs=all_pairs)
    return X + np.linspace(-2, 2, p), y / y.std() if family == "gaussian" else (y > 0) * 1.0


def assert_optimal(X: Any, y: Any, path: jpr.Path, tol: float, **options: Any) -> None:
    """Every objective is within `tol` of the reference's, as a share of the first."""
    model = reference.Glm(np.asarray(X, float), y, l1_ratio=float(path.l1_ratio), **options)
    coef, intercept, lambdas = (np.asarray(array, float) for array in (path.coef, path.intercept, path.lambdas))
    best = np.array([model.objective(*model.fit(lam), lam) for lam in lambdas])
    ours = np.array([model.objective(*fit) for fit in zip(coef, intercept, lambdas, strict=True)])
    assert path.converged.all()
    assert_allclose(ours, best, rtol=0, atol=tol * best[0])


def _cross_validation(family: str) -> None:
    X, y = problem(family)
    assert_optimal(X, y, wide_cv(X, y, family, 1e-7).path, 1e-7, family=family, **OPTIONS)
    cv = wide_cv(X, y, family, 0.0)
    assert cv.converged
    test, weights = FOLDS == 1, OPTIONS["weights"]
    training = OPTIONS | {"weights": weights * ~test}
    for l1_ratio, lambdas, scores in zip([0.5, 1], cv.lambdas, cv.fold_scores[1], strict=True):
        coef, intercept = reference.Glm(X, y, family=family, l1_ratio=l1_ratio, **training).fit(lambdas[3])
        eta = X @ coef + intercept + OPTIONS["offset"]
        deviance = (y - eta) ** 2 if family == "gaussian" else 2 * (np.logaddexp(0, eta) - y * eta)
        assert_allclose(scores[3], np.average(deviance, weights=weights * test), rtol=1e-7)
    expected = reference.Glm(X, y, family=family, l1_ratio=float(cv.l1_ratio_min), **OPTIONS).fit(cv.path.lambdas[1])
    assert_array_equal(cv.path.coef[1] == 0, expected.coef == 0)


def _float32(family: str) -> None:
    X, y = problem(family)
    X, y = (X + 1e4).astype(np.float32), y.astype(np.float32)
    path = jpr.fit_path(jnp.asarray(X), y, family=family, n_lambdas=6, schedule="wide")
    assert path.coef.dtype == np.float32
    assert not path.coef[0].any()
    # An intercept near 1e4 has three decimals in float32, which is most of the error allowed.
    assert_optimal(X, y, path, 1e-5, family=family)


def _more_columns_than_rows() -> None:
    """The support fits in a working set at first, and then the ridge term makes it outgrow one."""
    X, y = problem("gaussian", 20, 300)
    path = jpr.fit_path(X, y, l1_ratio=0.05, n_lambdas=8, tol=0, schedule="wide")
    assert path.converged.all()
    assert path.n_nonzero[1] < 57 < 72 < path.n_nonzero[-1]
    assert max(reference.kkt_violation(X, y, fit.coef, fit.lam, l1_ratio=0.05) for fit in path) < 1e-9


def _gradient() -> None:
    X, y = problem("gaussian")
    with jax.enable_x64(True):
        slope = jax.grad(lambda lam: jpr.fit(X, y, lam, tol=0, schedule="wide").coef.sum())(0.05)
    above, below = (reference.fit(X, y, 0.05 + step).coef.sum() for step in (1e-5, -1e-5))
    assert_allclose(slope, (above - below) / 2e-5, rtol=1e-5)


CHECKS: dict[str, Callable[[], None]] = {
    "gaussian": lambda: _cross_validation("gaussian"),
    "binomial": lambda: _cross_validation("binomial"),
    "gaussian_float32": lambda: _float32("gaussian"),
    "binomial_float32": lambda: _float32("binomial"),
    "more_columns_than_rows": _more_columns_than_rows,
    "gradient": _gradient,
}
