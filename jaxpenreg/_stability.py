"""Stability selection (Meinshausen and Buhlmann 2010), on complementary halves (Shah and Samworth 2013)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array
from jaxpenreg._checks import Checks, as_count, as_scalar, listed
from jaxpenreg._dispatch import warn_unless
from jaxpenreg._folds import make_splits
from jaxpenreg._inputs import one_ratio, read_grid, read_job
from jaxpenreg._options import PathOptions, shared_keywords
from jaxpenreg._path import fit_path
from jaxpenreg._refits import on_grid, refit, require_concrete


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """How often each column is selected.

    Attributes:
        lambdas: (L,) the grid of all the rows.
        frequencies: (L, p) the share of the subsamples in which each column is nonzero.
        scores: (p,) the share in which it is among the first `n_first` to enter.
        n_first: The most that keeps the expected number of false selections within the one asked for.
        selected: The columns whose score reaches the threshold, from the highest score down.
        converged: Whether every fit converged.
    """

    lambdas: Array
    frequencies: Array
    scores: Array
    n_first: Array
    selected: Array
    converged: Array
    feature_names: tuple[str, ...] | None = field(metadata={"static": True})

    def __repr__(self) -> str:
        names = [self.feature_names[column] if self.feature_names else f"x{column}" for column in self.selected]
        chosen = f" ({listed(names)})" if names else ""
        return f"Stability({len(names)} of {len(self.scores)} columns selected{chosen}, converged={self.converged})"


@shared_keywords
def stability_selection(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_subsamples: int = 200,
    threshold: float = 0.75,
    false_selections: float = 1.0,
    groups: ArrayLike | None = None,
    seed: int = 0,
    l1_ratio: ArrayLike = 1.0,
    **options: Unpack[PathOptions],
) -> Stability:
    """Fit a path to many random halves of the rows, and keep the columns that enter early in most of them.

    Each half votes for its first `sqrt((2 * threshold - 1) * false_selections * p)` columns, rounded down, where p
    counts the penalized ones that can enter. If the useless columns are exchangeable, at most `false_selections` of
    them are selected on average. Unpenalized columns are selected, and take no vote away.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(200, 60))
        >>> stability_selection(X, X[:, 4] - X[:, 9] + rng.normal(size=200)).selected
        array([4, 9])

    Args:
        X: (n, p) features.
        y: The response.
        n_subsamples: An even number: each half comes with its complement. Classes are split evenly.
        threshold: The share of the votes that selects a column, above 0.5 and at most 1.
        false_selections: The bound on the expected number of useless columns selected.
        groups: (n,) labels of rows that must stay in one half.
        seed: Draws the halves.
        l1_ratio: The mix, above 0.
    """
    require_concrete("stability_selection", X, y, l1_ratio, options)
    checks, ratio = Checks(), one_ratio(l1_ratio)
    share, allowed = as_scalar("threshold", threshold), as_scalar("false_selections", false_selections)
    checks.require("threshold", share, (share > 0.5) & (share <= 1), "above 0.5 and at most 1")
    checks.require("false_selections", allowed, (allowed > 0) & (allowed < np.inf), "positive and finite")
    checks.require("l1_ratio", ratio, ratio > 0, "above 0, as ridge selects every column")
    if as_count("n_subsamples", n_subsamples, 2) % 2:
        raise ValueError(f"n_subsamples must be even, as each half comes with its complement, but is {n_subsamples}.")
    job = read_job(X, y, read_grid(ratio, options, checks), options, checks)
    seeds = np.random.SeedSequence(as_count("seed", seed, 0)).generate_state(n_subsamples // 2)
    halves = [half for each in seeds.tolist() for half in make_splits(2, groups, each, job.data, job.task)]
    whole = fit_path(X, y, l1_ratio=l1_ratio, **options)

    factors, scale = job.model.penalty_factor, np.asarray(whole.scale)
    spread = scale if job.model.standardize else _spreads(X, y, options)
    # A column that cannot enter would raise the number of votes without sharing in the false ones.
    penalized = (factors > 0) & (factors < np.inf) & (spread > 0) & (job.model.lower < job.model.upper)
    # The margin is for a square that rounds to just below a whole number.
    n_first = int(np.sqrt((2 * share - 1) * allowed * penalized.sum()) + 1e-9)
    if not n_first:
        raise ValueError(
            f"With {penalized.sum()} penalized columns that vary, this bound lets no column be selected. "
            "Raise threshold or false_selections."
        )

    lambdas, weight = np.asarray(whole.lambdas), scale * penalized
    falling = np.argsort(-lambdas, kind="stable")
    counts, votes, converged = np.zeros((len(lambdas), len(factors)), int), np.zeros(len(factors), int), np.True_
    for models in refit(on_grid(job, lambdas), halves):
        sizes = abs(models.coef).max(axis=1)
        counts += sizes > 0
        votes[_first_entries(sizes[falling] * weight, n_first)] += 1
        converged &= models.converged.all()
    if whole.converged.all():
        warn_unless(converged, job)

    frequencies = counts / n_subsamples
    scores = np.where(penalized, votes / n_subsamples, frequencies.max(axis=0))
    selected = np.argsort(-scores, kind="stable")[: (scores >= share).sum()]
    return Stability(lambdas, frequencies, scores, np.int64(n_first), selected, converged, job.task.feature_names)


def _spreads(X: ArrayLike, y: ArrayLike, options: Mapping[str, Any]) -> Array:
    """The columns' spreads, from a standardized null model."""
    null = {"standardize": True, "penalty_factor": None, "lambdas": None, "n_lambdas": 1, "lambda_min_ratio": None}
    return np.asarray(fit_path(X, y, **{**options, **null}).scale)


def _first_entries(sizes: Array, count: int) -> Array:
    """The first columns of (L, p) standardized sizes to be nonzero. Among those that enter together, the largest."""
    active = sizes > 0
    columns = np.flatnonzero(active.any(axis=0))
    entry = active.argmax(axis=0)[columns]
    return columns[np.lexsort((-sizes[entry, columns], entry))[:count]]
