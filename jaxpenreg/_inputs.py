"""Check the data and the options once, and hand them on as pytrees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpenreg._arrays import Array, is_sparse, is_traced, namespace
from jaxpenreg._checks import (
    Checks,
    as_column,
    as_count,
    as_flag,
    as_floats,
    as_labels,
    as_matrix,
    as_offset,
    as_scalar,
)
from jaxpenreg._design.blocks import Entries
from jaxpenreg._design.remote import Pooled, Remote
from jaxpenreg._design.scaling import Model
from jaxpenreg._design.tiles import Data
from jaxpenreg._families import Family, find_family
from jaxpenreg._families.cox import Cox
from jaxpenreg._frames import Names, by_name, read_frame
from jaxpenreg._memory import MEMORY, require_memory
from jaxpenreg._threads import CORES

# Beyond this many sparse columns, products with them cost less than their Gram at any density.
_WIDEST_SPARSE_GRAM = 4096
# A fixed number, so that processes on unlike machines choose the same route.
_WIDEST_SHARDED_GRAM = 8192
# One sparse model seldom needs more of the Gram than its own columns'.
_WIDEST_LONE_GRAM = 512
MAX_STEPS = 1_000_000

# Each greedy method's own options, with its limit on the steps first.
STEP_OPTIONS = {
    "lars": ("max_steps",),
    "lasso_lars": ("max_steps",),
    "stagewise": ("n_steps", "step"),
    "stepwise": ("max_features",),
}
STAGEWISE_STEP, STAGEWISE_STEPS = 0.004, 350


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """The lanes' penalties: (A,) mixes, and (A, L) lambdas or the recipe for them."""

    l1_ratios: Array
    lambdas: Array | None
    min_ratio: Array | None
    size: int = field(metadata={"static": True})
    falling: bool = field(default=True, metadata={"static": True})  # Whether they are known to be in order.
    lone: bool = field(default=False, metadata={"static": True})  # Whether one model is all that the rows are read for.

    @property
    def has_l1(self) -> bool:
        """Whether every model is known to have an L1 term."""
        strengths = self.lambdas, self.l1_ratios
        return all(isinstance(array, np.ndarray) and array.all() for array in strengths)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Effort:
    """How hard the solver works, and in batches of what width (None: chosen for the device)."""

    tol: Array | None
    max_iter: Array
    width: int | None = field(metadata={"static": True})
    progress: bool = field(default=False, metadata={"static": True})
    wide: bool = field(default=False, metadata={"static": True})  # Whether the wide schedule is forced.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Steps:
    """A greedy method, its most steps (None: to the end), a stagewise step's size, and the lambda that ends LARS."""

    method: str = field(metadata={"static": True})
    limit: int | None = field(metadata={"static": True})
    step: Array
    floor: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Task:
    """What kind of model is fitted, and what its rows and columns are called."""

    family: Family
    outputs: tuple[int, ...]  # The last axis of the coefficients: () or (K,).
    grouped: bool
    classes: tuple[Any, ...] | None
    feature_names: tuple[str, ...] | None

    @property
    def n_outputs(self) -> int:
        return max((1, *self.outputs))


class Job(NamedTuple):
    """Everything that a fit depends on. `valid` is false if a traced value broke a rule."""

    data: Data
    model: Model
    plan: Grid | Steps
    effort: Effort
    valid: Array
    task: Task

    @property
    def uses_grams(self) -> bool:
        """Whether the fit works from the Gram of all the columns, and not from the rows."""
        X, task = self.data.X, self.task
        n_rows, n_columns = X.shape
        if isinstance(X, Remote):
            narrow = isinstance(X, Pooled) or n_columns <= min(n_rows, _WIDEST_SHARDED_GRAM)
            return narrow and task.family.name == "gaussian" and not task.outputs
        if isinstance(self.plan, Steps):
            return n_rows >= n_columns
        if task.family.name != "gaussian" or task.outputs or isinstance(X, Entries):
            return False
        wide = n_columns > _WIDEST_LONE_GRAM and isinstance(X, np.ndarray) and X.dtype == float
        if wide and self.plan.lone and self.plan.has_l1:
            return False
        widest = _widest_sparse_gram(n_rows, X.nnz) if is_sparse(X) else max(2 * n_rows, 256)
        return n_columns <= widest and 8 * (4 + 5 * CORES) * n_columns**2 <= MEMORY * 0.6


