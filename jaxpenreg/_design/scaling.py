"""Put a problem in the solver's units, where every column and the response have unit spread, and map back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from jaxpenreg._arrays import Array, namespace, nonzero
from jaxpenreg._design.moments import Merged
from jaxpenreg._penalties import ElasticNet
from jaxpenreg._solver.problem import Quadratic


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """The options that shape the objective. Arrays are (p,), in the user's units."""

    penalty_factor: Array
    lower: Array
    upper: Array
    standardize: bool = field(metadata={"static": True})
    intercept: bool = field(metadata={"static": True})
    bounded: bool = field(metadata={"static": True})  # Whether bounds were given.
    has_free_columns: bool = field(metadata={"static": True})  # Whether a penalty factor is, or might be, 0.


class Scaled(NamedTuple):
    """S training sets in the solver's units."""

    problem: Quadratic  # (S, p, p) and (S, p)
    terms: ElasticNet  # (S, p): the lasso and the ridge penalty, each at full strength
    centre: Array  # (S, p + 1): the means of [X, y], or zeros without an intercept
    spread: Array  # (S, p + 1): their spreads about that centre, 0 for a constant
    unit: Array  # (S, p): a user's coefficient over the solver's, 0 for a column left out
    valid: Array  # (S,): the rows have weight, and finite moments

    def penalty(self, l1_ratios: Array) -> ElasticNet:
        """The (S, A, p) penalties at lambda 1."""
        l1, l2, lower, upper = (array[:, None] for array in self.terms)
        mix = l1_ratios[:, None]
        return ElasticNet(l1 * mix, l2 * (1 - mix), lower.repeat(len(mix), axis=1), upper.repeat(len(mix), axis=1))


def scale(moments: Merged, model: Model) -> Scaled:
    xp = namespace(moments.mean)
    weight, mean, scatter = nonzero(moments.weight)[:, None], moments.mean, moments.scatter
    if not model.intercept:
        scatter = scatter + (weight * mean)[:, :, None] * mean[:, None]
    centre = mean if model.intercept else xp.zeros_like(mean)
    variance = scatter.diagonal(axis1=1, axis2=2) / weight
    valid = xp.isfinite(variance).all(axis=1) & (moments.weight > 0)
    # A spread within the rounding of the mean is no spread.
    varies = variance > (2 * xp.finfo(mean.dtype).eps * centre) ** 2
    spread = xp.sqrt(xp.where(varies, variance, 1))
    x_spread, y_spread = spread[:, :-1], spread[:, -1:]
    used = varies[:, :-1] & (model.penalty_factor < xp.inf)

    norm = xp.sqrt(weight) * spread
    x_factor, y_factor = used / norm[:, :-1], varies[:, -1:] / norm[:, -1:]
    gram = scatter[:, :-1, :-1] * x_factor[:, None]
    gram *= x_factor[:, :, None]
    problem = Quadratic(gram, scatter[:, -1, :-1] * x_factor * y_factor)

    factor = xp.where(used, model.penalty_factor, 0)
    stretch = 1 if model.standardize else 1 / x_spread
    unit = y_spread / x_spread
    lower, upper = (xp.where(used, bound / unit, 0) for bound in (model.lower, model.upper))
    terms = ElasticNet(factor * stretch / y_spread, factor * stretch * stretch, lower, upper)
    return Scaled(problem, terms, centre, xp.where(varies, spread, variance * 0), unit * used, valid)


def restore(scaled: Scaled, model: Model, coef: Array) -> tuple[Array, Array]:
    """The solver's (S, A, L, p) coefficients in the user's units, and their intercepts."""
    xp = namespace(coef)
    restored = coef * scaled.unit[:, None, None]
    for inner, outer in ((scaled.terms.lower, model.lower), (scaled.terms.upper, model.upper)) * model.bounded:
        # A coefficient at its bound comes back as exactly that bound.
        restored = xp.where(coef == xp.where(inner == 0, xp.nan, inner)[:, None, None], outer, restored)
    centre = scaled.centre[:, None, :, None]
    return restored, centre[:, :, -1] - (restored @ centre[:, :, :-1])[..., 0]
