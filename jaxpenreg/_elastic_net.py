"""The elastic net as a `Fitter`: the solver between the user's units and order of lambdas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._backends import Backend, Device
from jaxpenreg._design.moments import Moments, merge
from jaxpenreg._design.scaling import Units, restore, scale_moments
from jaxpenreg._design.tiles import Layout
from jaxpenreg._fitting import Fitted, labels, make_path, read_limits, spoiler
from jaxpenreg._grid import choose_lambdas
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._least_squares import from_rows
from jaxpenreg._penalties import ElasticNet, is_free
from jaxpenreg._results import Fit, Path
from jaxpenreg._solver.certificate import resolvable
from jaxpenreg._solver.derivative import Arguments, Strengths, Support, binding_bounds, differentiable, moving_like
from jaxpenreg._solver.lane import Limits, Solution, WarmStart
from jaxpenreg._solver.problem import Quadratic
from jaxpenreg._solver.rows import Rows, combine, get


class Solved(NamedTuple):
    """Fits with leading axes (S, A, L)."""

    coef: Array
    intercept: Array
    converged: Array
    kkt: Array
    n_iter: Array
    explained: Array


class ElasticNetFitter:
    def __init__(self, backend: Backend, job: Job, layout: Layout, moments: Moments | None) -> None:
        assert moments is not None
        assert isinstance(job.plan, Grid)
        self._backend, self._job = backend, job
        self._problem, self.units = scale_moments(merge(moments, layout.train[:1]), job.model)
        self.l1_ratios, self.size = job.plan.l1_ratios, job.plan.size
        self.lambdas: Array = choose_lambdas(backend, job, job.plan, self._problem, self.units)
        self._full: Solved | None = None

    def fit(self, layout: Layout, moments: Moments | None, skip: int) -> Fitted:
        assert moments is not None

        def solve_splits(train: Array) -> Solved:
            return solve(self._backend, self._job, self.lambdas, *scale_moments(merge(moments, train), self._job.model))

        # The fit on all rows is one more lane beside the folds.
        n_ratios, n_columns = len(self.l1_ratios), self._job.data.X.shape[1]
        models = self._backend.map_problems(solve_splits, layout.train, (n_ratios, n_columns))
        if skip:
            self._full = Solved(*(array[:1].copy() for array in models))
        shape = len(models.coef) - skip, n_ratios * self.size
        coef, intercept = models.coef[skip:].reshape(*shape, n_columns), models.intercept[skip:].reshape(shape)
        return Fitted(coef, intercept, None, models.converged.all(axis=(1, 2)))

    def resume(self, layout: Layout, moments: Moments, warm: WarmStart) -> tuple[Fitted, Array]:
        """Fit the folds at the one mix and lambda, from (S, p) coefficients in the solver's units. Returns new ones."""
        assert isinstance(self._backend, Device)
        problems, units = scale_moments(merge(moments, layout.train[1:]), self._job.model)
        limits = read_limits(self._job, units.unit)
        solution = self._backend.solve(problems, units.penalty(self.l1_ratios), self.lambdas, limits, warm)
        coef, intercept, converged, *_ = _finish(self._job, self.lambdas, problems, units, limits, solution)
        return Fitted(coef[:, 0], intercept[:, 0], None, converged[:, 0, 0]), solution.coef[:, 0, 0]

    def path(self, ratio: Array) -> Path:
        coef, intercept, converged, kkt, n_iter, explained = self._on_all_rows(ratio)
        xp, lambdas, l1_ratio = namespace(coef), self.lambdas[ratio].copy(), self.l1_ratios[ratio]
        return make_path(
            self._job,
            self.units,
            coef,
            earliness=lambdas,
            intercept=intercept,
            l1_ratio=l1_ratio,
            converged=converged,
            kkt=kkt,
            n_iter=n_iter,
            lambdas=lambdas,
            ridge=lambdas * (1 - l1_ratio),
            deviance_ratio=xp.minimum(explained, 1),
            n_steps=xp.asarray(self.size - 1),
            method="elastic_net",
        )

    def first(self) -> Fit:
        """`path(0)[0]`, without the work that only a path needs."""
        coef, intercept, converged, kkt, n_iter, _ = (array[0] for array in self._on_all_rows(0))
        l1_ratio, lam = self.l1_ratios[0], self.lambdas[0, 0]
        return Fit(coef, intercept, l1_ratio, converged, kkt, n_iter, lam=lam, **labels(self._job))

    def _on_all_rows(self, ratio: Array) -> Solved:
        """The (L,) fits at one mix."""
        models = self._full or solve(self._backend, self._job, self.lambdas, self._problem, self.units)
        coef, intercept, converged, _, _, explained = models = Solved(*[array[0, ratio].copy() for array in models])
        if namespace(coef) is np:
            (free,) = (self.lambdas[ratio] * np.count_nonzero(self.units.terms.l1) == 0).nonzero()
            if len(free) and (exact := from_rows(self._job, self.units, self._problem.gram, coef[free[0]])):
                (coef[free], intercept[free], explained[free]), converged[free] = exact, True
        return models


