"""Cross-validation: every fold, mix and lambda, and the fit on all rows, in one call."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks, as_flag, as_floats
from jaxpenreg._design.tiles import ALL_ROWS, Layout
from jaxpenreg._dispatch import run
from jaxpenreg._fitting import trimmed
from jaxpenreg._folds import Folds, make_splits
from jaxpenreg._inputs import (
    STAGEWISE_STEP,
    STAGEWISE_STEPS,
    STEP_OPTIONS,
    Grid,
    Job,
    Steps,
    read_grid,
    read_job,
    read_steps,
)
from jaxpenreg._metrics import HIGHER_IS_BETTER, Metric, metric_name, read_metric, require_pairs
from jaxpenreg._options import DEFAULTS, DesignOptions, PathOptions, shared_keywords
from jaxpenreg._path import with_fitter
from jaxpenreg._results import CrossValidation
from jaxpenreg._row_fitter import RowFitter
from jaxpenreg._scores import choose, score_layout, summarise


@shared_keywords
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    folds: Folds = 10,
    groups: ArrayLike | None = None,
    metric: Metric | None = None,
    seed: int = 0,
    keep_predictions: bool = False,
    l1_ratio: ArrayLike = 1.0,
    method: Literal["elastic_net", "lars", "lasso_lars", "stagewise", "stepwise"] = "elastic_net",
    max_steps: int | None = None,
    step: ArrayLike | None = None,
    n_steps: int | None = None,
    max_features: int | None = None,
    **options: Unpack[PathOptions],
) -> CrossValidation:
    """Choose a model along a path by held-out error: lambda and perhaps `l1_ratio`, or a greedy method's step.

    All folds use the grid of the whole data. Each centres and scales on its own training rows.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(200, 20))
        >>> cv = cross_validate(X, 3 * X[:, 4] + rng.normal(size=200), l1_ratio=[0.5, 1])
        >>> cv.mean.shape, int(cv.path.entry_order[0])
        ((2, 100), 4)

    Args:
        X: (n, p) features.
        y: (n,) response.
        folds: A count of shuffled folds (stratified, for classes), (n,) fold ids, an iterable of (train, test) row
            indices, or a scikit-learn splitter.
        groups: (n,) labels of rows that must stay in one fold, when `folds` is a count or a splitter.
        metric: "deviance" (the default; for Gaussian, the mean squared error), "mse", "mae", "misclassification", "auc"
            or "c_index", where it applies. Or a loss `metric(y, prediction, weights)` of one model on one fold.
        seed: Shuffles the rows when `folds` is a count.
        keep_predictions: Also return every row's out-of-fold predictions.
        l1_ratio: One mix from 0 (ridge) to 1 (lasso), or a sequence of them to choose among.
        method: The elastic net of `fit_path`, or a greedy path. "lasso_lars" is scored at the knots of all the rows,
            and the other three by step. They take `weights`, `standardize`, `intercept` and `schedule`.
        max_steps: As in `lars_path`.
        step, n_steps: As in `stagewise_path`, with the same defaults.
        max_features: As in `stepwise_path`.
    """
    keep = as_flag("keep_predictions", keep_predictions)
    checks, l1_ratios = Checks(), as_floats("l1_ratio", l1_ratio)
    own = {"max_steps": max_steps, "step": step, "n_steps": n_steps, "max_features": max_features}
    job = read_job(X, y, _read_plan(method, l1_ratios, own, options, checks), options, checks)
    splits = make_splits(folds, groups, seed, job.data, job.task)
    metric = read_metric(metric, job.task.family)
    by_row = keep or metric not in ("deviance", "mse")
    return _trimmed(run(_program, job, [ALL_ROWS, *splits], metric, keep, l1_ratios.shape, by_row=by_row))


def _read_plan(
    method: str, l1_ratios: Array, own: dict[str, Any], options: Mapping[str, Any], checks: Checks
) -> Grid | Steps:
    """The grid or the steps of `method`. An option that it would ignore is an error."""
    if method not in ("elastic_net", *STEP_OPTIONS):
        raise ValueError(
            f"method must be 'elastic_net' or one of {', '.join(map(repr, STEP_OPTIONS))}, but is {method!r}."
        )
    given = {name: value for name, value in own.items() if value is not None}
    unused = [name for name in given if name not in STEP_OPTIONS.get(method, ())]
    if method in STEP_OPTIONS:
        unused += ["l1_ratio"] if is_traced(l1_ratios) or l1_ratios.ndim or l1_ratios != 1 else []
        for name in sorted(DEFAULTS.keys() - {*DesignOptions.__annotations__, "schedule", "progress"}):
            if type(options[name]) is not type(DEFAULTS[name]) or options[name] != DEFAULTS[name]:
                unused.append(name)
    if unused:
        raise ValueError(f"{unused[0]} does not apply to method={method!r}.")
    if method == "elastic_net":
        return read_grid(l1_ratios, options, checks)
    return read_steps(method, {**own, "step": STAGEWISE_STEP, "n_steps": STAGEWISE_STEPS, **given}, checks)


def _trimmed(cv: CrossValidation) -> CrossValidation:
    """`cv` without the padding that only tracing needs."""
    path = trimmed(cv.path)
    names = ("lambdas", "mean", "se", "fold_scores", "predictions") if len(path) < len(cv.path) else ()
    cut: dict[str, Any] = {name: getattr(cv, name)[..., : len(path)] for name in names if getattr(cv, name) is not None}
    return dataclasses.replace(cv, path=path, **cut)


def _program(
    backend: Backend, job: Job, layouts: Iterable[Layout], metric: Metric, keep: bool, ratio_shape: tuple[int, ...]
) -> tuple[CrossValidation, Array]:
    xp, weights, losses, converged = namespace(job.data.y), [], [], True
    sums = counts = 0
    for fitter, layout, moments, skip in with_fitter(backend, job, layouts):
        if isinstance(fitter, RowFitter):
            held_out = fitter.score(layout, skip, metric, keep)
        else:
            held_out = score_layout(backend, job.data, layout, moments, fitter.fit(layout, moments, skip), metric, keep)
        weights.append(held_out.weight)
        losses.append(held_out.loss)
        converged &= held_out.converged
        if held_out.predicted:
            sums, counts = sums + held_out.predicted[0], counts + held_out.predicted[1]

    weight = xp.concatenate(weights)
    if xp is np:
        require_pairs(metric, weight)
    fold_scores, mean, se = summarise(weight, xp.concatenate(losses))
    # A score that overflows merely rules its model out, as long as others are left.
    scored = xp.isfinite(mean).any() & ~xp.isnan(mean).any()
    if xp is np and converged and not scored and isinstance(fitter, RowFitter):
        raise ValueError(
            f"The held-out {metric_name(metric)} of fold {np.isfinite(fold_scores).all(axis=1).argmin()} overflows: "
            "one of its rows lies far outside the training rows. Correct that row, or transform its column."
        )
    predictions = (xp.transpose(sums) / xp.where(counts > 0, counts, np.nan)).T if keep else None
    simplicity = -xp.arange(fitter.size)[None] if fitter.lambdas is None else fitter.lambdas
    curves = (-mean if metric in HIGHER_IS_BETTER else mean).reshape(-1, fitter.size), se.reshape(-1, fitter.size)
    ratio, index_min, index_1se = choose(*curves, simplicity, fitter.l1_ratios)
    path, shape = fitter.path(ratio), (*ratio_shape, fitter.size)
    # Padding repeats the last model, and rounding must not let a repeat win.
    index_min, index_1se = xp.minimum(index_min, path.n_steps), xp.minimum(index_1se, path.n_steps)
    result = CrossValidation(
        lambdas=None if fitter.lambdas is None else fitter.lambdas.reshape(shape).copy(),
        mean=mean.reshape(shape),
        se=se.reshape(shape),
        fold_scores=fold_scores.reshape(-1, *shape),
        converged=converged & path.converged.all() & scored,
        index_ratio=ratio,
        index_min=index_min,
        index_1se=index_1se,
        path=path,
        fit_min=path[index_min],
        fit_1se=path[index_1se],
        predictions=None if predictions is None else predictions.reshape(-1, *shape, *job.task.outputs),
        metric=metric_name(metric),
    )
    return result, fitter.units.spread[0]
