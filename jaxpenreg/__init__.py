"""The lasso, elastic net and LARS, with batched cross-validation, in JAX."""

import importlib
from typing import TYPE_CHECKING

from jaxpenreg import plot, reference
from jaxpenreg._criteria import InformationCriteria, information_criteria
from jaxpenreg._cross_validation import cross_validate
from jaxpenreg._dispatch import ConvergenceWarning
from jaxpenreg._families import Loss
from jaxpenreg._path import fit, fit_path, lars_path, stagewise_path, stepwise_path
from jaxpenreg._processes import shard_rows
from jaxpenreg._relaxed import RelaxedLasso, relaxed_lasso
from jaxpenreg._results import CrossValidation, Fit, Path
from jaxpenreg._stability import Stability, stability_selection
from jaxpenreg._storage import load, save
from jaxpenreg._streaming import Summary, summarize
from jaxpenreg._tuning import Tuning, tune
from jaxpenreg._zou_hastie import zou_hastie_path

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "InformationCriteria",
    "Loss",
    "Path",
    "RelaxedLasso",
    "Stability",
    "Summary",
    "Tuning",
    "cross_validate",
    "fit",
    "fit_path",
    "information_criteria",
    "lars_path",
    "load",
    "plot",
    "reference",
    "relaxed_lasso",
    "save",
    "shard_rows",
    "stability_selection",
    "stagewise_path",
    "stepwise_path",
    "summarize",
    "tune",
    "zou_hastie_path",
]

if TYPE_CHECKING:
    from jaxpenreg import estimators as estimators
else:

    def __getattr__(name: str) -> object:
        # The estimators import scikit-learn, which is optional and slow to load.
        if name != "estimators":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("jaxpenreg.estimators")
