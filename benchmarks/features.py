"""Everyday calls beside scikit-learn's, on data that the main benchmark does not use. Prints Markdown.

Both libraries minimise the same objective, at their default tolerances. Each feature runs in a fresh process, so a
first call includes whatever compiling its shape needs.
"""

import argparse
import itertools
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
import sklearn
from sklearn import linear_model
from sklearn.model_selection import KFold, LeaveOneOut

import jaxpenreg as jpr
from benchmarks.interfaces import medians
from benchmarks.workloads import XY, MissingDataError, synthetic, table, wine
from jaxpenreg import estimators

# Our call and the peer's.
Pair = tuple[Callable[[], object], Callable[[], object]]

MIXES = [0.2, 0.6, 1.0]
INPUTS: dict[str, Callable[[], XY]] = {
    "small": partial(synthetic, 300, 24, neighbours=0.3, seed=11),
    "medium": partial(synthetic, 1200, 90, neighbours=0.7, seed=12),
    "large": partial(synthetic, 12_000, 350, neighbours=0.3, seed=13),
    "square": partial(synthetic, 2500, 1200, neighbours=0.3, seed=15),
    "wide": partial(synthetic, 120, 3000, neighbours=0.3, seed=14),
    "white wine": partial(wine, "white"),
    "abalone": lambda: table("abalone", ["Rings"], "gaussian")[:2],
}


def strength(X: np.ndarray, y: np.ndarray) -> float:
    """A fiftieth of the least lambda that keeps every column out."""
    return float(abs(X.T @ (y - y.mean(axis=0))).max() / len(y) / 50)


def fits(name: str, X: np.ndarray, y: np.ndarray, *arguments: Any, **parameters: Any) -> Pair:
    """`fit` of the two libraries' estimators of this name."""
    ours, peer = (getattr(library, name)(*arguments, **parameters) for library in (estimators, linear_model))
    return partial(ours.fit, X, y), partial(peer.fit, X, y)


def lasso(X: np.ndarray, y: np.ndarray) -> Pair:
    return fits("Lasso", X, y, strength(X, y))


def one_fit(X: np.ndarray, y: np.ndarray) -> Pair:
    return partial(jpr.fit, X, y, strength(X, y), standardize=False), lasso(X, y)[1]


def predict(pair: Callable[..., Pair], X: np.ndarray, y: np.ndarray) -> Pair:
    ours, peer = (partial(call().predict, X) for call in pair(X, y))  # type: ignore[attr-defined]
    return ours, peer


def predict_path(X: np.ndarray, y: np.ndarray) -> Pair:
    """scikit-learn's paths do not predict, so its users write the product."""
    path = jpr.fit_path(X, y)
    return partial(path.predict, X), lambda: X @ path.coef.T + path.intercept


def targets(X: np.ndarray, y: np.ndarray) -> Pair:
    rng = np.random.default_rng(0)
    return lasso(X, y[:, None] * rng.random(20) + X @ (rng.normal(size=(X.shape[1], 20)) ** 3 / X.shape[1] ** 0.5))


def logistic(X: np.ndarray, y: np.ndarray) -> Pair:
    labels = y > np.median(y)
    alpha = strength(X, labels)
    ours = estimators.ElasticNetClassifier(alpha, l1_ratio=1, standardize=False)
    solver = "newton-cd-gram" if X.shape[1] < 100 else "newton-cd"  # The faster of the two.
    peer = linear_model.LogisticRegression(alpha=alpha * len(y), l1_ratio=1, solver=solver)
    return partial(ours.fit, X, labels), partial(peer.fit, X, labels)


def every_option(X: np.ndarray, y: np.ndarray) -> Pair:
    """scikit-learn has no penalty factors, and of bounds only `positive`."""
    rng = np.random.default_rng(0)
    weights, factors = rng.random(len(y)), rng.uniform(0.5, 2, X.shape[1])
    options = {"weights": weights, "penalty_factor": factors, "lower": 0, "upper": 1, "standardize": False}
    peer = linear_model.ElasticNetCV(l1_ratio=MIXES, positive=True)
    return partial(jpr.cross_validate, X, y, folds=5, l1_ratio=MIXES, **options), partial(peer.fit, X, y, weights)


def transformed(function: Callable[..., Any], *arrays: np.ndarray) -> Callable[[], object]:
    compiled = jax.jit(function)

    def call() -> object:
        with jax.enable_x64(True):
            return jax.block_until_ready(compiled(*arrays))

    return call


def under_jit(X: np.ndarray, y: np.ndarray) -> Pair:
    ours = transformed(partial(jpr.cross_validate, folds=KFold(5), standardize=False), X, y)
    return ours, fits("LassoCV", X, y)[1]