def _widest_sparse_gram(n_rows: int, n_entries: int) -> float:
    """Where sweeps over the entries come to cost less than a dense Gram, as timed between one path and ten folds."""
    even = ((1e5 * (n_entries + 4 * n_rows) + 2e10) / (n_rows + 25_000)) ** 0.5
    return min(even, n_rows, _WIDEST_SPARSE_GRAM)


def read_job(X: Any, y: Any, plan: Grid | Steps, options: Mapping[str, Any], checks: Checks) -> Job:
    family, (X, names), by_steps = _read_family(options), read_frame(X), isinstance(plan, Steps)
    X, names = (X, X.names) if isinstance(X, Remote) else (_read_features(X, sparse=not by_steps), names)
    n_rows, n_columns = len(y) if isinstance(X, Pooled) else X.shape[0], X.shape[1]
    y, classes = family.read(as_column("y", y, n_rows) if by_steps else y, n_rows, checks)
    task = Task(family, family.outputs(y), as_flag("grouped", options["grouped"]), classes, names)
    if options["strata"] is not None:
        y = namespace(y).column_stack([y, as_labels("strata", options["strata"], n_rows)[1].astype(y.dtype)])
    if isinstance(plan, Grid):
        require_memory(
            (2 * plan.size + 100) * n_columns * task.n_outputs,
            f"{plan.size} models of {n_columns:,} columns",
            "Use fewer lambdas, or drop columns first.",
        )
    data = Data(
        X,
        y,
        _read_weights(options["weights"], n_rows, checks),
        _read_offset(options["offset"], n_rows, task.outputs, checks),
    )
    model = _read_model(n_columns, names, options, checks)
    if task.grouped and not task.outputs:
        raise ValueError("grouped applies only to the multinomial family, or to a Gaussian y with several columns.")
    if classes and not is_traced((y, data.weights)):
        shares: Array = family.class_shares(y)
        totals = (np.ones(n_rows) if data.weights is None else data.weights) @ shares
        for missing in np.flatnonzero(totals == 0):
            raise ValueError(f"y needs every class, but class {classes[missing]!r} has no row of positive weight.")
    return Job(data, model, plan, _read_effort(options, checks), checks.valid, task)


def _read_family(options: Mapping[str, Any]) -> Family:
    family, ties = find_family(options["family"]), options["ties"]
    if ties not in ("breslow", "efron"):
        raise ValueError(f"ties must be 'breslow' or 'efron', but is {ties!r}.")
    if isinstance(family, Cox):
        return Cox(efron=ties == "efron")
    if ties != "breslow" or options["strata"] is not None:
        raise ValueError(f"{'strata' if ties == 'breslow' else 'ties'} applies only to family='cox'.")
    return family


def read_data(X: Any, y: Any, weights: Any, offset: Any, checks: Checks) -> Data:
    """Dense X with one Gaussian response."""
    X = _read_features(X, sparse=False)
    y = as_column("y", y, len(X))
    checks.finite("y", y)
    return Data(X, y, _read_weights(weights, len(X), checks), _read_offset(offset, len(X), (), checks))


def _read_features(X: Any, *, sparse: bool) -> Array:
    """Check everything but the values, where a bad one shows in the spreads at no extra cost."""
    X = as_matrix("X", X, sparse=sparse)
    if not all(X.shape):
        raise ValueError(f"X has no {'columns' if X.shape[0] else 'rows'}: its shape is {X.shape}.")
    return X


def _read_weights(weights: Any, n_rows: int, checks: Checks) -> Array | None:
    if weights is None:
        return None
    weights = as_column("weights", weights, n_rows)
    checks.not_negative("weights", weights, "row")
    largest = weights.max()
    checks.require("the largest of weights", largest, largest > 0, "positive")
    return weights / largest


def _read_offset(offset: Any, n_rows: int, outputs: tuple[int, ...], checks: Checks) -> Array | None:
    if offset is not None:
        offset = as_offset(offset, n_rows, outputs)
        checks.finite("offset", offset)
    return offset


def _read_model(n_columns: int, names: Names, options: Mapping[str, Any], checks: Checks) -> Model:
    def per_column(name: str, value: Any, default: float, sign: int) -> Array:
        if value is None:
            return np.full(n_columns, default)
        array = as_floats(name, by_name(name, value, names, default))
        if array.shape not in ((), (n_columns,)):
            raise ValueError(
                f"{name} must be one number, or one for each of the {n_columns} columns of X, "
                f"but has shape {array.shape}."
            )
        checks.require(name, array, sign * array >= 0, "at least 0" if sign > 0 else "at most 0", ("column",))
        # A copy, since results keep it.
        return namespace(array).broadcast_to(array, (n_columns,)).copy()

    factors = per_column("penalty_factor", options["penalty_factor"], 1.0, 1)
    return Model(
        factors,
        per_column("lower", options["lower"], -np.inf, -1),
        per_column("upper", options["upper"], np.inf, 1),
        as_flag("standardize", options["standardize"]),
        as_flag("intercept", options["intercept"]),
        bounded=options["lower"] is not None or options["upper"] is not None,
        has_free_columns=options["penalty_factor"] is not None and (is_traced(factors) or not factors.all()),
    )


