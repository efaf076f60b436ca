"""The Cox model's partial likelihood, with Breslow's or Efron's treatment of ties, and strata."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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
    strata: Array | None
    mass: Array  # What each event's log risk counts for.
    share: Array | None  # For Efron: the share of its tie's own risk that each event leaves out.
    saturated: Array


@dataclass(frozen=True)
class Cox(Family):
    """y has the columns time, event and, if there are strata, the stratum's number."""

    name, metrics, has_intercept = "cox", ("c_index",), False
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
        strata = xp.asarray(y)[order, 2] if y.shape[1] > 2 else None
        return RiskSets(order, xp.argsort(order), weights, events, first, last, strata, mass, share, saturated)

    def mean(self, eta: Array) -> Array:
        """The relative risk."""
        return namespace(eta).exp(eta)

    def null_intercept(self, sample: Any, offset: Array) -> Array:
        return namespace(offset).zeros(1, offset.dtype)

    def total(self, eta: Array, sample: RiskSets) -> Array:
        eta, _, at_risk = _risks(eta, sample)
        return sample.saturated + (namespace(eta).log(at_risk) @ sample.mass - eta @ sample.events)[..., 0]

    def residual(self, eta: Array, sample: RiskSets) -> Array:
        return (sample.events - _expected_events(eta, sample))[..., sample.inverse]

    def diagonal(self, eta: Array, sample: RiskSets) -> Array:
        return _expected_events(eta, sample)[..., sample.inverse]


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


def _running_sums(values: Array, strata: Array | None, direction: int) -> Array:
    """Cumulative sums within each stratum, forwards (1) or backwards (-1)."""
    xp, size = namespace(values), values.shape[-1]
    if strata is None:
        return values[..., ::direction].cumsum(axis=-1)[..., ::direction]
    # By doubling. Subtracting the earlier strata's total would lose a small risk set's digits.
    for power in range((size - 1).bit_length()):
        shift = direction * 2**power
        source = xp.arange(size) - shift
        same = (xp.roll(strata, shift) == strata) & (source >= 0) & (source < size)
        values = values + same * xp.roll(values, shift, axis=-1)
    return values


def _risks(eta: Array, sets: RiskSets) -> tuple[Array, Array, Array]:
    """In sorted order: the linear predictor less its largest value, the weighted risks, and each event's risk set."""
    xp = namespace(eta, sets.order)
    eta = xp.asarray(eta)[..., sets.order]
    eta = eta - xp.where(sets.weights > 0, eta, -np.inf).max(axis=-1, keepdims=True)
    # Only a row of zero weight can be far above the largest.
    risk = sets.weights * xp.exp(xp.minimum(eta, 30))
    at_risk = _running_sums(risk, sets.strata, 1)[..., sets.last]
    if sets.share is not None:
        at_risk -= sets.share * _tie_sums(risk * (sets.events > 0), sets.first)
    # The second derivative divides by the square of this.
    return eta, risk, xp.maximum(at_risk, np.finfo(eta.dtype).tiny ** 0.45)


def _expected_events(eta: Array, sets: RiskSets) -> Array:
    _, risk, at_risk = _risks(eta, sets)
    hazard = _running_sums(sets.mass / at_risk, sets.strata, -1)[..., sets.first]
    if sets.share is not None:
        hazard -= (sets.events > 0) * _tie_sums(sets.share * sets.mass / at_risk, sets.first)
    return risk * hazard