def solve(backend: Backend, job: Job, lambdas: Array, problems: Quadratic, units: Units) -> Solved:
    """Fit each of the scaled training sets at the job's mixes and their (A, L) `lambdas`."""
    assert isinstance(job.plan, Grid)
    xp, penalties = namespace(units.unit), units.penalty(job.plan.l1_ratios)
    limits = read_limits(job, units.unit)
    falling = lambdas if xp is np else xp.where(job.valid, lambdas, np.inf)
    order = None if job.plan.falling else xp.argsort(-falling, axis=1)
    falling = falling if order is None else xp.take_along_axis(falling, order, axis=1)
    solution = backend.solve(problems, penalties, falling, limits)
    if order is not None:
        back = xp.arange(len(order))[:, None], xp.argsort(order, axis=1)
        solution = jax.tree.map(lambda array: array[:, back[0], back[1]], solution)
    return _finish(job, lambdas, problems, units, limits, solution)


def _finish(job: Job, lambdas: Array, problems: Quadratic, units: Units, limits: Limits, solution: Solution) -> Solved:
    assert isinstance(job.plan, Grid)
    valid = (job.valid & units.valid)[:, None, None]
    converged = solution.converged & valid & resolvable(solution.square_norm, limits.tol)
    coef, explained = solution.coef, solution.explained
    if is_traced(coef):
        penalties = units.penalty(job.plan.l1_ratios)
        coef, explained = _with_derivatives(problems, penalties, lambdas, coef, explained, job.model.bounded)
    coef, intercept = restore(units, job.model, coef)
    if not is_traced(valid) and np.count_nonzero(valid) == valid.size:
        return Solved(coef, intercept, converged, solution.kkt, solution.n_iter, explained)
    spoiled = spoiler(valid, coef.dtype)
    coef += spoiled[..., None]
    return Solved(coef, intercept + spoiled, converged, solution.kkt + spoiled, solution.n_iter, explained + spoiled)


@dataclass(frozen=True)
class _Equation:
    """Implements `Equation` on a Gram."""

    def stationarity(self, coef: Array, _: None, problem: Quadratic, strengths: Strengths) -> Array:
        return coef @ problem.gram - problem.linear + strengths.l1 * jnp.sign(coef) + strengths.l2 * coef

    def diagonal(self, coef: Array, _: None, problem: Quadratic, strengths: Strengths) -> Array:
        return 1 + strengths.l2

    def hessian(
        self, coef: Array, free: Rows, _: None, problem: Quadratic, strengths: Strengths
    ) -> Callable[[Array], Array]:
        return lambda vector: combine(lambda j: get(problem.gram, j), vector, free) + strengths.l2 * vector


def _with_derivatives(
    problems: Quadratic, penalties: ElasticNet, lambdas: Array, coef: Array, explained: Array, bounded: bool
) -> tuple[Array, Array]:
    """The solver's (S, A, L, p) coefficients and the shares that they explain, made differentiable."""
    shape, linear = coef.shape, problems.linear[:, None]
    penalty = jax.tree.map(lambda array: array[:, :, None], penalties).at(lambdas[..., None])
    coef, penalty = jax.tree.map(
        lambda array: jnp.broadcast_to(array, shape).reshape(shape[0], -1, shape[-1]), (coef, penalty)
    )
    held = binding_bounds(penalty, coef, linear - coef @ problems.gram) if bounded else None
    support = Support(is_free(penalty, coef), held)
    coef = differentiable(_Equation(), coef, support, Arguments(None, problems, Strengths(penalty.l1, penalty.l2)))
    formula = (coef * (2 * linear - coef @ problems.gram)).sum(axis=-1)
    return coef.reshape(shape), moving_like(explained, formula.reshape(explained.shape))
