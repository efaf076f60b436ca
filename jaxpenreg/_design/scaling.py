"""Put a problem in the solver's units, where every column and the response have unit spread, and map back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from jaxpenreg._arrays import Array, is_traced, namespace, nonzero, shares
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


class Units(NamedTuple):
    """How S training sets are scaled."""

    terms: ElasticNet  # (S, p): the lasso and the ridge penalty, each at full strength
    centre: Array  # (S, p + 1): the means of [X, y], or zeros without an intercept
    spread: Array  # (S, p + 1): their spreads about that centre, 0 for a constant
    unit: Array  # (S, p): a user's coefficient over the solver's, 0 for a column left out
    valid: Array  # (S,): the rows have weight, and finite moments

    def penalty(self, l1_ratios: Array) -> ElasticNet:
        """The (S, A, p) penalties at lambda 1."""
        (l1, l2, lower, upper), mix = [array[:, None] for array in self.terms], l1_ratios[:, None]
        if len(mix) > 1:
            lower, upper = lower.repeat(len(mix), axis=1), upper.repeat(len(mix), axis=1)
        return ElasticNet(l1 * mix, l2 * (1 - mix), lower, upper)


def measure(weight: Array, centre: Array, variance: Array, model: Model) -> tuple[Units, Array]:
    """The units for these variances about `centre`, and the (S, p + 1) factors that scale `[X, y]` to them."""
    xp = namespace(variance)
    valid = xp.isfinite(variance).all(axis=1) & (weight > 0)
    # A spread within the rounding of the mean is no spread.
    varies = variance > (2 * xp.finfo(variance.dtype).eps * centre) ** 2
    spread = xp.sqrt(xp.where(varies, variance, 1))
    x_spread, y_spread = spread[:, :-1], spread[:, -1:]
    used = varies[:, :-1] & (model.penalty_factor < xp.inf)

    factor, unit = xp.where(used, model.penalty_factor, 0), y_spread / x_spread
    l1 = factor if model.standardize else factor / x_spread
    lower, upper = xp.where(used, model.lower, 0), xp.where(used, model.upper, 0)
    if model.bounded:
        # An infinite bound is not divided, which would put NaN in the derivatives of `unit`.
        lower, upper = (
            xp.where(xp.isinf(bound), bound, xp.where(xp.isinf(bound), 0, bound) / unit) for bound in (lower, upper)
        )
    terms = ElasticNet(l1 / y_spread, l1 if model.standardize else l1 / x_spread, lower, upper)
    units = Units(terms, centre, xp.where(varies, spread, variance * 0), unit * used, valid)
    return units, xp.concatenate([used, varies[:, -1:]], axis=1) / spread


def scale_moments(moments: Merged, model: Model) -> tuple[Quadratic, Units]:
    xp = namespace(moments.mean)
    weight, mean, scatter = nonzero(moments.weight)[:, None], moments.mean, moments.scatter
    if not model.intercept:
        scatter = scatter + (weight * mean)[:, :, None] * mean[:, None]
    centre = mean if model.intercept else xp.zeros_like(mean)
    units, factors = measure(moments.weight, centre, scatter.diagonal(axis1=1, axis2=2) / weight, model)
    factors /= xp.sqrt(weight)
    gram = scatter[:, :-1, :-1] * factors[:, None, :-1]
    gram *= factors[:, :-1, None]
    products = scatter[:, -1, :-1] * factors[:, :-1]
    linear = products * factors[:, -1:]
    if is_traced(linear):
        # A constant response counts as zeros, but an unpenalized or ridge fit still moves when it does.
        linear += (factors[:, -1:] == 0) * (products - jax.lax.stop_gradient(products)) / weight**0.5
    return Quadratic(gram, linear), units


def scale_rows(values: Array, weights: Array, model: Model) -> tuple[Array, Array, Units]:
    """From `[X, y]` and (S, n) weights: (S, n, p) columns of unit norm, and their products with the unit response."""
    xp = namespace(values)
    total, share = weights.sum(axis=1), shares(weights)[:, None]
    origin = model.intercept * (share @ values)
    rows = values - origin
    drift = model.intercept * (share @ rows)
    rows -= drift
    rows *= xp.sqrt(share.mT)
    units, factors = measure(total, (origin + drift)[:, 0], xp.einsum("snp,snp->sp", rows, rows), model)
    rows *= factors[:, None]
    return rows[..., :-1], (rows[:, None, :, -1] @ rows)[:, 0, :-1], units


def restore(units: Units, model: Model, coef: Array) -> tuple[Array, Array]:
    """The solver's (S, A, L, p) coefficients in the user's units, and their intercepts."""
    xp = namespace(coef)
    restored = coef * units.unit[:, None, None]
    for inner, outer in ((units.terms.lower, model.lower), (units.terms.upper, model.upper)) * model.bounded:
        # A coefficient at its bound comes back as exactly that bound.
        restored = xp.where(coef == xp.where(inner == 0, xp.nan, inner)[:, None, None], outer, restored)
    centre = units.centre[:, None, :, None]
    return restored, centre[:, :, -1] - (restored @ centre[:, :, :-1])[..., 0]
