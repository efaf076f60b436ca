"""The Cox model's partial likelihood, with Breslow's or Efron's treatment of ties, and strata."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, add_at, namespace, nonzero
from jaxpenreg._checks import Checks, as_floats
from jaxpenreg._families.base import Classes, Family, log_or_zero


class RiskSets(NamedTuple):
    """Rows in order of stratum and falling time, so that each is at risk at its own time and those after it here."""

    order: Array
    inverse: Array  # Each original row's place in `order`.
    weights: Array
    events: Array  # The weights of the rows that are events, and 0 for the others.
    first: Array  # The first and last place of the same stratum and time.
    last: Array
    strata: Array
    mass: Array  # What each event's log risk counts for.
    share: Array | None  # For Efron: the share of its tie's own risk that each event leaves out.
    saturated: Array


@dataclass(frozen=True)
class Cox(Family):
    """y has the columns time, event and, if there are strata, the stratum's number."""

    name, metrics, has_intercept, separable = "cox", ("c_index",), False, False
    efron: bool = False

    def read(self, y: Any, n_rows: int, checks: Checks) -> tuple[Array, Classes]:
        y = as_floats("y", y)
        if y.shape != (n_rows, 2):
            raise ValueError(f"y must have {n_rows} rows and two columns, time and event, but has shape {y.shape}.")
        checks.finite("y", y)
        time, event = y.T
        checks.not_negative("The time in y", time, "row")
        checks.require("The event in y", event, (event == 0) | (event == 1), "1, or 0 if censored", ("row",))
        checks.require("The number of events in y", event.sum(), event.sum() > 0, "positive")
        return y, None

    def narrowed(self, y: Array, dtype: Any) -> Array:
        # Only the order of the times matters, and float32 would make ties of them.
        return y if dtype == y.dtype else np.column_stack([np.unique(y[:, 0], return_inverse=True)[1], y[:, 1:]])

    def outputs(self, y: Array) -> tuple[int, ...]:
        return ()

    def bind(self, y: Array, weights: Array) -> RiskSets:
        xp = namespace(y, weights)
        order, first, last = tied_runs(y, [-y[:, 0]])
        weights = xp.asarray(weights)[order]
        events = mass = weights * xp.asarray(y)[order, 1]
        tied, share = _tie_sums(events, first), None
        if self.efron:
            counted = (events > 0).astype(events.dtype)
            count, before = nonzero(_tie_sums(counted, first)), counted.cumsum() - counted
            mass, share = counted * tied / count, counted * (before - before[first]) / count
        saturated = -mass @ log_or_zero(tied if share is None else tied * (1 - share))
        strata = xp.asarray(y)[order, 2] if y.shape[1] > 2 else xp.zeros_like(weights)
        return RiskSets(order, xp.argsort(order), weights, events, first, last, strata, mass, share, saturated)

    def mean(self, eta: Array) -> Array:
        """The relative risk."""
        return namespace(eta).exp(eta)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        return namespace(offset).zeros(1, offset.dtype)

    def total(self, eta: Array, sample: RiskSets) -> Array:
        eta, _, at_risk, _ = _risks(eta, sample)
        return sample.saturated + (namespace(eta).log(at_risk) @ sample.mass - eta @ sample.events)[..., 0]

    def residual(self, eta: Array, sample: RiskSets) -> Array:
        return (sample.events - _expected_events(eta, sample))[..., sample.inverse]

    def diagonal(self, eta: Array, sample: RiskSets) -> Array:
        return _expected_events(eta, sample)[..., sample.inverse]

    def hessian(self, eta: Array, sample: RiskSets) -> Callable[[Array], Array]:
        return jax.linearize(lambda eta: -self.residual(eta, sample), eta)[1]


def tied_runs(y: Array, keys: list[Array]) -> tuple[Array, Array, Array]:
    """The rows sorted by stratum and `keys`, and the first and last place that ties with each place."""
    xp = namespace(y)
    keys = [*y.T[2:], *keys]
    order = xp.lexsort(keys[::-1]) if keys else xp.arange(len(y))
    new = xp.zeros(len(y), bool)
    for key in keys:
        new |= key[order] != xp.roll(key[order], 1)
    runs = new.cumsum()
    return order, xp.searchsorted(runs, runs), xp.searchsorted(runs, runs, side="right") - 1


