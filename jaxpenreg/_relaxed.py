"""The relaxed lasso: each model of a path, blended with the unpenalized fit on its support."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_sparse
from jaxpenreg._checks import Checks, as_floats
from jaxpenreg._design.storage import times_rows
from jaxpenreg._design.tiles import ALL_ROWS, Split
from jaxpenreg._dispatch import warn_unless
from jaxpenreg._folds import Folds, make_splits
from jaxpenreg._inputs import Job, one_ratio, read_grid, read_job
from jaxpenreg._metrics import (
    HIGHER_IS_BETTER,
    Metric,
    metric_name,
    needs_training_rows,
    read_metric,
    require_pairs,
    score,
)
from jaxpenreg._options import PathOptions, shared_keywords
from jaxpenreg._path import fit_path
from jaxpenreg._refits import Models, on_grid, refit, require_concrete, training_rows
from jaxpenreg._results import Fit, Kind, Path
from jaxpenreg._scores import choose, summarise

# As in glmnet, a support is refitted only if it leaves this many rows to spare.
_SPARE_ROWS = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class RelaxedLasso:
    """Held-out scores of G blends at L lambdas, and the models that they choose.

    Attributes:
        gammas, lambdas: (G,) and (L,).
        mean, se, fold_scores: (G, L), (G, L) and (K, G, L), as in `CrossValidation`.
        gamma_min, gamma_1se: The blends of `fit_min` and `fit_1se`.
        fit_min, fit_1se: On all rows: the best model, and the one of the largest lambda, and then the largest gamma,
            within one standard error of it. Their `kkt` and `n_iter` are those of the penalized fit.
        path: The penalized path on all rows.
        refit_coef, refit_intercept: The unpenalized fits on its supports, in the shapes of its own.
        converged: Whether every fit of every fold converged.
    """

    gammas: Array
    mean: Array
    se: Array
    fold_scores: Array
    gamma_min: Array
    gamma_1se: Array
    fit_min: Fit
    fit_1se: Fit
    path: Path
    refit_coef: Array
    refit_intercept: Array
    converged: Array
    metric: str = field(metadata={"static": True})

    @property
    def lambdas(self) -> Array:
        return self.path.lambdas

    @property
    def lambda_min(self) -> Array:
        return self.fit_min.lam

    @property
    def lambda_1se(self) -> Array:
        return self.fit_1se.lam

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, kind: Kind = "response") -> Array:
        """Predictions of `fit_min` for the rows of X."""
        return self.fit_min.predict(X, offset=offset, kind=kind)

    def __repr__(self) -> str:
        return (
            f"RelaxedLasso(\n  {len(self.fold_scores)} folds, {self.metric}, converged={self.converged}\n"
            f"  gamma_min={self.gamma_min:.4g}: {self.fit_min}\n  gamma_1se={self.gamma_1se:.4g}: {self.fit_1se}\n)"
        )


@shared_keywords
def relaxed_lasso(
    X: ArrayLike,
    y: ArrayLike,
    *,
    gammas: ArrayLike = (0, 0.25, 0.5, 0.75, 1),
    folds: Folds = 10,
    groups: ArrayLike | None = None,
    metric: Metric | None = None,
    seed: int = 0,
    l1_ratio: ArrayLike = 1.0,
    **options: Unpack[PathOptions],
) -> RelaxedLasso:
    """Cross-validate `gamma * penalized + (1 - gamma) * refit` over lambda and gamma, as glmnet's `relax=TRUE` does.

    The refit has no penalty, on the columns that the penalized fit keeps. Each fold finds its own.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(200, 20))
        >>> relaxed_lasso(X, 3 * X[:, 4] + rng.normal(size=200)).fit_1se.coef.nonzero()
        (array([4]),)

    Args:
        X: (n, p) features.
        y: The response.
        gammas: Blends, from 0 (the refit) to 1 (the penalized fit).
        folds, groups, metric, seed: As in `cross_validate`.
        l1_ratio: The mix of the penalized fit.
    """
    require_concrete("relaxed_lasso", X, y, gammas, l1_ratio, options)
    checks, blends = Checks(), as_floats("gammas", gammas).flatten()
    if not len(blends):
        raise ValueError("gammas must hold at least one number.")
    checks.require("gammas", blends, (blends >= 0) & (blends <= 1), "between 0 and 1")
    job = read_job(X, y, read_grid(one_ratio(l1_ratio), options, checks), options, checks)
    splits, metric = make_splits(folds, groups, seed, job.data, job.task), read_metric(metric, job.task.family)
    path = jax.device_get(fit_path(X, y, l1_ratio=l1_ratio, **options))

    penalized = [Models.of(path), *refit(on_grid(job, path.lambdas), splits)]
    # Nothing further needs the columns that never enter. One is kept so that X is not empty.
    columns = np.union1d(0, np.concatenate([np.flatnonzero(models.coef.any(axis=(0, 1))) for models in penalized]))
    job = _on_columns(job, columns)
    penalized = [models._replace(coef=models.coef[..., columns]) for models in penalized]
    relaxed = _relax(job, [ALL_ROWS, *splits], penalized)
    converged = np.all([models.converged for models in (*penalized, *relaxed)])
    if path.converged.all():
        warn_unless(converged, job)

    scored = [_score(job, metric, blends, *fold) for fold in zip(splits, penalized[1:], relaxed[1:], strict=True)]
    weight, loss = map(np.array, zip(*scored, strict=True))
    require_pairs(metric, weight)
    fold_scores, mean, se = (array.reshape(*array.shape[:-1], len(blends), -1) for array in summarise(weight, loss))

    refit_coef = np.zeros_like(path.coef)
    refit_coef[:, columns] = relaxed[0].coef.mT.reshape(len(path), -1, *job.task.outputs)
    refit_intercept = relaxed[0].intercept.reshape(path.intercept.shape)

    def blended(row: int, index: int) -> Fit:
        gamma, fit = blends[row], path[index]
        return dataclasses.replace(
            fit,
            coef=gamma * fit.coef + (1 - gamma) * refit_coef[index],
            intercept=gamma * fit.intercept + (1 - gamma) * refit_intercept[index],
        )

    best, simple = _choose(-mean if metric in HIGHER_IS_BETTER else mean, se, blends, path.lambdas)
    chosen = blends[best[0]], blends[simple[0]], blended(*best), blended(*simple)
    return RelaxedLasso(
        blends, mean, se, fold_scores, *chosen, path, refit_coef, refit_intercept, converged, metric_name(metric)
    )


def _on_columns(job: Job, columns: Array) -> Job:
    X = job.data.X if is_sparse(job.data.X) else np.asarray(job.data.X)
    model = jax.tree.map(lambda array: array[columns], job.model)
    task = dataclasses.replace(job.task, feature_names=None)
    return job._replace(data=job.data._replace(X=X[:, columns]), model=model, task=task)


def _relax(job: Job, splits: Sequence[Split], penalized: Sequence[Models]) -> list[Models]:
    """Refit each distinct support of each split once. A support too large to refit keeps its penalized fit."""
    n_rows, n_columns = job.data.X.shape
    counted = np.ones(n_rows, bool) if job.data.weights is None else job.data.weights > 0
    lanes = []
    for split, models in zip(splits, penalized, strict=True):
        supports = models.coef.any(axis=1)
        n_training = counted[np.unique(training_rows(split, n_rows))].sum()
        roomy = supports.sum(axis=1) <= n_training - _SPARE_ROWS
        lanes.append((*np.unique(supports & roomy[:, None], axis=0, return_inverse=True), roomy))

    factors = np.full((len(splits), max(len(supports) for supports, _, _ in lanes), n_columns), np.inf)
    for own, (supports, _, _) in zip(factors, lanes, strict=True):
        own[: len(supports)][supports] = 1
    relaxed, refits = [], refit(on_grid(job, [0]), splits, factors)
    for models, distinct, (_, places, roomy) in zip(penalized, refits, lanes, strict=True):
        relaxed.append(Models(*(array[places.ravel()] for array in distinct)))
        for array, kept in zip(relaxed[-1], models, strict=True):
            array[~roomy] = kept[~roomy]
    return relaxed


def _score(job: Job, metric: Metric, gammas: Array, split: Split, *ends: Models) -> tuple[Array, Array]:
    """One fold's weight, and that times its (G L,) scores."""
    (X, y, weights, offset), family = job.data, job.task.family
    train, test = (
        np.bincount(rows, minlength=len(y)) * (1.0 if weights is None else weights)
        for rows in (training_rows(split, len(y)), split.test)
    )
    if not test.any():
        return 0.0, np.zeros(len(gammas) * len(ends[0].coef))
    rows = np.flatnonzero(test + train * needs_training_rows(metric, family))
    shift = 0 if offset is None else offset[rows].T
    penalized, relaxed = (times_rows(end.coef, X[rows]) + end.intercept[..., None] + shift for end in ends)
    with np.errstate(all="ignore"):
        scores = [
            score(metric, family, relaxed + gamma * (penalized - relaxed), y[rows], train[rows], test[rows])
            for gamma in gammas
        ]
    return scores[0][0], np.concatenate([loss for _, loss in scores])


def _choose(loss: Array, se: Array, gammas: Array, lambdas: Array) -> tuple[tuple[int, int], tuple[int, int]]:
    """The best place on (G, L) curves, and the simplest within one standard error of it."""
    simplicity = np.lexsort((gammas.repeat(len(lambdas)), np.tile(lambdas, len(gammas)))).argsort()
    curve = np.where(np.isnan(loss), np.inf, loss).reshape(1, -1)
    _, best, simple = choose(curve, se.reshape(1, -1), simplicity[None], np.ones(1))
    return divmod(best, len(lambdas)), divmod(simple, len(lambdas))
