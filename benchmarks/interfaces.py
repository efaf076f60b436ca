"""What the interfaces cost: the estimators, the import, and a run of the command line. Prints Markdown."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.workloads import WORKLOADS, MissingDataError, data_file

# What the estimators' default tolerance comes to.
TOL = 1e-8
IMPORT = """
import time
start = time.perf_counter()
import jax
middle = time.perf_counter()
import jaxpenreg
print(middle - start, time.perf_counter() - start)
"""
SCRIPT = """
import sys
import pandas as pd
from sklearn.linear_model import LassoCV
X = pd.read_csv(sys.argv[1], sep=";")
y = X.pop("quality")
model = LassoCV(cv=10).fit((X - X.mean()) / X.std(ddof=0), y)
print(model.alpha_, pd.Series(model.coef_, X.columns) / X.std(ddof=0))
"""


class Row(NamedTuple):
    """Times in seconds. The target is met if `ours` is at most `allowance` above `baseline`."""

    title: str
    ours: float
    against: str
    baseline: float
    allowance: float | None


def medians(*calls: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter) -> list[float]:
    """Each call's median time. They take turns, so that a busy machine slows them alike."""

    def seconds(call: Callable[[], object]) -> float:
        start = clock()
        call()
        return clock() - start

    rounds = [[seconds(call) for call in calls] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def python(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    # A checkout gets to keep its bytecode, as the installed packages that it is compared with do.
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def estimator_rows(workloads: list[str], repeats: int) -> Iterator[Row]:
    import numpy as np

    import jaxpenreg as jpr
    from jaxpenreg.estimators import Lasso, LassoCV

    for workload in workloads:
        X, y = WORKLOADS[workload]()
        # The estimator's folds, which are not shuffled.
        folds = np.concatenate([np.full(len(part), k) for k, part in enumerate(np.array_split(y, 10))])
        lam = jpr.fit_path(X, y, n_lambdas=1).lambdas[0] / 10
        pairs = {
            "fit": (Lasso(lam, standardize=True), partial(jpr.fit, X, y, lam, tol=TOL)),
            "cross_validate": (
                LassoCV(cv=10, standardize=True),
                partial(jpr.cross_validate, X, y, folds=folds, tol=TOL),
            ),
        }
        for name, (estimator, function) in pairs.items():
            calls = partial(estimator.fit, X, y), function
            medians(*calls, repeats=1)
            ours, bare = medians(*calls, repeats=3 * repeats)
            yield Row(f"`{type(estimator).__name__}.fit`, {workload}", ours, f"`{name}`", bare, max(1e-3, bare / 10))


def import_rows(repeats: int) -> Iterator[Row]:
    python("-c", IMPORT)
    times = [[float(word) for word in python("-c", IMPORT).split()] for _ in range(repeats)]
    bare, ours = map(statistics.median, zip(*times, strict=True))
    yield Row("`import jaxpenreg`", ours, "`import jax`", bare, 0.1)


def command_rows(repeats: int) -> Iterator[Row]:
    file = data_file("winequality-red.csv")
    with tempfile.TemporaryDirectory() as cache:
        run = partial(python, "-m", "jaxpenreg", "cv", file, "--target", "quality", JAX_COMPILATION_CACHE_DIR=cache)
        (first,) = medians(run, repeats=1)
        later, script = medians(run, partial(python, "-c", SCRIPT, file), repeats=repeats)
    yield Row("`jaxpenreg cv`, wine, first run", first, "pandas and `LassoCV`", script, None)
    yield Row("`jaxpenreg cv`, wine, later runs", later, "pandas and `LassoCV`", script, 0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=["diabetes", "mid", "tall"])
    parser.add_argument("--repeats", type=int, default=7, help="runs of each process; estimators get three times this")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be positive")
    repeats, skipped = arguments.repeats, []

    print("| measured | ms | against | ms | allowed extra, ms | met |\n|---|--:|---|--:|--:|---|")
    for rows in (import_rows(repeats), command_rows(repeats), estimator_rows(arguments.workloads, repeats)):
        try:
            for title, ours, against, baseline, allowance in rows:
                verdict = " | "
                if allowance is not None:
                    verdict = f"{1e3 * allowance:.1f} | {'yes' if ours <= baseline + allowance else 'no'}"
                print(f"| {title} | {1e3 * ours:.1f} | {against} | {1e3 * baseline:.1f} | {verdict} |")
        except MissingDataError as error:
            skipped.append(f"\nSkipped: {error}.")
    print(f"\nMedian wall times on {os.cpu_count()} cores.", *skipped, sep="\n")


if __name__ == "__main__":
    main()
