"""The lasso, ridge and elastic net, with batched cross-validation, in JAX."""

from jaxpenreg._cross_validation import cross_validate
from jaxpenreg._dispatch import ConvergenceWarning
from jaxpenreg._path import fit, fit_path
from jaxpenreg._results import CrossValidation, Fit, Path

__version__ = "0.1.0"

__all__ = ["ConvergenceWarning", "CrossValidation", "Fit", "Path", "cross_validate", "fit", "fit_path"]
