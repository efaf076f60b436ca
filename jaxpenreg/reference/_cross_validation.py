"""Cross-validation that really drops the held-out rows."""

from typing import Any, NamedTuple

import numpy as np

from jaxpenreg.reference._elastic_net import fit_path, lambda_grid
from jaxpenreg.reference._greedy import lars_path, stagewise_path, stepwise_path
from jaxpenreg.reference._problem import Floats

_SOLVERS: dict[str, Any] = {
    "elastic_net": fit_path,
    "lars": lars_path,
    "stagewise": stagewise_path,
    "stepwise": stepwise_path,
}


class Scores(NamedTuple):
    fold_scores: Floats
    mean: Floats
    se: Floats


def cross_validate(
    X: Any,
    y: Any,
    *,
    folds: Any,
    method: str = "elastic_net",
    metric: str = "mse",
    weights: Any = 1.0,
    offset: Any = 0.0,
    **options: Any,
) -> Scores:
    """Score a path on `folds`: an array of fold ids, or a list of (train, test) row indices.

    `options` go to the method's path function. Folds whose held-out rows all weigh 0 are left out.
    """
    X, y = np.asarray(X, float), np.asarray(y, float) - offset
    weights = np.broadcast_to(weights, len(y))
    if isinstance(folds, np.ndarray):
        folds = [(folds != fold, folds == fold) for fold in np.unique(folds)]
    if method == "lasso_lars":
        method, options["lambdas"] = "elastic_net", lars_path(X, y, lasso=True, weights=weights, **options).lambdas
    if method == "elastic_net" and "lambdas" not in options:
        options["lambdas"] = lambda_grid(X, y, weights=weights, **options)
    solver = _SOLVERS[method]
    steps = np.arange(len(solver(X, y, weights=weights, **options).coef))

    scores, sizes = [], []
    for train, test in folds:
        if weights[test].sum() > 0:
            path = solver(X[train], y[train], weights=weights[train], **options)
            # A fold whose path ends early stays at its last model.
            rows = np.minimum(steps, len(path.coef) - 1)
            errors = y[test, None] - X[test] @ path.coef[rows].T - path.intercept[rows]
            scores.append(np.average(abs(errors) if metric == "mae" else errors**2, axis=0, weights=weights[test]))
            sizes.append(weights[test].sum())
    mean = np.average(scores, axis=0, weights=sizes)
    variance = np.average((scores - mean) ** 2, axis=0, weights=sizes)
    return Scores(np.array(scores), mean, np.sqrt(variance / (len(scores) - 1 or np.nan)))
