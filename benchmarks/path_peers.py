"""Peers that are driven one lasso path at a time, because they have no cross-validation on given folds and lambdas."""

import os
import subprocess
import sys
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.protocol import Contestant, Problem, spreads


class PathPeer(Contestant):
    """It does less work than jaxpenreg: X is scaled once, on all rows, and predictions are not scored."""

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        """(L, p) or (L, p, K) coefficients."""
        raise NotImplementedError

    def _scaled(self, X: Any) -> tuple[Any, np.ndarray]:
        spread = spreads(X)
        return (
            X @ scipy.sparse.diags(1 / spread) if scipy.sparse.issparse(X) else (X - X.mean(axis=0)) / spread
        ), spread

    def _fit(self, X: Any, rows: Any, problem: Problem, tol: float) -> np.ndarray:
        part = X[rows].tocsc() if scipy.sparse.issparse(X) else np.asfortranarray(X[rows])
        coef = self.path(part, problem.y[rows], problem.family, problem.lambdas[0], tol)
        return np.reshape(coef, (len(coef), X.shape[1], -1))

    def paths(self, problem: Problem, tol: float, jobs: int) -> np.ndarray:
        X, spread = self._scaled(problem.X)
        return self._fit(X, slice(None), problem, tol)[None] / spread[:, None]

    def _predict(self, X: Any, train: Any, test: Any, problem: Problem, tol: float) -> np.ndarray:
        return X[test] @ self._fit(X, train, problem, tol).swapaxes(0, 1).reshape(X.shape[1], -1)

    def cross_validate(self, problem: Problem, tol: float, jobs: int) -> object:
        from joblib import Parallel, delayed

        X, splits = self._scaled(problem.X)[0], [*problem.splits(), (slice(None), slice(1))]
        light = problem._replace(X=None)
        return Parallel(jobs, max_nbytes=None)(delayed(self._predict)(X, *split, light, tol) for split in splits)


def _warm_started(estimator: Any, X: Any, y: np.ndarray, name: str, values: np.ndarray) -> np.ndarray:
    return np.array([estimator.set_params(**{name: value}).fit(X, y).coef_.T.copy() for value in values])


class ScikitLearnLoop(PathPeer):
    distribution, module, tolerances = "scikit-learn", "sklearn.linear_model", (1e-4, 1e-3, 1e-2)
    families = ("gaussian", "binomial", "poisson", "multinomial")

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        if family == "gaussian":
            return _warm_started(self.load().Lasso(tol=tol, warm_start=True), X, y, "alpha", lambdas)
        model = self.load().PoissonRegressor if family == "poisson" else self.load().LogisticRegression
        # The logistic objective is a sum over the rows, and the Poisson one a mean.
        alphas = lambdas * (1 if family == "poisson" else len(y))
        return _warm_started(model(l1_ratio=1, tol=tol, warm_start=True), X, y, "alpha", alphas)


class Celer(PathPeer):
    distribution, module, tolerances = "celer", "celer.homotopy", (1e-4, 1e-3, 1e-2)

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        mean, sparse = np.ravel(X.mean(axis=0)), scipy.sparse.issparse(X)
        centring = {"X_offset": mean, "X_scale": np.ones(len(mean))} if sparse else {}
        path = self.load().celer_path(
            X if sparse else X - mean, y - y.mean(), "lasso", alphas=lambdas, tol=tol, prune=True, **centring
        )
        return path[1].T


class Skglm(PathPeer):
    distribution, module, tolerances = "skglm", "skglm", (1e-4, 1e-3, 1e-2)
    families = ("gaussian", "binomial")

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        if family == "gaussian":
            return self.load().Lasso(tol=tol).path(X, y, lambdas, return_n_iter=False)[1][:-1].T
        return _warm_started(self.load().SparseLogisticRegression(tol=tol, warm_start=True), X, y, "alpha", lambdas)


class Glum(PathPeer):
    distribution, module, tolerances = "glum", "glum", (1e-4, 1e-3, 1e-2)
    families = ("binomial", "poisson")

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        options = {"family": family, "l1_ratio": 1, "alpha_search": True, "alpha": list(lambdas), "gradient_tol": tol}
        return self.load().GeneralizedLinearRegressor(**options).fit(X, y).coef_path_


class Adelie(PathPeer):
    """It needs NumPy 1, so it runs in the Python that the ADELIE_PYTHON variable names."""

    distribution, module, tolerances = "adelie", "adelie", (1e-7, 1e-6, 1e-5)
    families = ("gaussian", "binomial", "poisson", "cox")  # Its multinomial penalty is always grouped.
    _python = os.environ.get("ADELIE_PYTHON", sys.executable)

    def version(self) -> str | None:
        script = "import importlib.metadata; print(importlib.metadata.version('adelie'), end='')"
        return subprocess.run([self._python, "-c", script], capture_output=True, text=True).stdout or None

    def command(self) -> list[str]:
        return [self._python, *super().command()[1:]]

    def path(self, X: Any, y: np.ndarray, family: str, lambdas: np.ndarray, tol: float) -> Any:
        adelie, options = self.load(), {"early_exit": False, "progress_bar": False, "intercept": family != "cox"}
        if family == "cox":
            loss = adelie.glm.cox(np.full(len(y), -1.0), *y.T.copy(), tie_method="breslow")
        else:
            loss = getattr(adelie.glm, family)(y)
        X = adelie.matrix.sparse(X) if scipy.sparse.issparse(X) else X
        coef = adelie.grpnet(X, loss, lmda_path=lambdas, tol=tol, **options).betas.toarray()
        # A path that it ended early stays at its last model.
        return coef[np.minimum(np.arange(len(lambdas)), len(coef) - 1)]
