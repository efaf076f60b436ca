"""The solvers that compete. A new one in Python is a subclass of `Contestant` and an entry in `CONTESTANTS`."""

import importlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    """Raw X and y, fold ids, (A,) mixes and (A, L) falling lambdas, for jaxpenreg's default objective."""

    X: np.ndarray
    y: np.ndarray
    folds: np.ndarray
    l1_ratios: np.ndarray
    lambdas: np.ndarray


class Contestant:
    distribution: str
    module: str
    # The default first, then ever looser ones.
    tolerances: tuple[float, ...]
    # Whether cross-validation has a serial and a parallel mode to choose between.
    has_jobs = True

    def version(self) -> str | None:
        """None if it is not installed."""
        if importlib.util.find_spec(self.module.partition(".")[0]) is None:
            return None
        return importlib.metadata.version(self.distribution)

    def command(self) -> list[str]:
        """The program that times it, given the folder that `benchmarks.measure` describes."""
        return [sys.executable, "-m", "benchmarks.worker"]

    def load(self) -> Any:
        return importlib.import_module(self.module)

    def paths(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        """(A, L, p) coefficients on all rows, in the units of X."""
        raise NotImplementedError

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        raise NotImplementedError


class Jaxpenreg(Contestant):
    distribution, module, tolerances, has_jobs = "jax", "jaxpenreg", (1e-7,), False

    def version(self) -> str:
        return f"{self.load().__version__} on JAX {super().version()}"

    def paths(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        fit_path = self.load().fit_path
        grids = zip(problem.l1_ratios, problem.lambdas, strict=True)
        return np.array([fit_path(problem.X, problem.y, l1_ratio=a, lambdas=grid, tol=tol).coef for a, grid in grids])

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        X, y, folds, l1_ratios, lambdas = problem
        return self.load().cross_validate(X, y, folds=folds, l1_ratio=l1_ratios, lambdas=lambdas, tol=tol)


class ScikitLearn(Contestant):
    """It cannot scale inside folds, so it does less work than the others: X is scaled once, on all rows."""

    distribution, module, tolerances = "scikit-learn", "sklearn.linear_model", (1e-4, 1e-3, 1e-2, 1e-1)

    @staticmethod
    def _scaled(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = np.subtract(X, X.mean(axis=0), order="F")
        spread = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(X))
        spread[spread == 0] = 1
        scaled /= spread
        return scaled, spread

    def paths(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        (X, spread), y = self._scaled(problem.X), problem.y - problem.y.mean()
        enet_path, grids = self.load().enet_path, zip(problem.l1_ratios, problem.lambdas, strict=True)
        coefs = [enet_path(X, y, l1_ratio=a, alphas=grid, tol=tol, copy_X=False)[1].T for a, grid in grids]
        return np.array(coefs) / spread

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        from sklearn.model_selection import PredefinedSplit

        # It cannot be given a grid for each mix, but its default recipe is ours.
        first = problem.lambdas[0]
        grid = {"alphas": first} if len(problem.lambdas) == 1 else {"alphas": len(first), "eps": first[-1] / first[0]}
        search = self.load().ElasticNetCV(
            l1_ratio=problem.l1_ratios, cv=PredefinedSplit(problem.folds), tol=tol, n_jobs=jobs, copy_X=False, **grid
        )
        return search.fit(self._scaled(problem.X)[0], problem.y)


class Glmnet(Contestant):
    """R's glmnet, through the Rscript that the RSCRIPT variable or the PATH names."""

    tolerances = (1e-7, 1e-6, 1e-5, 1e-4)
    _rscript = os.environ.get("RSCRIPT", "Rscript")

    def version(self) -> str | None:
        if shutil.which(self._rscript) is None:
            return None
        script = "library(doMC); library(jsonlite); cat(format(packageVersion('glmnet')))"
        return subprocess.run([self._rscript, "-e", script], capture_output=True, text=True).stdout or None

    def command(self) -> list[str]:
        return [self._rscript, str(Path(__file__).with_name("glmnet_worker.R"))]


OURS = "jaxpenreg"
CONTESTANTS: dict[str, Contestant] = {OURS: Jaxpenreg(), "scikit-learn": ScikitLearn(), "glmnet": Glmnet()}
