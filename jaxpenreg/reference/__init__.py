"""Slow, plain NumPy versions of the solvers, short enough to check by eye. They share no code with the fast ones."""

from jaxpenreg.reference._cross_validation import cross_validate
from jaxpenreg.reference._elastic_net import fit, fit_path, kkt_violation, lambda_grid, objective
from jaxpenreg.reference._glm import Glm
from jaxpenreg.reference._greedy import lars_path, stagewise_path, stepwise_path

__all__ = [
    "Glm",
    "cross_validate",
    "fit",
    "fit_path",
    "kkt_violation",
    "lambda_grid",
    "lars_path",
    "objective",
    "stagewise_path",
    "stepwise_path",
]
