"""The stationarity equation of any family on the rows of X, for the derivative rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._design.blocks import Entries, Panel
from jaxpenreg._families import Family
from jaxpenreg._newton.grouping import unconstrained
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.derivative import Arguments, Strengths, Support, binding_bounds, differentiable
from jaxpenreg._solver.rows import Index, Rows, for_rows, get, put


class Sample(NamedTuple):
    """One training set. Its p + 1 columns end with the intercept, an empty column whose centre is -1."""

    centre: Array
    factor: Array  # To unit spread.
    offset: Array  # (K, n)
    weights: Array
    response: Any  # As the family binds it.


@dataclass(frozen=True)
class _Equation:
    """Implements `Equation` for (K, p + 1) coefficients. X stays raw, so that all training sets share one copy."""

    family: Family
    grouped: bool

    def stationarity(self, coef: Array, X: Panel | Entries, sample: Sample, strengths: Strengths) -> Array:
        return self._penalty_slope(coef, strengths) - self.pull(coef, X, sample)

    def pull(self, coef: Array, X: Panel | Entries, sample: Sample) -> Array:
        residual = self.family.residual(self._eta(coef, X, sample), sample.response)
        raw = jnp.pad(X.pull(residual), ((0, 0), (0, 1)))
        return (raw - residual.sum(axis=1, keepdims=True) * sample.centre) * sample.factor

    def diagonal(self, coef: Array, X: Panel | Entries, sample: Sample, strengths: Strengths) -> Array:
        loss = self.family.diagonal(self._eta(coef, X, sample), sample.response).sum(axis=1, keepdims=True)
        return nonzero(loss + strengths.l2 + (strengths.l1 / _norms(coef) if self.grouped else 0))

    def hessian(
        self, coef: Array, free: Rows, X: Panel | Entries, sample: Sample, strengths: Strengths
    ) -> Callable[[Array], Array]:
        if isinstance(X, Entries):
            return jax.linearize(lambda coef: self.stationarity(coef, X, sample, strengths), coef)[1]
        eta, width = self._eta(coef, X, sample), Index(coef.shape[1])
        turn = self.family.hessian(eta, sample.response)
        _, bend = jax.linearize(lambda coef: self._penalty_slope(coef, strengths), coef)

        def column(index: Array) -> Array:
            j = index % width
            return (get(X.matrix, j) * (j + 1 < width) - get(sample.centre, j)) * get(sample.factor, j)

        def product(vector: Array) -> Array:
            def add(index: Array, move: Array) -> Array:
                return put(move, index // width, get(move, index // width) + get(vector.ravel(), index) * column(index))

            def project(index: Array, image: Array) -> Array:
                return put(image, index, column(index) @ get(turned, index // width))

            turned = turn(jnp.where(sample.weights > 0, for_rows(free, add, jnp.zeros_like(eta)), 0))
            return for_rows(free, project, jnp.zeros(coef.size, coef.dtype)).reshape(coef.shape) + bend(vector)

        return product

    def _eta(self, coef: Array, X: Panel | Entries, sample: Sample) -> Array:
        raw = coef * sample.factor
        eta = X.times(raw[:, :-1]) - (raw @ sample.centre)[:, None] + sample.offset
        return self.family.tamed(eta, sample.weights)

    def _penalty_slope(self, coef: Array, strengths: Strengths) -> Array:
        return strengths.l1 * (coef / _norms(coef) if self.grouped else jnp.sign(coef)) + strengths.l2 * coef


def _norms(coef: Array) -> Array:
    """The norm of each column's coefficients, or 1 if that is 0."""
    return jnp.sqrt(nonzero((coef * coef).sum(axis=-2, keepdims=True)))


def with_derivatives(
    coef: Array, X: Array, sample: Sample, penalty: ElasticNet, family: Family, *, grouped: bool, bounded: bool
) -> Array:
    """The (L, K, p + 1) solutions under (L, 1, p + 1) penalties, made differentiable."""
    equation, block = _Equation(family, grouped), X if isinstance(X, Entries) else Panel(X.T)
    free, held = unconstrained(penalty, coef, grouped), None
    if bounded:
        # In a group that has entered, no coefficient has a kink of its own.
        kinks = penalty._replace(l1=penalty.l1 * ~coef.any(axis=1, keepdims=True)) if grouped else penalty
        held = binding_bounds(kinks, coef, jax.vmap(equation.pull, (0, None, None))(coef, block, sample))
    support, strengths = Support(jnp.broadcast_to(free, coef.shape), held), Strengths(penalty.l1, penalty.l2)
    coef, support, sample, strengths = jax.tree.map(lambda array: array[None], (coef, support, sample, strengths))
    return differentiable(equation, coef, support, Arguments(block, sample, strengths))[0]
