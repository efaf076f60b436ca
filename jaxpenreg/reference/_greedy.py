"""LARS, stagewise and stepwise, solving afresh at each step. `**model` takes weights, standardize and intercept."""

from typing import Any, NamedTuple

import numpy as np

from jaxpenreg.reference._problem import Floats, Models, Problem


class Knots(NamedTuple):
    coef: Floats
    intercept: Floats
    lambdas: Floats


def lars_path(X: Any, y: Any, *, lasso: bool = False, **model: Any) -> Knots:
    """Least-angle regression, for columns in general position: no ties, and no dependencies below the rank."""
    problem = Problem(X, y, **model)
    scale = np.where(problem.used, problem.scale, np.inf)
    Z = problem.X / scale
    gram, rank = (Z.T * problem.weights) @ Z, np.linalg.matrix_rank(Z[problem.weights > 0])
    coefs = [np.zeros(len(scale))]
    pull = problem.pull(coefs[0]) / scale
    lambdas, active = [abs(pull).max()], [int(abs(pull).argmax())]
    while lambdas[-1] > 0:
        coef, lam = coefs[-1], lambdas[-1]
        pull = problem.pull(coef) / scale
        direction = np.zeros(len(scale))
        direction[active] = np.linalg.solve(gram[np.ix_(active, active)], np.sign(pull[active]))
        slope, direction = gram @ direction, direction / scale

        # Each event is how far lambda falls before it, and the column that enters or leaves.
        events = [(lam, -1)]
        for j in np.flatnonzero(problem.used):
            if j not in active and len(active) < rank:
                events += [((lam - s * pull[j]) / (1 - s * slope[j]), int(j)) for s in (1, -1) if s * slope[j] < 1]
            elif j in active and lasso and coef[j] * direction[j] < 0:
                events.append((-coef[j] / direction[j], int(j)))
        fall, column = min(events)
        coefs.append(coef + fall * direction)
        lambdas.append(lam - fall)
        if column in active:
            active.remove(column)
            coefs[-1][column] = 0
        else:
            active.append(column)
    return Knots(*problem.models(np.array(coefs)), np.array(lambdas))


def stagewise_path(X: Any, y: Any, *, step: float = 0.004, n_steps: int = 350, **model: Any) -> Models:
    """Forward stagewise regression."""
    problem = Problem(X, y, **model)
    scale = np.where(problem.used, problem.scale, np.inf)
    size = step * (np.sqrt(problem.weights @ problem.y**2) if model.get("standardize", True) else 1) / scale
    counts = np.zeros((n_steps + 1, len(scale)))
    for k in range(n_steps):
        pull = problem.pull(counts[k] * size) / scale
        j = abs(pull).argmax()
        counts[k + 1] = counts[k]
        counts[k + 1, j] += np.sign(pull[j])
    return problem.models(counts * size)


def stepwise_path(X: Any, y: Any, *, max_features: int | None = None, **model: Any) -> Models:
    """Forward stepwise selection, by least squares on every candidate."""
    problem = Problem(X, y, **model)
    rows, target = np.sqrt(problem.weights)[:, None] * problem.X, np.sqrt(problem.weights) * problem.y

    def refit(columns: list[int]) -> Floats:
        coef = np.zeros(rows.shape[1])
        coef[columns] = np.linalg.lstsq(rows[:, columns], target)[0]
        return coef

    chosen: list[int] = []
    coefs = [np.zeros(rows.shape[1])]
    for _ in range(min(np.linalg.matrix_rank(rows), max_features or len(rows))):
        candidates = [int(j) for j in np.flatnonzero(problem.used) if j not in chosen]
        chosen.append(min(candidates, key=lambda j: np.linalg.norm(target - rows @ refit([*chosen, j]))))
        coefs.append(refit(chosen))
    return problem.models(np.array(coefs))
