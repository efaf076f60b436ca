"""Time derivatives and stability selection, and print Markdown. The comparison with jaxopt needs it installed."""

import functools
import importlib.util
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import lasso_path

import jaxpenreg as jpr
from benchmarks.workloads import synthetic


def seconds(function: Callable[..., Any], *arguments: Any, budget: float = 0.4) -> float:
    """The fastest of at least three calls, after one that compiles."""
    jax.block_until_ready(function(*arguments))
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return min(times)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title: str, *headings: str) -> None:
    print(f"\n### {title}\n")
    row(*headings)
    print("|---" * len(headings) + "|")


def gradient_cost(title: str, X: np.ndarray, y: np.ndarray, folds: int = 0, **options: Any) -> None:
    """One fit's loss or, with `folds`, the least cross-validated error on a grid. The data are arguments throughout."""
    grid = jpr.fit_path(X, y, l1_ratio=0.9, **options).lambdas
    penalty = {"lambdas": grid if folds else grid[60:61], "l1_ratio": 0.9, "penalty_factor": np.ones(X.shape[1])}
    data = {"X": X, "weights": np.ones(len(X))}

    def loss(penalty: dict[str, Any], data: dict[str, Any]) -> jax.Array:
        if folds:
            return jpr.cross_validate(y=y, folds=folds, **penalty, **data, **options).mean.min()
        return ((jpr.fit_path(y=y, **penalty, **data, **options).predict(X[:50])[:, 0] - y[:50]) ** 2).mean()

    arguments = jax.tree.map(jnp.asarray, (penalty, data))
    functions = loss, jax.value_and_grad(loss, 0), jax.value_and_grad(loss, 1)
    compiled = [jax.jit(function).lower(*arguments).compile() for function in functions]
    value, *both = (seconds(function, *arguments) for function in compiled)
    # Fixed when compiling, and so the same for any number of passes.
    memory = " / ".join(f"{function.memory_analysis().temp_size_in_bytes / 1e6:.0f}" for function in compiled)
    row(title, f"{1000 * value:.1f} ms", *(f"{spent / value:.2f}x" for spent in both), memory)


def hypergradient(title: str, X: np.ndarray, y: np.ndarray) -> None:
    """Each contestant gets the loosest tolerance that brings its derivative close enough to the closed form."""
    X, y, X_test, y_test, lam = X[:1000], y[:1000], X[1000:], y[1000:], 0.05
    plain = {"standardize": False, "intercept": False}
    coef = jpr.fit(X, y, lam, tol=0, **plain).coef
    live = coef != 0
    slope = -np.linalg.solve(X[:, live].T @ X[:, live] / len(X), np.sign(coef[live]))
    exact = 2 * (X_test @ coef - y_test) @ X_test[:, live] @ slope / len(X_test)

    def ours(lam: jax.Array, X: jax.Array, tol: float) -> jax.Array:
        return jpr.fit(X, y, lam, tol=tol, **plain).coef

    def theirs(lam: jax.Array, X: jax.Array, tol: float) -> jax.Array:
        with warnings.catch_warnings(action="ignore"):
            import jaxopt
        solver = jaxopt.ProximalGradient(
            lambda coef, X: ((X @ coef - y) ** 2).mean() / 2,
            jaxopt.prox.prox_lasso,
            maxiter=10_000,
            tol=tol,
            implicit_diff_solve=functools.partial(jaxopt.linear_solve.solve_normal_cg, tol=tol),
        )
        return solver.run(jnp.zeros(X.shape[1]), lam, X).params

    def timed(solve: Callable[..., jax.Array]) -> list[float]:
        derivative = jax.jit(jax.grad(lambda *given: ((X_test @ solve(*given) - y_test) ** 2).mean()))
        rows, tol, times = jnp.asarray(X), 0.1, []
        for accuracy in (1e-4, 1e-8):
            while (short := abs(derivative(lam, rows, tol) / exact - 1) > accuracy) and tol > 1e-14:
                tol /= 10
            times.append(np.nan if short else seconds(derivative, lam, rows, tol))
        return times

    peer = timed(theirs) if importlib.util.find_spec("jaxopt") else [np.nan] * 2
    for accuracy, mine, other in zip(("1e-4", "1e-8"), timed(ours), peer, strict=True):
        compared = ("not run", "") if np.isnan(other) else (f"{1000 * other:.1f} ms", f"{other / mine:.1f}x")
        row(title, accuracy, f"{1000 * mine:.1f} ms", *compared)


def subsamples(title: str, X: np.ndarray, y: np.ndarray) -> None:
    grid = jpr.fit_path(X, y).lambdas

    jpr.stability_selection(X, y, n_subsamples=4, lambdas=grid)
    start = time.perf_counter()
    jpr.stability_selection(X, y, lambdas=grid)
    ours, rng, start = time.perf_counter() - start, np.random.default_rng(0), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(10):
            rows = rng.permutation(len(X))[: len(X) // 2]
            scaled = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0)
            lasso_path(scaled, y[rows] - y[rows].mean(), alphas=grid)
    theirs = 20 * (time.perf_counter() - start)
    row(title, f"{ours:.3f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}x")


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    table(
        "Value and gradient, over the value alone",
        "problem",
        "value",
        "lambda, mix and factors",
        "X and weights",
        "working MB of the three",
    )
    mid = synthetic(2000, 500, neighbours=0.5)
    gradient_cost("one fit, 2000 x 500", *mid)
    gradient_cost("10 folds x 100 lambdas, 2000 x 500", *mid, folds=10)
    gradient_cost("one fit, 200 x 10000", *synthetic(200, 10_000, neighbours=0.5))
    X, y = synthetic(5000, 100)
    gradient_cost("one logistic fit, 5000 x 100", X, y > 0, family="binomial")

    table("The derivative of held-out error in lambda", "problem", "relative error", "jaxpenreg", "jaxopt", "ratio")
    hypergradient("1000 x 200", *synthetic(2000, 200, neighbours=0.5))
    hypergradient("1000 x 200, all pairs 0.9", *synthetic(2000, 200, all_pairs=0.9))

    table("200 subsamples x 100 lambdas", "problem", "jaxpenreg", "`lasso_path` loop (20 x 10 subsamples)", "ratio")
    subsamples("1000 x 100", *synthetic(1000, 100, neighbours=0.5))
    subsamples("2000 x 500", *mid)
    subsamples("1000 x 200, all pairs 0.9", *synthetic(1000, 200, all_pairs=0.9))
    subsamples("100 x 2000", *synthetic(100, 2000, neighbours=0.5))


if __name__ == "__main__":
    main()