def _read_effort(options: Mapping[str, Any], checks: Checks) -> Effort:
    tol, max_iter, schedule = options["tol"], options["max_iter"], options["schedule"]
    if tol is not None:
        tol = as_scalar("tol", tol)
        checks.not_negative("tol", tol)
    passes = max_iter if is_traced(max_iter) else np.int32(min(as_count("max_iter", max_iter), 2**30))
    width = None if schedule in ("auto", "wide") else as_count("schedule, unless 'auto' or 'wide',", schedule)
    return Effort(tol, passes, width, as_flag("progress", options["progress"]), schedule == "wide")


def _read_ratios(l1_ratio: Array, checks: Checks) -> Array:
    if l1_ratio.ndim > 1 or not l1_ratio.size:
        raise ValueError(f"l1_ratio must be a number or a flat sequence of numbers, but has shape {l1_ratio.shape}.")
    checks.require("l1_ratio", l1_ratio, (l1_ratio >= 0) & (l1_ratio <= 1), "between 0 and 1")
    return l1_ratio.reshape(-1)


def one_ratio(l1_ratio: Any) -> Array:
    return as_scalar("l1_ratio", l1_ratio, " Only `cross_validate` takes several.")


def read_point(lam: Any, l1_ratio: Array, checks: Checks, *, lone: bool = True) -> Grid:
    """The grid of a single fit, or of each of several."""
    lam = as_scalar("lam", lam, " For several, use `fit_path(X, y, lambdas=...)`.")
    checks.not_negative("lam", lam)
    return Grid(_read_ratios(l1_ratio, checks), lam.reshape(1, 1), None, 1, lone=lone)


def read_grid(l1_ratio: Array, options: Mapping[str, Any], checks: Checks) -> Grid:
    ratios, min_ratio = _read_ratios(l1_ratio, checks), options["lambda_min_ratio"]
    size = as_count("n_lambdas", options["n_lambdas"])
    if options["lambdas"] is None:
        if min_ratio is not None:
            min_ratio = as_scalar("lambda_min_ratio", min_ratio)
            checks.require("lambda_min_ratio", min_ratio, (min_ratio > 0) & (min_ratio < 1), "above 0 and below 1")
        return Grid(ratios, None, min_ratio, size)

    if min_ratio is not None:
        raise ValueError("lambda_min_ratio shapes the default grid, so it cannot be given with lambdas.")
    lambdas = as_floats("lambdas", options["lambdas"])
    if not lambdas.ndim or not lambdas.size or lambdas.shape[:-1] not in ((), l1_ratio.shape):
        raise ValueError(
            f"lambdas must be a sequence of numbers, or one such row for each l1_ratio, but has shape {lambdas.shape}."
        )
    checks.not_negative("lambdas", lambdas, "position" if lambdas.ndim == 1 else "row")
    size = lambdas.shape[-1]
    falling = not is_traced(lambdas) and bool((lambdas[..., 1:] <= lambdas[..., :-1]).all())
    return Grid(ratios, namespace(lambdas).broadcast_to(lambdas, (len(ratios), size)), None, size, falling)


def read_steps(method: str, options: Mapping[str, Any], checks: Checks) -> Steps:
    """The plan of a greedy method, from the options that `STEP_OPTIONS` lists for it."""
    name = STEP_OPTIONS[method][0]
    limit = None if options[name] is None and method != "stagewise" else as_count(name, options[name])
    step = as_scalar("step", options.get("step", 1.0))
    checks.require("step", step, (step > 0) & (step < np.inf), "positive and finite")
    if method == "stagewise" and limit and limit > MAX_STEPS:
        raise ValueError(f"n_steps is {limit}, and the limit is {MAX_STEPS}: every step is kept. Use a larger step.")
    floor = as_scalar("min_lambda", options.get("min_lambda", 0.0))
    checks.not_negative("min_lambda", floor)
    return Steps(method, limit and min(limit, MAX_STEPS), step, floor)
