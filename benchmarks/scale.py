"""Time 10-fold cross-validation on streamed rows: `python -m benchmarks.scale [--rows N]` prints Markdown."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import jaxpenreg as jpr

COLUMNS, BATCH_ROWS, SUBSET_ROWS, COLUMN_MEAN = 100, 50_000, 200_000, 1e6


def batches(n_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, BATCH_ROWS):
        X = rng.standard_normal((min(BATCH_ROWS, n_rows - start), COLUMNS))
        y = X[:, 0] - X[:, 1] + X[:, 2] / 10 + rng.standard_normal(len(X))
        X += COLUMN_MEAN
        yield X, y


def baseline(n_rows: int) -> None:
    gram = np.zeros((COLUMNS, COLUMNS))
    for X, _ in batches(n_rows):
        gram += X.T @ X


def serial_baseline(n_rows: int) -> None:
    """Between products, BLAS's idle threads can slow the one that makes the batches."""
    with threadpool_limits(1):
        baseline(n_rows)


def streamed(n_rows: int) -> None:
    assert jpr.summarize(batches(n_rows), folds=10).cross_validate().converged


def measure(work: Callable[[int], None], n_rows: int) -> tuple[float, float, float]:
    """Seconds, compiling included; CPU seconds; and the peak gigabytes of the whole process."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(n_rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1e-9 if sys.platform == "darwin" else 1024e-9)
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def disagreement(n_rows: int) -> tuple[float, float]:
    """The largest gaps from the in-memory answer: in the coefficients, and relative in the fold scores."""
    parts = [{"X": X, "y": y, "folds": np.arange(len(y)) % 10} for X, y in batches(n_rows)]
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    ours, expected = jpr.summarize(parts).cross_validate(), jpr.cross_validate(**whole)
    return abs(ours.path.coef - expected.path.coef).max(), abs(ours.fold_scores / expected.fold_scores - 1).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    n_rows = parser.parse_args().rows
    # A fresh process for each, so that its peak memory is its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, *bases = (pool.apply(measure, (work, n_rows)) for work in (streamed, baseline, serial_baseline))
    base, subset = min(bases), min(n_rows, SUBSET_ROWS)
    coef, scores = disagreement(subset)

    print(f"{n_rows:,} x {COLUMNS} normal values with mean {COLUMN_MEAN:g}, in batches of {BATCH_ROWS:,} rows.\n")
    print("| producing the batches, and | seconds | CPU seconds | peak GB |\n|---|---|---|---|")
    for name, row in (
        ("NumPy's `X.T @ X`, on one thread or all", base),
        ("10-fold cross-validation, compiling included", ours),
    ):
        print("| {} | {:.1f} | {:.1f} | {:.2f} |".format(name, *row))
    print(f"\nThe ratio of the times is {ours[0] / base[0]:.2f}. The targets are 1.5 and 1 GB.")
    print(f"On {subset:,} rows, the coefficients are within {coef:.0e} of the in-memory ones,", end=" ")
    print(f"and the fold scores within a share of {scores:.0e}.")


if __name__ == "__main__":
    main()
