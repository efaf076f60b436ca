"""The elastic net as a `Fitter`: the solver between the user's units and order of lambdas."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._backends import Backend, Device
from jaxpenreg._design.moments import Moments, merge
from jaxpenreg._design.scaling import Units, restore, scale_moments
from jaxpenreg._design.tiles import Layout
from jaxpenreg._fitting import Fitted, make_path, read_limits, spoiler
from jaxpenreg._grid import choose_lambdas
from jaxpenreg._inputs import Grid, Job
from jaxpenreg._penalties import ElasticNet, is_free
from jaxpenreg._results import Path
from jaxpenreg._solver.certificate import resolvable
from jaxpenreg._solver.derivative import Arguments, Strengths, Support, binding_bounds, differentiable, moving_like
from jaxpenreg._solver.lane import Solution, WarmStart
from jaxpenreg._solver.problem import Quadratic
from jaxpenreg._solver.rows import Rows, combine, get


class _Models(NamedTuple):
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
        self._backend, self._job, self._grid = backend, job, job.plan
        self._problem, self.units = scale_moments(merge(moments, layout.train[:1]), job.model)
        self._limits = read_limits(job, self.units.unit)
        self.l1_ratios, self.size = self._grid.l1_ratios, self._grid.size
        self.lambdas: Array = choose_lambdas(backend, job, self._grid, self._problem, self.units, self._limits)
        self._full: _Models | None = None

    def fit(self, layout: Layout, moments: Moments | None, skip: int) -> Fitted:
        assert moments is not None

        def solve(train: Array) -> _Models:
            return self._solve(*scale_moments(merge(moments, train), self._job.model))

        # The fit on all rows is one more lane beside the folds.
        n_ratios, n_columns = len(self.l1_ratios), self._job.data.X.shape[1]
        models = self._backend.map_problems(solve, layout.train, (n_ratios, n_columns))
        if skip:
            self._full = _Models(*(array[:1].copy() for array in models))
        shape = len(models.coef) - skip, n_ratios * self.size
        coef, intercept = models.coef[skip:].reshape(*shape, n_columns), models.intercept[skip:].reshape(shape)
        return Fitted(coef, intercept, None, models.converged.all(axis=(1, 2)))

    def refit(self, train: Array, moments: Moments, factors: Array) -> tuple[Array, Array, Array]:
        """At the one mix: (S, L, p) coefficients, intercepts and convergence, under each set's own (S, p) factors."""

        def solve(lanes: Array) -> tuple[Array, Array, Array]:
            model = replace(self._job.model, penalty_factor=factors[lanes])
            models = self._solve(*scale_moments(merge(moments, train[lanes]), model))
            return models.coef[:, 0], models.intercept[:, 0], models.converged[:, 0]

        return self._backend.map_problems(solve, np.arange(len(train)), (1, factors.shape[1]))

    def resume(self, layout: Layout, moments: Moments, warm: WarmStart) -> tuple[Fitted, Array]:
        """Fit the folds at the one mix and lambda, from (S, p) coefficients in the solver's units. Returns new ones."""
        assert isinstance(self._backend, Device)
        problems, units = scale_moments(merge(moments, layout.train[1:]), self._job.model)
        solution = self._backend.solve(problems, units.penalty(self.l1_ratios), self.lambdas, self._limits, warm)
        models = self._finish(problems, units, solution)
        return Fitted(models.coef[:, 0], models.intercept[:, 0], None, models.converged[:, 0, 0]), solution.coef[
            :, 0, 0
        ]

    def path(self, ratio: Array) -> Path:
        models = self._full or self._solve(self._problem, self.units)
        coef, intercept, converged, kkt, n_iter, explained = (array[0, ratio].copy() for array in models)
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

    def _solve(self, problems: Quadratic, units: Units) -> _Models:
        """Fit each of the scaled training sets at every mix and lambda."""
        xp, job = namespace(units.unit), self._job
        lambdas = xp.where(job.valid, self.lambdas, np.inf)
        order = None if self._grid.falling else xp.argsort(-lambdas, axis=1)
        falling = lambdas if order is None else xp.take_along_axis(lambdas, order, axis=1)
        solution = self._backend.solve(problems, units.penalty(self.l1_ratios), falling, self._limits)
        if order is not None:
            back = xp.arange(len(order))[:, None], xp.argsort(order, axis=1)
            solution = jax.tree.map(lambda array: array[:, back[0], back[1]], solution)
        return self._finish(problems, units, solution)

    def _finish(self, problems: Quadratic, units: Units, solution: Solution) -> _Models:
        job = self._job
        valid = (job.valid & units.valid)[:, None, None]
        converged = solution.converged & valid & resolvable(solution.square_norm, self._limits.tol)
        coef, explained = solution.coef, solution.explained
        if is_traced(coef):
            penalties = units.penalty(self.l1_ratios)
            coef, explained = _with_derivatives(problems, penalties, self.lambdas, coef, explained, job.model.bounded)
        coef, intercept = restore(units, job.model, coef)
        spoiled = spoiler(valid, coef.dtype)
        coef += spoiled[..., None]
        kkt, explained = solution.kkt + spoiled, explained + spoiled
        return _Models(coef, intercept + spoiled, converged, kkt, solution.n_iter, explained)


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
