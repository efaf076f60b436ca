"""What a contestant is given, and what it must offer."""

import importlib
import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Problem(NamedTuple):
    """Raw X and y, fold ids, (A,) mixes and (A, L) falling lambdas, for jaxpenreg's default objective."""

    X: Any
    y: np.ndarray
    folds: np.ndarray
    l1_ratios: np.ndarray
    lambdas: np.ndarray
    family: str

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.flatnonzero(self.folds != k), np.flatnonzero(self.folds == k)) for k in np.unique(self.folds)]

    def write(self, folder: Path) -> None:
        """Each array as row-major float64 bytes, which R can read too. A sparse X is the three arrays of CSC."""
        arrays = {name: getattr(self, name) for name in self._fields[:-1]}
        if scipy.sparse.issparse(self.X):
            X = scipy.sparse.csc_array(arrays.pop("X"))
            arrays |= {"data": X.data, "indices": X.indices, "indptr": X.indptr}
        for name, array in arrays.items():
            np.asarray(array, float).tofile(folder / name)
        shapes = {name: array.shape for name, array in arrays.items()}
        (folder / "problem.json").write_text(json.dumps({"family": self.family, "shapes": shapes}))

    @classmethod
    def read(cls, folder: Path) -> "Problem":
        about = json.loads((folder / "problem.json").read_text())
        arrays = {name: np.fromfile(folder / name).reshape(shape) for name, shape in about["shapes"].items()}
        if "X" not in arrays:
            data, (indices, indptr) = (
                arrays.pop("data"),
                (arrays.pop(name).astype(np.int32) for name in ("indices", "indptr")),
            )
            arrays["X"] = scipy.sparse.csc_matrix((data, indices, indptr), (len(arrays["y"]), len(indptr) - 1))
        return cls(**arrays, family=about["family"])


def spreads(X: Any) -> np.ndarray:
    """Each column's standard deviation, or 1 for a constant."""
    if scipy.sparse.issparse(X):
        variance = np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
    else:
        variance = X.var(axis=0)
    return np.sqrt(np.where(variance > 0, variance, 1))


class Contestant:
    """It has a method `(problem, tol, jobs)` for each task's action that it can do.

    `paths` and `lars_on_grid` return (A, L, p) or (A, L, p, K) coefficients on all rows, in the units of X.
    """

    distribution: str
    module: str
    # For coordinate descent: the default first, then ever looser ones.
    tolerances: tuple[float, ...] = (0,)
    # Whether cross-validation has a serial and a parallel mode to choose between.
    has_jobs = True

    families: tuple[str, ...] = ("gaussian",)

    def can_do(self, action: str, family: str) -> bool:
        return hasattr(self, action) and family in self.families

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
