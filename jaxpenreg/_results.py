"""What users get back: frozen pytrees that can predict."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxpenreg._arrays import Array, is_traced, namespace
from jaxpenreg._checks import Checks, as_column, as_matrix, as_scalar
from jaxpenreg._design.scaling import Model
from jaxpenreg._knots import at_lambdas, at_norm

Kind = Literal["response", "link"]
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

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, kind: Kind = "response") -> Array:
        """Predictions for the rows of X: (n,) from a fit, (n, L) from a path.

        A model fitted with an offset needs one here. For the Gaussian family, "response" and "link" are the same.
        """
        if kind not in ("response", "link"):
            raise ValueError(f"kind must be 'response' or 'link', but is {kind!r}.")
        if offset is None and self.has_offset:
            raise ValueError("This model was fitted with an offset, so predict needs `offset` for the new rows.")
        if not self._is_single():
            raise ValueError("This is a batch of results. Call predict inside `jax.vmap`.")
        matrix = as_matrix("X", X)
        if matrix.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model was fitted on {self.coef.shape[-1]}.")
        shift = 0 if offset is None else as_column("offset", offset, len(matrix))

        xp = namespace(matrix, self.coef, shift)
        with np.errstate(all="ignore"):
            product = self.coef @ matrix.T if xp is np else jnp.matmul(self.coef, matrix.T, precision="highest")
            predictions = (product + xp.asarray(shift, product.dtype)).T + self.intercept
        if not is_traced(predictions) and not np.isfinite(predictions).all():
            Checks().finite("X", matrix)
            Checks().finite("offset", shift)
        return predictions

    def _is_single(self) -> bool:
        return self.l1_ratio.ndim == 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Fit(_Linear):
    """One fitted model.

    Attributes:
        coef: (p,) coefficients in the units of X. Zeros are exact.
        intercept: 0 if none was fitted.
        lam, l1_ratio: The penalty. `lam` is None for a stagewise or stepwise model.
        converged: Whether the objective is provably within `tol` of its optimum.
        kkt: The largest violation of the optimality conditions, with the columns and y at unit spread.
        n_iter: Passes over the coefficients, or a greedy method's steps.
    """

    lam: Array | None

    def _summary(self) -> str:
        place = f"step {self.n_iter}" if self.lam is None else f"lam={self.lam:.4g}, l1_ratio={self.l1_ratio:.4g}"
        return (
            f"{place}, {np.count_nonzero(self.coef)} of {len(self.coef)} "
            f"coefficients nonzero, intercept={self.intercept:.4g}, converged={self.converged}"
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Path(_Linear):
    """Models at L lambdas or steps. `path[i]` is a `Fit`.

    Attributes:
        coef: (L, p). `intercept`, `converged`, `kkt` and `n_iter` are (L,); see `Fit`.
        lambdas: (L,), falling, or in the order that they were given. None for stagewise and stepwise paths.
        n_nonzero: (L,) counts of nonzero coefficients.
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
        return abs(self.coef * self.scale[..., None, :]).sum(axis=-1)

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
        return self.intercept.shape[-1]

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
        return Fit(coef, intercept, self.l1_ratio, converged, kkt, n_iter, self.has_offset, lam)

    def _kind(self) -> str:
        return f"l1_ratio={self.l1_ratio:.4g}" if self.method == "elastic_net" else self.method

    def _summary(self) -> str:
        counts, rows = np.asarray(self.n_nonzero), f"{self.n_steps} steps"
        if self.lambdas is not None:
            rows = f"{len(self)} lambdas from {self.lambdas[0]:.4g} to {self.lambdas[-1]:.4g}"
        return (
            f"{rows}, {self._kind()}, "
            f"{counts[0]} to {counts[-1]} of {self.coef.shape[1]} coefficients nonzero, "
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
            lines.append(
                f"{place}: {self.metric} {mean[index]:.6g} +/- {se[index]:.3g}, "
                f"{np.count_nonzero(fit.coef)} of {len(fit.coef)} coefficients nonzero"
            )
        return "".join(f"\n  {line}" for line in lines) + "\n"