def under_vmap(X: np.ndarray, y: np.ndarray) -> Pair:
    rows, lam = np.random.default_rng(0).integers(len(y), size=(200, 100)), strength(X, y)
    ours = transformed(jax.vmap(partial(jpr.fit, lam=lam, standardize=False)), X[rows], y[rows])
    return ours, lambda: [linear_model.Lasso(lam).fit(X[some], y[some]) for some in rows]


def new_shapes(X: np.ndarray, y: np.ndarray) -> Pair:
    """Each call meets 20 shapes that no earlier call has."""

    def loop(library: Any, sizes: Iterator[int]) -> None:
        for n_columns in np.linspace(5, X.shape[1], 20, dtype=int):
            n_rows = next(sizes)
            library.LassoCV().fit(X[:n_rows, :n_columns], y[:n_rows])

    ours, peer = (partial(loop, library, itertools.count(len(y), -1)) for library in (estimators, linear_model))
    return ours, peer


SIZES, REAL = ("small", "large"), ("white wine", "abalone")
FEATURES: dict[str, tuple[Callable[[np.ndarray, np.ndarray], Pair], tuple[str, ...]]] = {
    "`Fit.predict`": (partial(predict, one_fit), SIZES),
    "`Path.predict`": (predict_path, SIZES),
    "`Lasso.predict`": (partial(predict, lasso), SIZES),
    "`fit`": (one_fit, (*SIZES, "square", "wide", *REAL)),
    "`Lasso`": (lasso, (*SIZES, *REAL)),
    "`Lasso`, 20 targets": (targets, SIZES),
    "`ElasticNetCV`, 3 mixes": (partial(fits, "ElasticNetCV", l1_ratio=MIXES), (*SIZES, "abalone")),
    "`LassoLars`": (lambda X, y: fits("LassoLars", X, y, strength(X, y)), (*SIZES, "wide")),
    "`LassoLarsCV`": (partial(fits, "LassoLarsCV"), (*SIZES, "white wine")),
    "`ElasticNetClassifier`": (logistic, (*SIZES, "abalone")),
    "`LassoCV`, leave one out": (partial(fits, "LassoCV", cv=LeaveOneOut()), ("small",)),
    "`LassoCV`, float32": (lambda X, y: fits("LassoCV", X.astype(np.float32), y.astype(np.float32)), SIZES),
    "`cross_validate`, weights, bounds, factors, 3 mixes": (every_option, SIZES),
    "`cross_validate` under `jit`": (under_jit, SIZES),
    "`fit` under `vmap`, 200 samples of 100 rows": (under_vmap, ("small",)),
    "`LassoCV` on 20 new shapes": (new_shapes, ("medium",)),
}


def measure(feature: str, seconds: float, clock: Callable[[], float]) -> list[str]:
    """The feature's rows of the table."""
    warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
    (pair, inputs), rows = FEATURES[feature], []
    for name in inputs:
        try:
            X, y = INPUTS[name]()
        except MissingDataError as error:
            rows.append(f"| {feature} | {name}: {error} | | | | |")
            continue
        calls = pair(X, y)
        first, _ = medians(*calls, repeats=1, clock=clock)
        repeats = int(np.clip(seconds / sum(medians(*calls, repeats=1, clock=clock)), 1, 200))
        # Not in turns: each library's BLAS threads would still be spinning when the other starts.
        (ours,), (peer,) = (medians(call, repeats=max(repeats, 5), clock=clock) for call in calls)
        times = " | ".join(f"{float(f'{1e3 * value:.3g}'):,g}" for value in (ours, first, peer))
        rows.append(f"| {feature} | {name}, {len(X):,} x {X.shape[1]:,} | {times} | {peer / ours:.1f}x |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the features whose title has one of these")
    parser.add_argument("--seconds", type=float, default=0.4, help="how long to repeat each pair of calls")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, which a busy machine disturbs less")
    arguments = parser.parse_args()
    chosen = [title for title in FEATURES if any(word in title for word in arguments.words or [""])]
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    print("| feature | data | warm ms | first call ms | scikit-learn ms | speed-up |\n|---|---|--:|--:|--:|--:|")
    # The processes are forked from one that has done the imports, and nothing else.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxpenreg.estimators", "sklearn.linear_model", "pandas"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for rows in processes.map(partial(measure, seconds=arguments.seconds, clock=clock), chosen):
            print(*rows, sep="\n", flush=True)
    versions = f"JAX {jax.__version__}, scikit-learn {sklearn.__version__}"
    print(f"\nMedian {'CPU' if arguments.cpu_time else 'wall'} times on {os.cpu_count()} cores. {versions}.")


if __name__ == "__main__":
    main()
