"""Run each contestant in a process of its own, and find its fastest fair setting.

A worker gets a folder. It holds what `Problem.write` writes, and `job.json` with the
contestant, action, tol, jobs and seconds. The worker calls the action once and then, unless seconds is 0, again until
that time has passed. It writes `result.json` with every call's time and the peak memory and, if seconds is 0, the
coefficients that the action returned as `coef`.
"""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

import jaxpenreg as jpr
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.protocol import Problem, spreads
from benchmarks.workloads import Task, Workload

ACCURACY = 1e-7
N_FOLDS = 10
# The seconds that a peer may spend on imports and compiling.
_START_UP = 25


class Measurement(NamedTuple):
    contestant: str
    warm_s: float
    first_s: float
    peak_mb: float | None
    error: float | None
    tol: float
    jobs: int


def objectives(problem: Problem, coef: np.ndarray) -> np.ndarray:
    """The objectives at the best intercept, from the rows themselves, as shares of the first, the null model's.

    For a family other than the Gaussian, they are taken at every ninth lambda.
    """
    X, y, _, l1_ratios, lambdas, family = problem
    coef, every = coef.reshape(*lambdas.shape, X.shape[1], -1), 1 if family == "gaussian" else 9
    y = np.eye(coef.shape[-1])[y.astype(int)] if family == "multinomial" else y

    def loss(coef: np.ndarray) -> float:
        eta = X @ coef
        if family == "gaussian":
            return (y.reshape(eta.shape) - eta).var(axis=0).sum() / 2
        rows = jpr.reference.Glm(np.zeros((len(y), 1)), y, family=family, offset=eta - eta.mean(axis=0))
        start = np.zeros(coef.shape[-1])
        return minimize(lambda b0: rows.loss(start, b0)[::2], start, jac=True, tol=1e-10).fun

    coef, mix = coef[:, ::every], l1_ratios[:, None, None, None]
    scaled = coef * spreads(X)[:, None]
    penalty = (mix * abs(scaled) + (1 - mix) / 2 * scaled**2).sum(axis=(2, 3))
    values = np.array([[loss(model) for model in path] for path in coef]) + lambdas[:, ::every] * penalty
    return values / loss(np.zeros(coef.shape[2:]))


def make_problem(data: Workload, l1_ratios: tuple[float, ...]) -> tuple[Problem, np.ndarray]:
    """The problem on the default grid, and its optimal objectives."""
    X, y, family = data
    exact = [jpr.fit_path(X, y, family=family, l1_ratio=ratio, tol=0) for ratio in l1_ratios]
    folds = np.random.default_rng(0).permutation(len(y))
    if family in ("binomial", "multinomial"):
        folds[np.lexsort([folds, y])] = np.arange(len(y))
    problem = Problem(X, y, folds % N_FOLDS, np.array(l1_ratios), np.array([path.lambdas for path in exact]), family)
    return problem, objectives(problem, np.array([path.coef for path in exact]))


class Referee:
    """Measures contestants on one problem, whose files are in `folder`."""

    def __init__(self, data: Workload, task: Task, folder: Path, seconds: float, patience: float) -> None:
        self._task, self._folder, self._seconds, self._patience = task, folder, seconds, patience
        self._problem, self._optimum = make_problem(data, task.l1_ratios)
        self._problem.write(folder)

    def _run(self, contestant: str, action: str, tol: float, jobs: int, seconds: float) -> Any:
        job = {"contestant": contestant, "action": action, "tol": tol, "jobs": jobs, "seconds": seconds}
        (self._folder / "job.json").write_text(json.dumps(job))
        command = [*CONTESTANTS[contestant].command(), str(self._folder)]
        # In a session of its own, so that its parallel workers can be stopped with it.
        with subprocess.Popen(command, start_new_session=True) as process:
            try:
                if process.wait(None if contestant == OURS else self._patience):
                    raise subprocess.CalledProcessError(process.returncode, contestant)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return json.loads((self._folder / "result.json").read_text())

    def _error(self, contestant: str, tol: float) -> float:
        self._run(contestant, self._task.judged_by, tol, 1, 0)
        # Both ways, so that a contestant that beat the supposed optimum would show.
        return float(abs(objectives(self._problem, np.fromfile(self._folder / "coef")) - self._optimum).max())

    def measure(self, contestant: str) -> Measurement:
        """Raises a `SubprocessError` if the contestant fails, or runs out of patience in every mode."""
        task = self._task
        # A tighter tolerance than the default would only be slower, so just the looser ones are tried.
        tol, *looser = CONTESTANTS[contestant].tolerances if task.judged_by == "paths" else (0,)
        reached = self._error(contestant, tol) if task.judged_by else None
        for candidate in looser if looser and reached <= ACCURACY else []:
            if (found := self._error(contestant, candidate)) > ACCURACY:
                break
            tol, reached = candidate, found

        runs = []
        both = "path" not in task.action and CONTESTANTS[contestant].has_jobs
        for jobs in sorted({1, os.cpu_count() or 1}, reverse=True) if both else [1]:
            try:
                result = self._run(contestant, task.action, tol, jobs, self._seconds)
            except subprocess.TimeoutExpired:
                if not runs:
                    raise
                continue
            first, *warm = result["times"]
            runs.append(Measurement(contestant, float(np.median(warm)), first, result["peak_mb"], reached, tol, jobs))
        best = min(runs, key=lambda measurement: measurement.warm_s)
        if contestant != OURS:
            # A later peer that needs longer than this for two calls cannot be the fastest.
            self._patience = min(self._patience, _START_UP + 4 * best.warm_s)
        return best
