"""The solvers that compete. A new one in Python is a subclass of `Contestant` and an entry in `CONTESTANTS`."""

import functools
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.path_peers import Adelie, Celer, Glum, ScikitLearnLoop, Skglm
from benchmarks.protocol import Contestant, Problem

FAMILIES = ("gaussian", "binomial", "poisson", "multinomial", "cox")
STEPWISE_FEATURES, STAGEWISE_STEP, STAGEWISE_STEPS = 5, 0.004, 350


class Jaxpenreg(Contestant):
    distribution, module, tolerances, has_jobs = "jax", "jaxpenreg", (1e-7,), False
    families = FAMILIES

    def version(self) -> str:
        return f"{self.load().__version__} on JAX {super().version()}"

    def paths(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        fit_path = functools.partial(self.load().fit_path, problem.X, problem.y, family=problem.family, tol=tol)
        grids = zip(problem.l1_ratios, problem.lambdas, strict=True)
        return np.array([fit_path(l1_ratio=a, lambdas=grid).coef for a, grid in grids])

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        X, y, folds, mixes, lambdas, family = problem
        return self.load().cross_validate(X, y, family=family, folds=folds, l1_ratio=mixes, lambdas=lambdas, tol=tol)

    def lars_path(self, problem: Problem, tol: float, jobs: int) -> Any:
        return self.load().lars_path(problem.X, problem.y, lasso=True)

    def lars_on_grid(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        path = self.lars_path(problem, tol, jobs)
        return np.array([[path.at(lam=lam).coef for lam in problem.lambdas[0]]])

    def _by_method(self, problem: Problem, method: str, **options: float) -> object:
        return self.load().cross_validate(problem.X, problem.y, folds=problem.folds, method=method, **options)

    def lars_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        return self._by_method(problem, "lasso_lars")

    def stepwise_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        return self._by_method(problem, "stepwise", max_features=STEPWISE_FEATURES)

    def stagewise_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        return self._by_method(problem, "stagewise", step=STAGEWISE_STEP, n_steps=STAGEWISE_STEPS)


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
        X, spread = self._scaled(problem.X)
        path, responses = functools.partial(self.load().enet_path, X, tol=tol, copy_X=False), np.atleast_2d(problem.y.T)
        grids = zip(problem.l1_ratios, problem.lambdas, strict=True)
        coefs = [[path(y - y.mean(), l1_ratio=a, alphas=grid)[1].T / spread for y in responses] for a, grid in grids]
        return np.moveaxis(coefs, 1, -1)

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        # It cannot be given a grid for each mix, but its default recipe is ours.
        first = problem.lambdas[0]
        grid = {"alphas": first} if len(problem.lambdas) == 1 else {"alphas": len(first), "eps": first[-1] / first[0]}
        search = self.load().ElasticNetCV(l1_ratio=problem.l1_ratios, cv=problem.splits(), tol=tol, n_jobs=jobs, **grid)
        X = self._scaled(problem.X)[0]
        return [search.set_params(copy_X=problem.y.ndim > 1).fit(X, y) for y in np.atleast_2d(problem.y.T)]

    def lars_path(self, problem: Problem, tol: float, jobs: int) -> tuple[np.ndarray, np.ndarray]:
        (X, spread), y = self._scaled(problem.X), problem.y - problem.y.mean()
        # Its default of 500 steps would cut some paths short.
        knots, _, coef = self.load().lars_path(X, y, Gram="auto", method="lasso", max_iter=10**5, copy_X=False)
        return knots, coef.T / spread

    def lars_on_grid(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        knots, coef = self.lars_path(problem, tol, jobs)
        return np.array([np.interp(-problem.lambdas[0], -knots, column) for column in coef.T]).T[None]

    def lars_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        search = self.load().LassoLarsCV(cv=problem.splits(), max_iter=10**5, n_jobs=jobs, copy_X=False)
        return search.fit(self._scaled(problem.X)[0], problem.y)

    def stepwise_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        from sklearn.feature_selection import SequentialFeatureSelector

        options = {"n_features_to_select": STEPWISE_FEATURES, "scoring": "neg_mean_squared_error", "n_jobs": jobs}
        selector = SequentialFeatureSelector(self.load().LinearRegression(), cv=problem.splits(), **options)
        return selector.fit(problem.X, problem.y)


class NumpyLoop(Contestant):
    """Forward stagewise as one would write it in NumPy: one matrix product over the rows for each step."""

    distribution, module, has_jobs = "numpy", "numpy", False

    def stagewise_cv(self, problem: Problem, tol: float, jobs: int) -> object:
        errors = []
        for train, test in [*problem.splits(), (slice(None), slice(0))]:
            X, y = problem.X[train], problem.y[train]
            mean, spread = X.mean(axis=0), X.std(axis=0)
            spread[spread == 0] = 1
            X, residual, step = (X - mean) / spread, y - y.mean(), STAGEWISE_STEP * y.std()
            moves = np.zeros((STAGEWISE_STEPS + 1, X.shape[1]))
            for move in moves[1:]:
                pull = residual @ X
                column = abs(pull).argmax()
                move[column] = step * np.sign(pull[column])
                residual -= move[column] * X[:, column]
            predictions = moves.cumsum(axis=0) @ ((problem.X[test] - mean) / spread).T + y.mean()
            errors.append(((predictions - problem.y[test]) ** 2).sum(axis=1))
        return np.sum(errors, axis=0) / len(problem.y)


class Glmnet(Contestant):
    """R's glmnet, through the Rscript that the RSCRIPT variable or the PATH names."""

    tolerances = (1e-7, 1e-6, 1e-5, 1e-4)
    _rscript = os.environ.get("RSCRIPT", "Rscript")

    def can_do(self, action: str, family: str) -> bool:
        return action in ("paths", "cross_validate") and family in FAMILIES

    def version(self) -> str | None:
        if shutil.which(self._rscript) is None:
            return None
        script = "library(doMC); library(jsonlite); cat(format(packageVersion('glmnet')))"
        return subprocess.run([self._rscript, "-e", script], capture_output=True, text=True).stdout or None

    def command(self) -> list[str]:
        return [self._rscript, str(Path(__file__).with_name("glmnet_worker.R"))]


OURS = "jaxpenreg"
CONTESTANTS: dict[str, Contestant] = {
    OURS: Jaxpenreg(),
    "scikit-learn": ScikitLearn(),
    "glmnet": Glmnet(),
    "NumPy": NumpyLoop(),
    "scikit-learn loop": ScikitLearnLoop(),
    "celer": Celer(),
    "skglm": Skglm(),
    "glum": Glum(),
    "adelie": Adelie(),
}