def _tie_sums(values: Array, first: Array) -> Array:
    xp = namespace(values, first)
    return add_at(xp.zeros(values.shape[::-1], values.dtype), first, values.T)[first].T


class _Risks(NamedTuple):
    """In sorted order, and each place in units near the largest risk so far, so that no range of eta overflows."""

    eta: Array
    own: Array  # Weighted.
    at_risk: Array  # The sum over each event's risk set.
    carry: Array  # From the units of the place before to this one's, or 0 at the start of a stratum.


def _running_sums(values: Array, carry: Array, direction: int) -> Array:
    """Cumulative sums, forwards (1) or backwards (-1), that multiply by `carry` on the way into each place."""
    xp = namespace(values)

    def by_doubling(values: Array, carry: Array) -> Array:
        for power in range((values.shape[-1] - 1).bit_length()):
            values = values + carry * xp.roll(values, direction * 2**power, axis=-1)
            carry = carry * xp.roll(carry, direction * 2**power, axis=-1)
        return values

    def in_turn(values: Array, carry: Array) -> Array:
        def add(total: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
            return (place[0] + place[1] * total,) * 2

        return lax.scan(add, xp.zeros_like(values.T[0]), (values.T, carry.T), reverse=direction < 0)[1].T

    if xp is not np:
        return lax.platform_dependent(values, carry, cpu=in_turn, default=by_doubling)
    if (carry[..., ::direction][..., 1:] == 1).all():
        return values[..., ::direction].cumsum(axis=-1)[..., ::direction]
    return by_doubling(values, carry)


def _units(eta: Array, sets: RiskSets) -> tuple[Array, Array]:
    """The log of each place's unit of risk, which changes only in large jumps, and `_Risks.carry`."""
    xp, counted, jump = namespace(eta), sets.weights > 0, np.log(np.finfo(eta.dtype).max) / 4
    follows = (sets.strata == xp.roll(sets.strata, 1)) & (xp.arange(len(counted)) > 0)
    if xp is np and np.ptp(eta) < jump:
        return eta.max(), follows * 1.0
    eta = xp.where(counted, eta, xp.where(counted, eta, np.inf).min(axis=-1, keepdims=True))
    # Lifted above all before it, a stratum starts its running maximum afresh.
    lift, top = xp.ptp(eta, axis=-1, keepdims=True) * sets.strata, eta.max(axis=-1, keepdims=True)
    highest = np.maximum.accumulate(eta + lift, axis=-1) if xp is np else lax.cummax(eta + lift, eta.ndim - 1)
    level = top - jump * xp.maximum(xp.floor((top - (highest - lift)[..., sets.last]) / jump), 0)
    return level, follows * xp.exp(xp.minimum(xp.roll(level, 1, axis=-1) - level, 0))


def _risks(eta: Array, sets: RiskSets) -> _Risks:
    xp = namespace(eta, sets.order)
    eta = xp.asarray(eta)[..., sets.order]
    level, carry = _units(eta if xp is np else lax.stop_gradient(eta), sets)
    # Only a row of zero weight can be far above its level.
    own = sets.weights * xp.exp(xp.minimum(eta - level, 30))
    at_risk = _running_sums(own, carry, 1)[..., sets.last]
    if sets.share is not None:
        at_risk -= sets.share * _tie_sums(own * (sets.events > 0), sets.first)
    return _Risks(eta - level, own, nonzero(at_risk), carry)


def _expected_events(eta: Array, sets: RiskSets) -> Array:
    _, own, at_risk, carry = _risks(eta, sets)
    hazard = _running_sums(sets.mass / at_risk, namespace(carry).roll(carry, -1, axis=-1), -1)[..., sets.first]
    if sets.share is not None:
        hazard -= (sets.events > 0) * _tie_sums(sets.share * sets.mass / at_risk, sets.first)
    return own * hazard
