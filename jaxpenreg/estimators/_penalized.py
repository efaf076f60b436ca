"""The parameters of the elastic net in scikit-learn's words, and the keywords that they become."""

import numbers
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from jaxpenreg._checks import Checks, as_count, as_flag, as_floats, as_scalar
from jaxpenreg._frames import by_name
from jaxpenreg.estimators._base import Estimator, as_strength, parameters
from jaxpenreg.estimators._tuning import Tuned


@parameters
class Penalized(Estimator):
    """The penalty, but for its strength, and the solver's effort."""

    l1_ratio: Any = 0.5
    positive: bool = False
    penalty_factor: ArrayLike | None = None
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    max_iter: int = 1000
    tol: float = 1e-4

    _takes_sparse: ClassVar = True
    _advice: ClassVar = (
        "You might want to increase the number of iterations, `max_iter`, or loosen `tol`. If neither helps, the "
        "columns are too nearly collinear: use a larger `alpha`, or an `l1_ratio` below 1."
    )

    def _penalty(self) -> dict[str, Any]:
        names = self._names()
        lower = by_name("lower", self.lower, names, -np.inf)
        if as_flag("positive", self.positive):
            lower = 0 if lower is None else np.maximum(as_floats("lower", lower), 0)
        return {
            "l1_ratio": self.l1_ratio,
            "penalty_factor": by_name("penalty_factor", self.penalty_factor, names, 1),
            "lower": lower,
            "upper": by_name("upper", self.upper, names, np.inf),
            "max_iter": self.max_iter,
            # scikit-learn's duality gap shrinks like the error in the coefficients, and our objective like its square.
            "tol": as_strength("tol", self.tol) ** 2,
        }


@parameters
class AtAlpha(Penalized):
    """One strength."""

    alpha: float = field(default=1.0, kw_only=False)

    def _strength(self) -> dict[str, Any]:
        return {"lam": as_strength("alpha", self.alpha)}


@parameters
class OverAlphas(Tuned, Penalized):
    """A grid of strengths."""

    alphas: int | ArrayLike = 100
    eps: float = 1e-3

    def _grid(self) -> dict[str, Any]:
        if isinstance(self.alphas, numbers.Integral):
            if as_count("alphas", self.alphas) == 1:
                return {"n_lambdas": 1}
            eps = as_scalar("eps", self.eps)
            Checks().require("eps", eps, (eps > 0) & (eps < 1), "above 0 and below 1")
            return {"n_lambdas": self.alphas, "lambda_min_ratio": eps}
        alphas = np.asarray(self.alphas, object)
        if alphas.ndim != 1 or not alphas.size:
            raise ValueError(f"alphas must be a count or a flat sequence of numbers, but is {self.alphas!r}.")
        for index, alpha in enumerate(alphas):
            check_scalar(alpha, f"alphas[{index}]", numbers.Real, min_val=0.0)
        return {"lambdas": np.sort(alphas.astype(float))[::-1]}
