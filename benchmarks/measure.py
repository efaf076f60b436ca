"""Run each contestant in a process of its own, and find its fastest fair setting.

A worker gets a folder. It holds each field of `Problem` as row-major float64 bytes, and `job.json` with the
contestant, action, tol, jobs and seconds. The worker calls the action once and then, unless seconds is 0, again until
that time has passed. It writes `result.json` with every call's time and the peak memory and, if seconds is 0, the
coefficients that the action returned as `coef`.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxpenreg as jpr
from benchmarks.contestants import CONTESTANTS, Problem
from benchmarks.workloads import Task

ACCURACY = 1e-7
N_FOLDS = 10


class Measurement(NamedTuple):
    contestant: str
    warm_s: float
    first_s: float
    peak_mb: float | None
    error: float | None
    tol: float
    jobs: int


def objectives(problem: Problem, coef: np.ndarray) -> np.ndarray:
    """The (A, L) objectives at the best intercept, as shares of the null model's, from the rows themselves."""
    X, y = problem.X - problem.X.mean(axis=0), problem.y - problem.y.mean()
    loss = np.array([((y - path @ X.T) ** 2).mean(axis=1) / 2 for path in coef])
    scaled, mix = coef * X.std(axis=0), problem.l1_ratios[:, None, None]
    return (loss + problem.lambdas * (mix * abs(scaled) + (1 - mix) / 2 * scaled**2).sum(axis=2)) / (y.var() / 2)


def measure(X: np.ndarray, y: np.ndarray, task: Task, names: list[str], seconds: float) -> Iterator[Measurement]:
    exact = [jpr.fit_path(X, y, l1_ratio=ratio, tol=0) for ratio in task.l1_ratios]
    folds = np.random.default_rng(0).permutation(len(y)) % N_FOLDS
    problem = Problem(X, y, folds, np.array(task.l1_ratios), np.array([path.lambdas for path in exact]))
    optimum = objectives(problem, np.array([path.coef for path in exact]))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for field, array in problem._asdict().items():
            np.asarray(array, float).tofile(folder / field)

        def run(contestant: str, action: str, tol: float, jobs: int, seconds: float) -> Any:
            job = {"contestant": contestant, "action": action, "tol": tol, "jobs": jobs, "seconds": seconds}
            (folder / "job.json").write_text(json.dumps(job))
            subprocess.run([*CONTESTANTS[contestant].command(), name], check=True)
            return json.loads((folder / "result.json").read_text())

        def error(contestant: str, tol: float) -> float:
            run(contestant, task.judged_by, tol, 1, 0)
            coef = np.fromfile(folder / "coef").reshape(*problem.lambdas.shape, -1)
            # Both ways, so that a contestant that beat the supposed optimum would show.
            return float(abs(objectives(problem, coef) - optimum).max())

        for contestant in (name for name in names if CONTESTANTS[name].can_do(task.action)):
            # A tighter tolerance than the default would only be slower, so just the looser ones are tried.
            tol, *looser = CONTESTANTS[contestant].tolerances if task.judged_by == "paths" else (0,)
            reached = error(contestant, tol) if task.judged_by else None
            for candidate in looser if looser and reached <= ACCURACY else []:
                if (found := error(contestant, candidate)) > ACCURACY:
                    break
                tol, reached = candidate, found

            both = "path" not in task.action and CONTESTANTS[contestant].has_jobs
            runs = []
            for jobs in sorted({1, os.cpu_count() or 1}) if both else [1]:
                result = run(contestant, task.action, tol, jobs, seconds)
                first, *warm = result["times"]
                runs.append(
                    Measurement(contestant, float(np.median(warm)), first, result["peak_mb"], reached, tol, jobs)
                )
            yield min(runs, key=lambda measurement: measurement.warm_s)
