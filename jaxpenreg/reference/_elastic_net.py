"""The elastic net by coordinate descent on the residual. `**model` takes the model options of `jaxpenreg.fit`."""

from typing import Any

import numpy as np

from jaxpenreg.reference._problem import Floats, Models, Problem

_MAX_SWEEPS = 1_000_000


def _strengths(problem: Problem, lam: float, l1_ratio: float) -> tuple[Floats, Floats]:
    return lam * l1_ratio * problem.factor * problem.scale, lam * (1 - l1_ratio) * problem.factor * problem.scale**2


def _descend(problem: Problem, l1: Floats, l2: Floats, start: Floats) -> Floats:
    """Sweep until no coordinate moves the fitted values by more than 1e-13 of the response's spread."""
    coef, residual = start.copy(), problem.y - problem.X @ start
    enough = 1e-13 * np.sqrt(problem.weights @ problem.y**2)
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for j in np.flatnonzero(problem.used):
            column, variance = problem.X[:, j], problem.variance[j]
            linear = (problem.weights * column) @ residual + variance * coef[j]
            new = np.sign(linear) * max(abs(linear) - l1[j], 0) / (variance + l2[j])
            new = min(max(new, problem.lower[j]), problem.upper[j])
            residual -= (new - coef[j]) * column
            largest = max(largest, abs(new - coef[j]) * np.sqrt(variance))
            coef[j] = new
        if largest <= enough:
            return coef
    raise RuntimeError(f"The reference did not converge in {_MAX_SWEEPS} sweeps.")


def objective(X: Any, y: Any, coef: Any, b0: float, lam: float, *, l1_ratio: float = 1.0, **model: Any) -> float:
    """The objective at the coefficients `coef` and the intercept `b0`."""
    problem, coef = Problem(X, y, **model), np.asarray(coef, float)
    l1, l2 = _strengths(problem, lam, l1_ratio)
    residual = problem.y - problem.X @ coef - (b0 - problem.models(coef).intercept)
    return float(problem.weights @ residual**2 / 2 + l1 @ abs(coef) + l2 @ coef**2 / 2)


def kkt_violation(X: Any, y: Any, coef: Any, lam: float, *, l1_ratio: float = 1.0, **model: Any) -> float:
    """The steepest descent along any one coefficient, with the columns and y at unit spread. 0 at the optimum."""
    problem, coef = Problem(X, y, **model), np.asarray(coef, float)
    l1, l2 = _strengths(problem, lam, l1_ratio)
    pull = problem.pull(coef) - l2 * coef
    up = np.where(coef < problem.upper, pull - np.where(coef >= 0, l1, -l1), 0)
    down = np.where(coef > problem.lower, -pull - np.where(coef <= 0, l1, -l1), 0)
    spreads = np.sqrt(problem.variance * (problem.weights @ problem.y**2 or 1))
    return float(np.max(np.maximum(up, down)[problem.used] / spreads[problem.used], initial=0))


def lambda_grid(
    X: Any, y: Any, *, l1_ratio: float = 1.0, n_lambdas: int = 100, lambda_min_ratio: float | None = None, **model: Any
) -> Floats:
    """The default grid: log-spaced, down from the smallest lambda at which every penalized coefficient is zero."""
    problem = Problem(X, y, **model)
    penalized, zeros = problem.factor > 0, np.zeros(len(problem.factor))
    pull = problem.pull(_descend(problem, np.where(penalized, np.inf, 0), zeros, zeros))
    movable = penalized & np.where(pull > 0, problem.upper > 0, problem.lower < 0)
    l1, _ = _strengths(problem, 1, max(l1_ratio, 1e-3))
    largest = np.max(abs(pull[movable]) / l1[movable], initial=0) or 1
    wide = np.count_nonzero(problem.weights) < problem.included.sum()
    return largest * np.geomspace(1, lambda_min_ratio or (1e-2 if wide else 1e-3), n_lambdas)


def fit_path(X: Any, y: Any, *, lambdas: Any = None, l1_ratio: float = 1.0, **model: Any) -> Models:
    """The models at `lambdas`, by default those of `lambda_grid`."""
    problem = Problem(X, y, **model)
    coefs = [np.zeros(len(problem.factor))]
    for lam in lambda_grid(X, y, l1_ratio=l1_ratio, **model) if lambdas is None else lambdas:
        coefs.append(_descend(problem, *_strengths(problem, lam, l1_ratio), coefs[-1]))
    return problem.models(np.array(coefs[1:]))


def fit(X: Any, y: Any, lam: float, *, l1_ratio: float = 1.0, **model: Any) -> Models:
    """The model at one lambda."""
    coef, intercept = fit_path(X, y, lambdas=[lam], l1_ratio=l1_ratio, **model)
    return Models(coef[0], intercept[0])
