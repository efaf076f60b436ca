"""Scores of held-out rows, from the linear predictor."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._families import Family
from jaxpenreg._families.base import weighted
from jaxpenreg._families.cox import tied_runs
from jaxpenreg._families.custom import Custom

# A name, or a loss `metric(y, prediction, weights)` of one model on one fold.
Metric = str | Callable[[Any, Any, Any], Any]

HIGHER_IS_BETTER = ("auc", "c_index")


def read_metric(metric: Any, family: Family) -> Metric:
    names = ("deviance", *family.metrics)
    if metric is not None and not callable(metric) and (not isinstance(metric, str) or metric not in names):
        raise ValueError(
            f"metric must be one of {', '.join(map(repr, names))} or a callable for the {family.name} family, "
            f"but is {metric!r}."
        )
    if callable(metric) and not _takes_predictions(metric):
        raise TypeError(
            f"metric is called as metric(y, prediction, weights), but {metric_name(metric)} does not take those. "
            "Wrap it, as in `lambda y, p, w: mean_absolute_error(y, p, sample_weight=w)`. The lowest value wins, "
            "so negate a score such as R2."
        )
    return "deviance" if metric is None else metric


def _takes_predictions(metric: Callable[..., Any]) -> bool:
    try:
        # A scikit-learn scorer has three arguments too, but they are the estimator, X and y.
        return "estimator" not in inspect.signature(metric).bind(0, 0, 0).arguments
    except TypeError:
        return False
    except ValueError:
        # A compiled function may not show its signature.
        return True


def metric_name(metric: Metric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def require_pairs(metric: Metric, weight: Array) -> None:
    """From the folds' concrete weights. Only a metric that compares rows can leave them all 0."""
    if metric in HIGHER_IS_BETTER and not weight.any():
        raise ValueError(f"No fold holds out a pair of rows that {metric!r} can compare. Use fewer folds.")


def needs_training_rows(metric: Metric, family: Family) -> bool:
    """A few rows have no partial likelihood of their own. They score what they add to the training rows'."""
    return metric == "deviance" and family.name == "cox"


def score(metric: Metric, family: Family, eta: Array, y: Array, train: Array, test: Array) -> tuple[Array, Array]:
    """The fold's weight, and that times the score of each of M models.

    `eta` is (M, K, n), and `train` and `test` are the rows' weights in the two sets. A fold that cannot be scored, such
    as one with a single class for the AUC, has no weight.
    """
    xp, weight = namespace(eta), test.sum()
    if callable(metric):
        mean = family.mean(eta)
        return weight, weight * call_metric(metric, y, mean.mT if family.outputs(y) else mean[:, 0], test)
    if needs_training_rows(metric, family):
        return weight, 2 * (family.total(eta, family.bind(y, train + test)) - family.total(eta, family.bind(y, train)))
    if metric == "deviance":
        total = family.total(eta, family.bind(y, test))
        # A perfect fit's deviance can round below zero.
        return weight, 2 * (total if isinstance(family, Custom) else xp.where(total < 0, 0, total))
    if metric in HIGHER_IS_BETTER:
        ordered, pairs = (_auc if metric == "auc" else _concordance)(y, test)
        counts = np.array([ordered(row) for row in eta[:, 0]]) if xp is np else jax.lax.map(ordered, eta[:, 0])
        counts += 0 * eta[:, 0, 0]  # Sorting would hide that invalid input made the predictor NaN.
        return weight * (pairs > 0), weight * counts / nonzero(pairs)
    if metric == "misclassification":
        chosen = eta.argmax(axis=1) if family.outputs(y) else (eta[:, 0] > 0).astype(np.int32)
        return weight, (1 - xp.asarray(family.class_shares(y))[xp.arange(len(y)), chosen]) @ test
    errors = abs(family.mean(eta) - y.reshape(len(y), -1).T)
    return weight, weighted((errors * errors if metric == "mse" else errors).sum(axis=1), test).sum(axis=1)


def call_metric(metric: Callable[..., Any], y: Array, predictions: Array, weights: Array) -> Array:
    """A user's loss of each model's predictions. Under a trace the rows are all there, most with weight 0."""
    if namespace(predictions) is not np:
        return jax.vmap(metric, (None, 0, None))(y, predictions, weights) * (weights.sum() > 0)
    rows = weights > 0
    losses = np.array(
        [metric(y[rows], model[rows], weights[rows]) if rows.any() else 0 for model in predictions], float
    )
    for bad in losses if losses.ndim != 1 else losses[~np.isfinite(losses)]:
        raise ValueError(f"metric must return one finite number, but returned {bad}.")
    return losses


def _weight_between(keys: Array, weights: Array, low: Array, high: Array) -> Array:
    """The weight of the keys from `low` up to `high`. Those at `high` count half."""
    xp, order = namespace(keys), keys.argsort()
    keys, totals = keys[order], xp.append(0, weights[order].cumsum())
    ends = totals[keys.searchsorted(high)] + totals[keys.searchsorted(high, side="right")]
    return ends / 2 - totals[keys.searchsorted(low)]


def _auc(y: Array, weights: Array) -> tuple[Callable[[Array], Array], Array]:
    """A function for the weight of the pairs that a predictor puts in order, and the weight of all pairs."""
    positive, negative = weights * y, weights * (1 - y)
    return lambda eta: positive @ _weight_between(eta, negative, -np.inf, eta), positive.sum() * negative.sum()


def _concordance(y: Array, weights: Array) -> tuple[Callable[[Array], Array], Array]:
    """The same for Harrell's C. An event pairs with each row of its stratum that was still event-free at that time."""
    xp, size = namespace(y), len(y)
    if size * size > np.iinfo(xp.arange(1).dtype).max:
        raise ValueError(f"The traced C index of {size} rows needs 64-bit integers. Enable jax_enable_x64.")
    order, first, _ = tied_runs(y, [-y[:, 0], y[:, 1]])
    stratum = tied_runs(y, [])[1]
    weights, places = weights[order], xp.arange(size)
    events, totals = weights * y[order, 1], xp.append(0, weights.cumsum())

    def ordered(eta: Array) -> Array:
        ranks = xp.sort(eta).searchsorted(eta[order])
        count = 0
        # The places before `end` are whole blocks of 2**level, one for each bit of `end`.
        for level in range(size.bit_length()):
            ends = xp.stack([first, stratum][: y.shape[1] - 1]) >> level
            low = (ends - 1) * size
            below = (ends & 1) * _weight_between((places >> level) * size + ranks, weights, low, low + ranks)
            count += events @ (below[0] - below[1:].sum(axis=0))
        return count

    return ordered, events @ (totals[first] - totals[stratum])
