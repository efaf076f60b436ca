"""What the cross-validating estimators share: scikit-learn's splitters, `groups`, and the choice of a model."""

import numbers
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from jaxpenreg._arrays import Array
from jaxpenreg._results import CrossValidation, Fit
from jaxpenreg.estimators._base import Estimator, Regressor, parameters

Splits = list[tuple[Array, Array]]


@parameters
class Tuned(Estimator):
    """Chooses its model by held-out error."""

    cv: Any = None
    rule: Literal["min", "1se"] = "min"

    # Under metadata routing it is the splitter that asks for groups.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def get_metadata_routing(self) -> Any:
        """Route `groups` and other metadata from `fit` to the splitter."""
        mapping = MethodMapping().add(caller="fit", callee="split")
        return MetadataRouter(owner=self).add_self_request(self).add(splitter=check_cv(self.cv), method_mapping=mapping)

    def _has_classes(self, y: Array) -> bool:
        return is_classifier(self)

    def _split(self, X: Array, y: Array, groups: Any, metadata: dict[str, Any]) -> Splits:
        if self.rule not in ("min", "1se"):
            raise ValueError(f"rule must be 'min' or '1se', but is {self.rule!r}.")
        stratified = self._has_classes(y)
        splitter = check_cv(self.cv, y, classifier=stratified)
        given = {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            given = process_routing(self, "fit", **given, **metadata).splitter.split
        elif metadata:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.fit is only supported if "
                f"enable_metadata_routing=True. It was given {', '.join(metadata)}."
            )
        elif given and (self.cv is None or isinstance(self.cv, numbers.Integral)):
            splitter = (StratifiedGroupKFold if stratified else GroupKFold)(splitter.get_n_splits())
        elif given and not hasattr(self.cv, "split"):
            raise ValueError("groups applies only when cv is a count or a splitter.")
        return list(splitter.split(X, y, **given))

    def _choose_alpha(self, alphas: Array, errors: Array) -> int:
        """The rule's position along falling alphas, by scikit-learn's plain average of (L, K) errors."""
        mean, n_folds = errors.mean(axis=1), errors.shape[1]
        best = int(mean.argmin())
        margin = errors[best].std(ddof=1) / np.sqrt(n_folds) if n_folds > 1 else 0
        simplest = int(np.argmax(mean <= mean[best] + margin))
        self.alpha_min_, self.alpha_1se_ = alphas[best], alphas[simplest]
        self.alpha_ = self.alpha_1se_ if self.rule == "1se" else self.alpha_min_
        return simplest if self.rule == "1se" else best

    def _choose_fit(self, result: CrossValidation) -> Fit:
        """The rule's model, as `cross_validate` chose it."""
        named = {name: self._named(getattr(result, name)) for name in ("path", "fit_min", "fit_1se")}
        self.cross_validation_ = result = replace(result, **named)
        return result.fit_1se if self.rule == "1se" else result.fit_min


@parameters
class TunedRegressor(Regressor, Tuned):
    """Least squares, chosen by held-out error."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **metadata: Any,
    ) -> Self:
        """Choose the model and fit all rows. Rows that share a label in `groups` stay in one fold."""
        X, y, design = self._read(X, y, sample_weight)
        folds = _scorable(self._split(X, y, groups, metadata), design["weights"])
        with self._solving(X):
            converged = self._tune(X, y, folds, design)
        self._warn_unless(converged)
        return self

    def _tune(self, X: Array, y: Array, folds: Splits, design: dict[str, Any]) -> Any:
        """Set the fitted attributes, and return whether the fits converged."""
        raise NotImplementedError


def _scorable(splits: Splits, weights: Array | None) -> Splits:
    """The splits that hold out some weight. The others have no error to average."""

    def has_weight(rows: Array) -> bool:
        return len(rows) > 0 and (weights is None or weights[rows].any())

    for fold, (train, _) in enumerate(splits):
        if not has_weight(train):
            raise ValueError(f"cv leaves fold {fold} no training row of positive weight.")
    kept = [(train, test) for train, test in splits if has_weight(test)]
    if not kept:
        raise ValueError("cv holds out no row of positive weight, so there is nothing to score.")
    return kept
