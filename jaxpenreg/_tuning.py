"""Tune the penalty by gradient steps on the cross-validated loss."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Unpack, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array
from jaxpenreg._backends import Backend
from jaxpenreg._checks import Checks, as_count, as_floats, as_labels, as_scalar
from jaxpenreg._cross_validation import cross_validate
from jaxpenreg._design.tiles import ALL_ROWS, Layout
from jaxpenreg._dispatch import on_device, warn_unless
from jaxpenreg._elastic_net import ElasticNetFitter
from jaxpenreg._fitting import layout_moments
from jaxpenreg._folds import Folds, make_splits
from jaxpenreg._inputs import Grid, Job, read_grid, read_job
from jaxpenreg._metrics import HIGHER_IS_BETTER, Metric, read_metric
from jaxpenreg._options import ModelOptions, PathOptions, shared_keywords
from jaxpenreg._path import fit
from jaxpenreg._refits import require_concrete, training_rows, with_factors
from jaxpenreg._results import CrossValidation, Fit, Kind
from jaxpenreg._row_fitter import RowFitter
from jaxpenreg._scores import score_layout, summarise
from jaxpenreg._solver.lane import WarmStart

Tunable = Literal["lam", "l1_ratio", "penalty_factor"]

_LEARNING_RATE = 0.2
# No optimizer can move a logarithm further than this, so that nothing overflows.
_FURTHEST = 30


class History(NamedTuple):
    """The start, and each of T steps."""

    lam: Array  # (T + 1,)
    l1_ratio: Array  # (T + 1,)
    multipliers: Array  # (T + 1, G): of each group's penalty factors, in the sorted order of the groups' labels.
    score: Array  # (T + 1,): the cross-validated loss.
    objective: Array  # (T + 1,): what the steps lower.
    converged: Array  # (T + 1,)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """A tuned model. Its scores come from the folds that it was tuned on, so they flatter it.

    Attributes:
        fit: On all rows, at the step of least objective. It holds `lam` and `l1_ratio`.
        penalty_factor: (p,) at that step.
        step: Its position in `history`; 0 if no step improved on the grid.
        history: `lam`, `l1_ratio`, `multipliers`, `score`, `objective` and `converged`, at the start and each step.
        start: The cross-validation on the grid.
    """

    fit: Fit
    penalty_factor: Array
    step: Array
    history: History
    start: CrossValidation

    @property
    def converged(self) -> Array:
        """Whether the fits of the chosen step converged."""
        return self.fit.converged & self.history.converged[self.step]

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, kind: Kind = "response") -> Array:
        """Predictions of `fit` for the rows of X."""
        return self.fit.predict(X, offset=offset, kind=kind)

    def __repr__(self) -> str:
        scores = self.history.score
        return (
            f"Tuning(step {self.step} of {len(scores) - 1}, {self.start.metric} {scores[0]:.6g} to "
            f"{scores[self.step]:.6g}, {self.fit})"
        )


class _Plan(NamedTuple):
    """What the descent is compiled for."""

    over: frozenset[str]
    codes: tuple[int, ...]  # Each column's group.
    optimizer: Any
    n_steps: int
    shrinkage: float
    metric: Metric


@shared_keywords
def tune(
    X: ArrayLike,
    y: ArrayLike,
    *,
    over: Collection[Tunable] | None = None,
    feature_groups: ArrayLike | None = None,
    optimizer: Any = None,
    n_steps: int = 50,
    shrinkage: float = 3.0,
    folds: Folds = 10,
    groups: ArrayLike | None = None,
    metric: Metric | None = None,
    seed: int = 0,
    l1_ratio: ArrayLike = 1.0,
    **options: Unpack[PathOptions],
) -> Tuning:
    """From the best model of `cross_validate`, take gradient steps on lambda, the mix and the penalty factors.

    Each of G groups of columns has its factors multiplied by `exp(t)`, and the steps lower::

        log(cross-validated loss) + shrinkage * sqrt(G) * sum(t**2) / n

    The optimizer sees t, the logarithm of lambda and the logit of the mix, each as its change from the start. So a
    mix of exactly 0 or 1 stays, and so does a factor of 0 or inf.

    Args:
        X: (n, p) features.
        y: The response.
        over: What may change, among "lam", "l1_ratio" and "penalty_factor". By default, all three.
        feature_groups: (p,) labels of the columns that share a multiplier. By default each has its own.
        optimizer: Any optax optimizer. By default Adam, at a rate that falls from 0.2 to 0 along a cosine.
        n_steps: The number of steps.
        shrinkage: How firmly the multipliers are held at 1. With 0, many of them overfit the folds.
        folds, groups, seed: As in `cross_validate`.
        metric: A positive loss that has a gradient: "deviance" (the default), "mse", "mae" or a JAX function.
        l1_ratio: The mix to start from, or a sequence to choose the start among.
    """
    require_concrete("tune", X, y, l1_ratio, options)
    checks, ratios, firmness = Checks(), as_floats("l1_ratio", l1_ratio), as_scalar("shrinkage", shrinkage)
    checks.not_negative("shrinkage", firmness)
    job = read_job(X, y, read_grid(ratios, options, checks), options, checks)
    (n_rows, n_columns), metric = job.data.X.shape, read_metric(metric, job.task.family)
    if metric in (*HIGHER_IS_BETTER, "misclassification"):
        raise ValueError(f"metric={metric!r} moves in jumps, so it has no gradient to follow. Use 'deviance'.")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax optimizer, such as optax.adam(0.1), but is {optimizer!r}.")
    names, codes = _read_over(over, ratios, feature_groups), _read_groups(feature_groups, n_columns)
    plan = _Plan(names, tuple(codes.tolist()), optimizer, as_count("n_steps", n_steps), float(firmness), metric)

    splits = make_splits(folds, groups, seed, job.data, job.task)
    pairs = [(training_rows(split, n_rows), split.test) for split in splits]
    start = cross_validate(X, y, folds=pairs, metric=metric, l1_ratio=l1_ratio, **options)
    if np.min(start.mean) < 0:
        raise ValueError(f"metric must be a positive loss, but reaches {np.min(start.mean):.3g}. Add a constant to it.")
    job = job._replace(plan=Grid(np.reshape(start.l1_ratio_min, 1), np.reshape(start.lambda_min, (1, 1)), None, 1))
    with jax.enable_x64(True):
        history = jax.device_get(on_device(_descend, job, [ALL_ROWS, *splits], np.float64, (plan,))[0])

    step = np.argmin(np.where(history.converged & ~np.isnan(history.objective), history.objective, np.inf))
    if start.converged:
        warn_unless(history.converged[step], job)
    factors = job.model.penalty_factor * history.multipliers[step, codes]
    model: Any = {name: value for name, value in options.items() if name in ModelOptions.__annotations__}
    tuned = fit(X, y, history.lam[step], l1_ratio=history.l1_ratio[step], **{**model, "penalty_factor": factors})
    return Tuning(tuned, factors, step, history, start)


def _read_over(over: Collection[str] | None, ratios: Array, feature_groups: Any) -> frozenset[str]:
    known = get_args(Tunable)
    if over is None:
        return frozenset(known)
    names = frozenset([over] if isinstance(over, str) else over)
    if not names or names - set(known):
        raise ValueError(f"over must name some of {', '.join(map(repr, known))}, but is {over!r}.")
    if "l1_ratio" in names and not ((ratios > 0) & (ratios < 1)).any():
        raise ValueError("To tune l1_ratio, start it between 0 and 1, as with l1_ratio=0.5.")
    if feature_groups is not None and "penalty_factor" not in names:
        raise ValueError("feature_groups applies only if `over` includes 'penalty_factor'.")
    return names


def _read_groups(labels: Any, n_columns: int) -> Array:
    if labels is None:
        return np.arange(n_columns)
    if np.shape(labels) != (n_columns,):
        raise ValueError(
            f"feature_groups must have one label for each of the {n_columns} columns of X, "
            f"but has shape {np.shape(labels)}."
        )
    return as_labels("feature_groups", labels, n_columns)[1]


def _descend(backend: Backend, job: Job, layouts: Iterable[Layout], plan: _Plan) -> tuple[History, None]:
    import optax

    assert isinstance(job.plan, Grid)
    (layout,) = layouts
    first, given, weights = job.plan, job.model.penalty_factor, job.data.weights
    # The rows are read once, for all the steps.
    moments, codes = layout_moments(backend, job, layout), np.array(plan.codes)
    n_groups = codes.max() + 1
    effective_rows = len(job.data.y) if weights is None else weights.sum() ** 2 / (weights @ weights)
    origin = {"lam": jnp.zeros(()), "l1_ratio": jnp.zeros(()), "penalty_factor": jnp.zeros(n_groups)}

    def objective(changes: dict[str, Array], warm: WarmStart) -> tuple[Array, tuple[History, Array]]:
        logs = {name: jnp.clip(value, -_FURTHEST, _FURTHEST) for name, value in (origin | changes).items()}
        growth, odds, multipliers = (jnp.exp(logs[name]) for name in get_args(Tunable))
        lambdas = growth * jnp.asarray(first.lambdas)
        ratios = first.l1_ratios * odds / (first.l1_ratios * odds + (1 - first.l1_ratios))
        # An infinite factor is not multiplied, which would put NaN in the gradient.
        factors = jnp.where(given < np.inf, jnp.where(given < np.inf, given, 0) * multipliers[codes], np.inf)
        now = with_factors(job, factors)._replace(plan=dataclasses.replace(first, lambdas=lambdas, l1_ratios=ratios))
        if moments is None:
            held_out, solved = RowFitter(backend, now).resume(layout, plan.metric, warm)
        else:
            fitted, solved = ElasticNetFitter(backend, now, layout, moments).resume(layout, moments, warm)
            held_out = score_layout(backend, now.data, layout, moments, fitted, plan.metric, False)
        score = summarise(held_out.weight, held_out.loss).mean[0]
        restraint = plan.shrinkage * np.sqrt(n_groups) * (logs["penalty_factor"] ** 2).sum() / effective_rows
        value = jnp.log(score + np.finfo(float).tiny) + restraint
        return value, (History(lambdas[0, 0], ratios[0], multipliers, score, value, held_out.converged), solved)

    default = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, plan.n_steps))
    optimizer = optax.with_extra_args_support(default if plan.optimizer is None else plan.optimizer)

    def step(carry: tuple[Any, Any, WarmStart], _: None) -> tuple[tuple[Any, Any, WarmStart], History]:
        changes, state, warm = carry
        (value, (record, solved)), gradient = jax.value_and_grad(objective, has_aux=True)(changes, warm)
        warm = WarmStart(solved, jnp.zeros_like(warm.reach))
        updates, state = optimizer.update(
            gradient, state, changes, value=value, grad=gradient, value_fn=lambda changes: objective(changes, warm)[0]
        )
        return (optax.apply_updates(changes, updates), state, warm), record

    changes = {name: origin[name] for name in plan.over}
    shape = (len(codes),) if moments is not None else (job.task.n_outputs, len(codes) + 1)
    cold = WarmStart(jnp.zeros((len(layout.train) - 1, *shape)), jnp.full((), np.inf, float))
    return lax.scan(step, (changes, optimizer.init(changes), cold), length=plan.n_steps + 1)[1], None
