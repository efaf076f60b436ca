"""Every family, by accelerated proximal gradient. A loss takes (n, K) predictors and gives its value and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxpenreg.reference._problem import Floats, Models, Problem

_MAX_STEPS = 200_000


def _entropy(y: Floats) -> Floats:
    return y * np.log(np.where(y > 0, y, 1))


def _binomial(eta: Floats, y: Floats) -> tuple[Floats, Floats]:
    normaliser = np.logaddexp(0, eta)
    return normaliser - y * eta + _entropy(y) + _entropy(1 - y), np.exp(eta - normaliser) - y


def _multinomial(eta: Floats, y: Floats) -> tuple[Floats, Floats]:
    log_probability = eta - np.logaddexp.reduce(eta, axis=1, keepdims=True)
    return _entropy(y) - y * log_probability, np.exp(log_probability) - y


_BY_ROW: dict[str, Callable[[Floats, Floats], tuple[Floats, Floats]]] = {
    "gaussian": lambda eta, y: ((eta - y) ** 2 / 2, eta - y),
    "binomial": _binomial,
    "poisson": lambda eta, y: (np.exp(eta) - y * eta + _entropy(y) - y, np.exp(eta) - y),
    "gamma": lambda eta, y: (y * np.exp(-eta) + eta - np.log(y) - 1, 1 - y * np.exp(-eta)),
    "multinomial": _multinomial,
}


def _cox(eta: Floats, y: Floats, weights: Floats, strata: Any, efron: bool) -> tuple[float, Floats]:
    time, event = y.T
    dying = (event == 1) & (weights > 0)
    loss, gradient = 0.0, -weights * dying
    for stratum, moment in set(zip(strata[dying], time[dying], strict=True)):
        at_risk = (strata == stratum) & (time >= moment)
        tied = at_risk & (time == moment) & dying
        count, total, relative = tied.sum(), weights @ tied, np.minimum(eta - eta[at_risk & (weights > 0)].max(), 0)
        loss -= (weights * tied) @ relative
        for share in np.arange(count) / count * efron:
            risks = weights * np.exp(relative) * (at_risk - share * tied)
            loss += total / count * np.log(risks.sum() / (total * (1 - share)))
            gradient += total / count * risks / risks.sum()
    return loss, gradient


class Glm:
    """A problem of any family, with the model options of `jaxpenreg.fit`. y is numbers: 0 to 1, or one-hot."""

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        family: str = "gaussian",
        l1_ratio: float = 1.0,
        offset: Any = 0.0,
        grouped: bool = False,
        ties: str = "breslow",
        strata: Any = 0,
        **model: Any,
    ) -> None:
        self.columns, n = Problem(X, np.zeros(len(X)), **model), len(X)
        self.y, self.offset = (
            np.reshape(y, (n, -1)).astype(float),
            np.reshape(np.transpose(offset) + np.zeros(n), (-1, n)).T,
        )
        self.family, self.grouped, self.cox_options = family, grouped, (np.broadcast_to(strata, n), ties == "efron")
        self.intercept = model.get("intercept", True) and family != "cox"
        self.outputs = () if family == "cox" else np.shape(y)[1:]
        factor, scale = self.columns.factor[:, None], self.columns.scale[:, None]
        self.l1, self.l2 = l1_ratio * factor * scale, (1 - l1_ratio) * factor * scale**2

    def loss(self, coef: Any, b0: Any) -> tuple[float, Floats, Floats]:
        """The loss, and its gradients in the (p, K) coefficients of the centred columns and in the intercept."""
        columns, coef = self.columns, np.reshape(coef, (len(self.l1), -1))
        eta = columns.X @ coef + (b0 + columns.x_mean @ coef) + self.offset
        if self.family == "cox":
            value, gradient = _cox(eta[:, 0], self.y, columns.weights, *self.cox_options)
            gradient = gradient[:, None]
        else:
            losses, slopes = _BY_ROW[self.family](eta, self.y)
            value, gradient = columns.weights @ losses.sum(axis=1), columns.weights[:, None] * slopes
        return value, columns.X.T @ gradient, gradient.sum(axis=0) * self.intercept

    def _sizes(self, coef: Floats) -> Floats:
        return np.linalg.norm(coef, axis=1, keepdims=True) if self.grouped else abs(coef)

    def objective(self, coef: Any, b0: Any, lam: float) -> float:
        coef = np.reshape(coef, (len(self.l1), -1))
        return float(
            self.loss(coef, b0)[0] + lam * ((self.l1 * self._sizes(coef)).sum() + (self.l2 * coef**2).sum() / 2)
        )

    def _shrunk(self, coef: Floats, l1: Floats, l2: Floats) -> Floats:
        """The proximal step: a share of `coef`, clipped. For a group with bounds, bisection finds the share."""
        bounds = self.columns.lower[:, None], self.columns.upper[:, None]
        share = np.maximum(self._sizes(coef) - l1, 0) / np.maximum(self._sizes(coef), 1e-300) / (1 + l2)
        if self.grouped and np.isfinite(bounds).any():
            share = np.zeros_like(share)
            for bit in 0.5 ** np.arange(54):
                trial = share + bit
                fits = trial * l1 <= (1 - trial * (1 + l2)) * self._sizes(np.clip(trial * coef, *bounds))
                share = np.where(fits, trial, share)
        return np.clip(share * coef, *bounds)

    def _step(self, coef: Any, b0: Any, lam: float, length: float) -> Models:
        """One proximal gradient step, with each column at unit spread."""
        columns, coef = self.columns, np.reshape(coef, (len(self.l1), -1))
        _, gradient, intercept_gradient = self.loss(coef, b0)
        lengths = length / np.where(columns.used, columns.variance, np.inf)[:, None]
        new = self._shrunk(coef - lengths * gradient, lengths * lam * self.l1, lengths * lam * self.l2)
        return Models(new, b0 - length * intercept_gradient - columns.x_mean @ (new - coef))

    def _apart(self, first: Models, second: Models) -> Floats:
        """The difference of two models, in the units of the steps."""
        coef = first.coef - np.reshape(second.coef, first.coef.shape)
        level = first.intercept - second.intercept + self.columns.x_mean @ coef
        return np.vstack([coef * np.sqrt(self.columns.variance)[:, None], level * self.intercept])

    def kkt_violation(self, coef: Any, b0: Any, lam: float) -> float:
        """The speed of a very short proximal gradient step, with the columns at unit spread. 0 at the optimum."""
        return float(abs(self._apart(self._step(coef, b0, lam, 1e-4), Models(coef, b0))).max() / 1e-4)

    def fit(self, lam: float) -> Models:
        """The model at one lambda."""
        n_outputs = max((1, *self.outputs))
        point = ahead = Models(np.zeros((len(self.l1), n_outputs)), np.zeros(n_outputs))
        length, speed = 1.0, 0
        for _ in range(_MAX_STEPS):
            new = self._step(*ahead, lam, length)
            move, (before, after) = self._apart(new, ahead), (self.loss(*model) for model in (ahead, new))
            if abs(move).max() <= 1e-11 * length:
                return Models(new.coef.reshape(-1, *self.outputs), new.intercept.reshape(self.outputs) * self.intercept)
            bend = ((after[1] - before[1]) * (new.coef - ahead.coef)).sum() + (after[2] - before[2]) @ move[-1]
            if not bend <= (move * move).sum() / length:
                length /= 2
                continue
            speed = speed + 1 if (move * self._apart(new, point)).sum() > 0 else 0
            ahead = Models(*(now + speed / (speed + 3) * (now - then) for now, then in zip(new, point, strict=True)))
            point = new
        raise RuntimeError(f"The reference did not converge in {_MAX_STEPS} steps.")
