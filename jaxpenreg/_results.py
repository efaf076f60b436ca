"""What users get back: frozen pytrees that can predict."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._checks import Checks, as_matrix, as_offset, as_scalar, listed
from jaxpenreg._design.scaling import Model
from jaxpenreg._design.storage import times_rows
from jaxpenreg._families import FAMILIES
from jaxpenreg._frames import read_frame
from jaxpenreg._knots import at_lambdas, at_norm

Kind = Literal["response", "link", "class"]
_STATIC = {"static": True}


class _Readable:
    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        concrete = all(isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves)
        if concrete and not is_traced(leaves) and self._is_single():
            return f"{type(self).__name__}({self._summary()})"
        parts = ", ".join(f"{item.name}={_brief(getattr(self, item.name))}" for item in fields(self))  # type: ignore[arg-type]
        return f"{type(self).__name__}({parts})"

    def _is_single(self) -> bool:
        """False for a batch of results, as `vmap` returns."""
        raise NotImplementedError

    def _summary(self) -> str:
        raise NotImplementedError


def _brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value)


@dataclass(frozen=True, repr=False, eq=False)
class _Linear(_Readable):
    coef: Array
    intercept: Array
    l1_ratio: Array
    converged: Array
    kkt: Array
    n_iter: Array
    has_offset: bool = field(metadata=_STATIC)
    family: Any = field(metadata=_STATIC)
    classes: tuple[Any, ...] | None = field(metadata=_STATIC)
    feature_names: tuple[str, ...] | None = field(metadata=_STATIC)

    @property
    def n_features(self) -> int:
        return self.coef.shape[self.converged.ndim]

    @property
    def _outputs(self) -> tuple[int, ...]:
        """(K,) with several responses or classes, and otherwise ()."""
        return self.intercept.shape[self.converged.ndim :]

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, kind: Kind = "response") -> Array:
        """Predictions for the rows of X: (n,) from a fit and (n, L) from a path, with a last axis for several outputs.

        Args:
            X: (n, p) features. If the model has `feature_names`, a frame's columns are found by name.
            offset: Needed if the model was fitted with one.
            kind: "link" is the linear predictor. "response" is the mean of y: for two classes the probability of
                `classes[1]`, and for Cox the relative risk. "class" is the most likely label.
        """
        kinds = ("response", "link") if self.classes is None else ("response", "link", "class")
        if kind not in kinds:
            raise ValueError(f"kind must be {' or '.join(map(repr, kinds))} for this model, but is {kind!r}.")
        if offset is None and self.has_offset:
            raise ValueError("This model was fitted with an offset, so predict needs `offset` for the new rows.")
        if not self._is_single():
            raise ValueError("This is a batch of results. Call predict inside `jax.vmap`.")
        matrix, outputs = as_matrix("X", read_frame(X, self.feature_names)[0], sparse=True), self._outputs
        if matrix.shape[1] != self.n_features:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model was fitted on {self.n_features}.")
        shift = None if offset is None else as_offset(offset, matrix.shape[0], outputs)

        xp = namespace(matrix, self.coef, shift)
        with np.errstate(all="ignore"):
            # (..., K, n), as the families want it.
            eta = times_rows(self.coef.mT if outputs else self.coef[..., None, :], matrix)
            eta += self.intercept[..., None] if outputs else self.intercept[..., None, None]
            if shift is not None:
                eta = eta + xp.asarray(shift.T, eta.dtype)
            # A bad value spoils every model of a path, even where its coefficient is 0.
            if not is_traced(eta) and not np.isfinite(eta[-1] if self.converged.ndim else eta).all():
                Checks().finite("X", matrix)
                Checks().finite("offset", 0 if shift is None else shift)
            if kind == "class":
                return self._labels(eta.argmax(axis=-2).T if outputs else (eta[..., 0, :].T > 0).astype(np.int32))
            if kind == "response":
                eta = (FAMILIES[self.family] if isinstance(self.family, str) else self.family).mean(eta)
        return xp.moveaxis(eta, -1, 0) if outputs else eta[..., 0, :].T

    def _labels(self, positions: Array) -> Array:
        labels = np.array(self.classes)
        if labels.dtype.kind in "biuf":
            return namespace(positions).asarray(labels)[positions]
        if is_traced(positions):
            raise TypeError("Labels that are not numbers cannot be predicted under a transform. Use kind='response'.")
        return labels[np.asarray(positions)]

    def _names(self, columns: Array) -> list[str]:
        return [f"x{column}" if self.feature_names is None else self.feature_names[column] for column in columns]

    def _family(self) -> str:
        name = self.family if isinstance(self.family, str) else type(self.family.given).__name__
        return "" if name == "gaussian" else f"{name}, "

    def _listing(self, columns: Array) -> str:
        """The first few names of `columns`, if the columns have names."""
        return f" ({listed(self._names(columns))})" if self.feature_names and len(columns) else ""

    def _is_single(self) -> bool:
        return self.l1_ratio.ndim == 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Fit(_Linear):
    """One fitted model.

    Attributes:
        coef: (p,) coefficients in the units of X, or (p, K) for K responses or multinomial classes. Zeros are exact.
        intercept: A number, or (K,). 0 if none was fitted.
        family: Its name, unless it is the user's own.
        classes: The sorted labels, for a family of classes.
        feature_names: The columns' names, if X was a data frame.
        lam, l1_ratio: The penalty. `lam` is None for a stagewise or stepwise model.
        converged: Whether the objective is within `tol` of its optimum.
        kkt: The largest violation of the optimality conditions, with the columns and y at unit spread.
        n_iter: Passes over the coefficients, or a greedy method's steps.
    """

    lam: Array | None

    def table(self) -> dict[str, Array]:
        """The nonzero coefficients by name, in the order of the columns. Unnamed columns are x0, x1 and so on."""
        columns = self._support()
        return dict(zip(self._names(columns), np.asarray(self.coef)[columns].tolist(), strict=True))

    def _support(self) -> Array:
        return np.flatnonzero(np.asarray(self.coef).reshape(self.n_features, -1).any(axis=1))

    def _count(self) -> str:
        columns = self._support()
        return f"{len(columns)} of {self.n_features} coefficients nonzero{self._listing(columns)}"

    def _summary(self) -> str:
        place = f"step {self.n_iter}" if self.lam is None else f"lam={self.lam:.4g}, l1_ratio={self.l1_ratio:.4g}"
        intercept = f"{self._outputs[0]} outputs" if self._outputs else f"intercept={self.intercept:.4g}"
        return f"{self._family()}{place}, {self._count()}, {intercept}, converged={self.converged}"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Path(_Linear):
    """Models at L lambdas or steps. `path[i]` is a `Fit`.

    Attributes:
        coef: (L, p). `intercept`, `converged`, `kkt` and `n_iter` are (L,); see `Fit`.
        lambdas: (L,), falling, or in the order that they were given. None for stagewise and stepwise paths.
        n_nonzero: (L,) counts of columns with a nonzero coefficient.
        deviance_ratio: (L,) the share of the null model's deviance that each model explains.
        entry_order: The columns that are ever nonzero, in the order that they enter as lambda falls; ties go to the
            larger standardized coefficient. Under a transform it is filled up to (p,) with -1.
        n_steps: The index of the last row. Under a transform, a greedy path repeats that row to fill its length.
        scale: (p,) what each coefficient is multiplied by in the penalty: the spreads, or ones without `standardize`.
        ridge: (L,) the strength of the ridge term.
        model: The penalty factors, bounds and flags of the fit.
        method: "elastic_net", "lars", "lasso_lars", "stagewise", "stepwise" or "zou_hastie".
    """

    BY_ROW: ClassVar = (
        "coef",
        "intercept",
        "converged",
        "kkt",
        "n_iter",
        "lambdas",
        "ridge",
        "n_nonzero",
        "deviance_ratio",
    )

    lambdas: Array
    n_nonzero: Array
    deviance_ratio: Array
    entry_order: Array
    n_steps: Array
    scale: Array
    ridge: Array
    model: Model
    method: str = field(metadata=_STATIC)

    @property
    def l1_norm(self) -> Array:
        """(L,) the L1 norms of `coef * scale`."""
        sizes = abs(self.coef).sum(axis=-1) if self._outputs else abs(self.coef)
        return (sizes * self.scale[..., None, :]).sum(axis=-1)

    def at(self, *, lam: ArrayLike | None = None, l1_norm: ArrayLike | None = None) -> Fit:
        """The exact model of a LARS path at a lambda, or where it first reaches an L1 norm. Give one of the two."""
        if not self.method.endswith("lars"):
            raise ValueError("Only a LARS path is exact between its rows. For another lambda, call `fit`.")
        if (lam is None) == (l1_norm is None):
            raise TypeError("Give exactly one of lam and l1_norm.")
        checks = Checks()
        target = as_scalar("l1_norm", l1_norm) if lam is None else as_scalar("lam", lam)
        xp = namespace(self.coef, target)
        lambdas = xp.asarray(self.lambdas)
        target = xp.asarray(target, lambdas.dtype)
        if lam is None:
            # The last digits of a norm depend on the order of its sum.
            largest = self.l1_norm.max()
            inside = (target >= 0) & (target <= largest * (1 + 64 * xp.finfo(largest.dtype).eps))
            checks.require("l1_norm", target, inside, "between 0 and the path's largest")
            place = at_norm(xp.asarray(self.coef * self.scale), xp.minimum(target, largest))
        else:
            checks.require(
                "lam", target, (target >= lambdas[-1]) & (target < np.inf), "finite and at least the path's last"
            )
            place = jax.tree.map(lambda array: array[0], at_lambdas(lambdas, target[None]))
        first, second = self[place.before], self[place.after]
        spoiled = xp.where(checks.valid, 0, np.nan).astype(target.dtype)
        intercept, between, kkt = spoiled + place.blend(
            *(xp.stack([fit.intercept, fit.lam, fit.kkt]) for fit in (first, second))
        )
        return replace(
            second,
            coef=place.blend(first.coef, second.coef) + spoiled,
            intercept=intercept,
            lam=between if lam is None else target[()],
            kkt=kkt,
            converged=first.converged & second.converged & checks.valid,
        )

    def __len__(self) -> int:
        return self.converged.shape[-1]

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Fit:
        if not self._is_single():
            raise ValueError("This is a batch of paths. Index it inside `jax.vmap`, or with `jax.tree.map`.")
        if not is_traced(index):
            index = operator.index(index)
            if not -len(self) <= index < len(self):
                raise IndexError(f"Index {index} is outside a path of {len(self)} models.")
        xp = namespace(self.coef, index)
        coef, intercept, converged, kkt, n_iter, lam = (
            None if array is None else xp.asarray(array)[index]
            for array in (self.coef, self.intercept, self.converged, self.kkt, self.n_iter, self.lambdas)
        )
        fixed = self.has_offset, self.family, self.classes, self.feature_names
        return Fit(coef, intercept, self.l1_ratio, converged, kkt, n_iter, *fixed, lam)

    def _kind(self) -> str:
        return f"{self._family()}l1_ratio={self.l1_ratio:.4g}" if self.method == "elastic_net" else self.method

    def _summary(self) -> str:
        counts, rows = np.asarray(self.n_nonzero), f"{self.n_steps} steps"
        if self.lambdas is not None:
            rows = f"{len(self)} lambdas from {self.lambdas[0]:.4g} to {self.lambdas[-1]:.4g}"
        return (
            f"{rows}, {self._kind()}, "
            f"{counts[0]} to {counts[-1]} of {self.n_features} coefficients nonzero"
            f"{self._listing([column for column in self.entry_order.tolist() if column >= 0])}, "
            f"converged={np.asarray(self.converged).all()}"
        )


def require_path(path: object) -> None:
    if not isinstance(path, Path):
        raise TypeError(f"path must be a Path, such as `cv.path`, but is a {type(path).__name__}.")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(_Readable):
    """Held-out scores along the grid, and the models that they choose.

    Attributes:
        lambdas, mean, se: (L,), or (A, L) when `l1_ratio` is a sequence: the grid, the mean score and its standard
            error. `lambdas` is None for a method that is scored by step, and so are `lambda_min` and `lambda_1se`.
        fold_scores: (K,) + `mean.shape`. A fold whose held-out rows all weigh 0 does not count, and shows `mean`.
        converged: Whether every fit of every fold converged.
        index_ratio: The position of `l1_ratio_min` in `l1_ratio`.
        index_min, index_1se: Positions along `path`: the best score, and the simplest model within one standard error
            of it.
        path: The path on all rows, at `l1_ratio_min`.
        predictions: With `keep_predictions`, (n,) + `mean.shape` out-of-fold predictions. A row held out several times
            has their mean, and a row never held out has NaN.
        metric: The name of the score.
    """

    lambdas: Array
    mean: Array
    se: Array
    fold_scores: Array
    converged: Array
    index_ratio: Array
    index_min: Array
    index_1se: Array
    path: Path
    fit_min: Fit
    fit_1se: Fit
    predictions: Array | None
    metric: str = field(metadata=_STATIC)

    @property
    def l1_ratio_min(self) -> Array:
        return self.path.l1_ratio

    @property
    def lambda_min(self) -> Array:
        return None if self.lambdas is None else self.fit_min.lam

    @property
    def lambda_1se(self) -> Array:
        return None if self.lambdas is None else self.fit_1se.lam

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, kind: Kind = "response") -> Array:
        """Predictions of `fit_min` for the rows of X."""
        return self.fit_min.predict(X, offset=offset, kind=kind)

    def _is_single(self) -> bool:
        return self.converged.ndim == 0

    def _summary(self) -> str:
        mean, se = (np.atleast_2d(array)[self.index_ratio] for array in (self.mean, self.se))
        lines = [
            f"{len(self.fold_scores)} folds, {len(self.path)} models, {self.path._kind()}, converged={self.converged}"
        ]
        for name, fit, index in (("min", self.fit_min, self.index_min), ("1se", self.fit_1se, self.index_1se)):
            place = f"index_{name}={index}" if self.lambdas is None else f"lambda_{name}={fit.lam:.4g}"
            lines.append(f"{place}: {self.metric} {mean[index]:.6g} +/- {se[index]:.3g}, {fit._count()}")
        return "".join(f"\n  {line}" for line in lines) + "\n"
