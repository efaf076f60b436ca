"""The public functions that fit on all rows."""

from collections.abc import Iterable, Iterator
from typing import Unpack

from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks, as_flag
from jaxpenreg._design.moments import Moments
from jaxpenreg._design.tiles import ALL_ROWS, Layout
from jaxpenreg._dispatch import run
from jaxpenreg._elastic_net import ElasticNetFitter
from jaxpenreg._fitting import Fitter, layout_moments, trimmed
from jaxpenreg._inputs import (
    STAGEWISE_STEP,
    STAGEWISE_STEPS,
    Grid,
    Job,
    one_ratio,
    read_grid,
    read_job,
    read_point,
    read_steps,
)
from jaxpenreg._options import DesignOptions, ModelOptions, PathOptions, shared_keywords
from jaxpenreg._results import Fit, Path
from jaxpenreg._row_fitter import RowFitter
from jaxpenreg._steps import StepFitter


@shared_keywords
def fit(
    X: ArrayLike, y: ArrayLike, lam: ArrayLike, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[ModelOptions]
) -> Fit:
    """Fit the lasso, ridge or elastic net at one penalty.

    Minimises, over the intercept `b0` and the coefficients `lower <= b <= upper`::

        sum(w * loss(y, b0 + X @ b + offset)) / sum(w)
            + lam * sum(f * (l1_ratio * abs(s * b) + (1 - l1_ratio) / 2 * (s * b)**2))

    where `loss` is half the family's unit deviance (half the squared error, by default), `f` is `penalty_factor`, and
    `s` is each column's weighted standard deviation: its root mean square with `intercept=False`, and 1 with
    `standardize=False`.

    Example:
        >>> fit([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], lam=0.5).coef.round(3)
        array([1.553, 0.   ])

    Args:
        X: (n, p) features: an array, a data frame or a SciPy sparse matrix.
        y: (n,) response or labels, (n, K) Gaussian responses, or (n, 2) times and events for Cox.
        lam: The penalty's strength, at least 0.
        l1_ratio: The mix, from 0 (ridge) to 1 (lasso).
    """
    checks = Checks()
    job = read_job(X, y, read_point(lam, one_ratio(l1_ratio), checks), options, checks)
    return run(_fit_program, job, [ALL_ROWS])


@shared_keywords
def fit_path(X: ArrayLike, y: ArrayLike, *, l1_ratio: ArrayLike = 1.0, **options: Unpack[PathOptions]) -> Path:
    """Minimise the objective of `fit` along a grid of lambdas.

    The default grid is log-spaced, down from the smallest lambda at which every penalized coefficient is zero.

    Example:
        >>> path = fit_path([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], n_lambdas=4)
        >>> path.coef[:, 0].round(3)
        array([0.   , 1.8  , 1.98 , 1.998])

    Args:
        X: (n, p) features.
        y: (n,) response.
        l1_ratio: The mix, from 0 (ridge) to 1 (lasso).
    """
    checks = Checks()
    job = read_job(X, y, read_grid(one_ratio(l1_ratio), options, checks), options, checks)
    return trimmed(run(_path_program, job, [ALL_ROWS]))


@shared_keywords
def lars_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    lasso: bool = False,
    max_steps: int | None = None,
    min_lambda: ArrayLike = 0.0,
    **options: Unpack[DesignOptions],
) -> Path:
    """Least-angle regression, exactly: one row for each knot, from the null model to least squares.

    The path's `lambdas` are on the scale of `fit`. Between knots it is linear, and `path.at` gives any point.

    Example:
        >>> path = lars_path([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7], lasso=True)
        >>> path.lambdas.round(3), path.at(lam=0.5).coef.round(3)
        (array([2.236, 0.   ]), array([1.553, 0.   ]))

    Args:
        X: (n, p) features.
        y: (n,) response.
        lasso: Drop a column when its coefficient reaches zero, which makes this the path of the lasso.
        max_steps: Stop at this knot. Columns that tie share one.
        min_lambda: Stop at the first knot at or below this.
    """
    method, checks = "lasso_lars" if as_flag("lasso", lasso) else "lars", Checks()
    plan = read_steps(method, {"max_steps": max_steps, "min_lambda": min_lambda}, checks)
    job = read_job(X, y, plan, options, checks)
    return trimmed(run(_path_program, job, [ALL_ROWS]))


@shared_keywords
def stagewise_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    step: ArrayLike = STAGEWISE_STEP,
    n_steps: int = STAGEWISE_STEPS,
    **options: Unpack[DesignOptions],
) -> Path:
    """Forward stagewise regression: move the coefficient most correlated with the residual, a little at a time.

    Some textbooks call this LARS. It has `n_steps + 1` rows, of which the first is the null model.

    Args:
        X: (n, p) features.
        y: (n,) response.
        step: The size of a move, in standard deviations of y per standard deviation of the column. With
            `standardize=False` it is in the units of the coefficient, and columns compete by their plain inner
            product with the residual.
        n_steps: The number of moves.
    """
    checks = Checks()
    job = read_job(X, y, read_steps("stagewise", {"step": step, "n_steps": n_steps}, checks), options, checks)
    return trimmed(run(_path_program, job, [ALL_ROWS]))


@shared_keywords
def stepwise_path(
    X: ArrayLike, y: ArrayLike, *, max_features: int | None = None, **options: Unpack[DesignOptions]
) -> Path:
    """Forward stepwise selection: add the column that lowers the residual sum of squares most, and refit.

    Row k is least squares on the first k columns of `entry_order`. The path ends when no column lowers the sum.

    Args:
        X: (n, p) features.
        y: (n,) response.
        max_features: Stop at this many columns.
    """
    checks = Checks()
    job = read_job(X, y, read_steps("stepwise", {"max_features": max_features}, checks), options, checks)
    return trimmed(run(_path_program, job, [ALL_ROWS]))


def _start_fitter(backend: Backend, job: Job, layout: Layout, moments: Moments | None) -> Fitter | RowFitter:
    if not isinstance(job.plan, Grid):
        return StepFitter(backend, job, layout, moments)
    return RowFitter(backend, job) if moments is None else ElasticNetFitter(backend, job, layout, moments)


def with_fitter(
    backend: Backend, job: Job, layouts: Iterable[Layout]
) -> Iterator[tuple[Fitter | RowFitter, Layout, Moments | None, int]]:
    """For each layout that has folds: the job's one fitter, the layout, its moments, and the splits to skip.

    The first split of the first layout has all the rows. It starts the fitter, and is no fold.
    """
    for index, layout in enumerate(layouts):
        moments, skip = layout_moments(backend, job, layout), int(index == 0)
        if skip:
            fitter = _start_fitter(backend, job, layout, moments)
        if len(layout.train) > skip:
            yield fitter, layout, moments, skip


def _on_all_rows(backend: Backend, job: Job, layouts: Iterable[Layout]) -> Fitter | RowFitter:
    (layout,) = layouts
    return _start_fitter(backend, job, layout, layout_moments(backend, job, layout))


def _path_program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[Path, Array]:
    fitter = _on_all_rows(backend, job, layouts)
    return fitter.path(0), fitter.units.spread[0]


def _fit_program(backend: Backend, job: Job, layouts: Iterable[Layout]) -> tuple[Fit, Array]:
    fitter = _on_all_rows(backend, job, layouts)
    return fitter.first() if isinstance(fitter, ElasticNetFitter) else fitter.path(0)[0], fitter.units.spread[0]
