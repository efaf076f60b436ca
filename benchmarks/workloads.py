"""The data sets and the tasks. A new workload is an entry in `WORKLOADS`: a function that returns X and y."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

XY = tuple[np.ndarray, np.ndarray]


class MissingDataError(Exception):
    """A public data file that this checkout does not have."""


def data_file(name: str) -> Path:
    path = Path(os.environ.get("JAXPENREG_DATA", ""), name)
    if "JAXPENREG_DATA" not in os.environ or not path.exists():
        raise MissingDataError(f"needs {name} in the folder that JAXPENREG_DATA names")
    return path


def wine(colour: str) -> XY:
    table = np.loadtxt(data_file(f"winequality-{colour}.csv"), delimiter=";", skiprows=1)
    return table[:, :-1], table[:, -1]


def diabetes() -> XY:
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, scaled=False)


def arrays(name: str) -> XY:
    with np.load(data_file(f"{name}.npz")) as file:
        return file["X"], file["y"]


def ames() -> XY:
    path = data_file("ames.csv.gz")
    import pandas as pd

    table = pd.read_csv(path, keep_default_na=False)
    price = table.pop("Sale_Price").to_numpy()
    return pd.get_dummies(table).to_numpy(float), np.log(price)


def synthetic(n: int, p: int, *, neighbours: float = 0.0, all_pairs: float = 0.0, seed: int = 0) -> XY:
    """Gaussian columns, AR(`neighbours`) or equally correlated. Twenty carry signal, with twice the noise's spread."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p if neighbours else 0):
        X[:, j] = neighbours * X[:, j - 1] + np.sqrt(1 - neighbours**2) * X[:, j]
    X = np.sqrt(1 - all_pairs) * X + np.sqrt(all_pairs) * rng.standard_normal((n, 1))
    live = rng.choice(p, min(p, 20), replace=False)
    signal = X[:, live] @ rng.standard_normal(len(live))
    return X, signal + signal.std() / 2 * rng.standard_normal(n)


WORKLOADS: dict[str, Callable[[], XY]] = {
    "wine": partial(wine, "red"),
    "diabetes": diabetes,
    "tecator": partial(arrays, "tecator"),
    "ames": ames,
    "tall": partial(synthetic, 50_000, 200, neighbours=0.5),
    "mid": partial(synthetic, 2000, 500, neighbours=0.5),
    "correlated": partial(synthetic, 1000, 200, all_pairs=0.9),
    "riboflavin": partial(arrays, "riboflavin"),
}


class Task(NamedTuple):
    title: str
    action: str  # The contestants' method that is timed. Those that lack it sit out.
    workloads: tuple[str, ...]  # What it runs on, unless the command line names others.
    judged_by: str | None = None  # The method that gives coefficients on the grid, for the objective error.
    l1_ratios: tuple[float, ...] = (1.0,)


DENSE = ("wine", "diabetes", "tecator", "ames", "tall", "mid", "correlated")
GREEDY = ("wine", "mid", "riboflavin")
TASKS = {
    "cv": Task("Lasso, cross-validation", "cross_validate", DENSE, "paths"),
    "cv5": Task(
        "Elastic net, cross-validation over five mixes", "cross_validate", DENSE, "paths", (0.1, 0.5, 0.7, 0.9, 1.0)
    ),
    "path": Task("Lasso, one path", "paths", DENSE, "paths"),
    "lars_cv": Task("Lasso by LARS, cross-validation", "lars_cv", GREEDY, "lars_on_grid"),
    "lars_path": Task("Lasso by LARS, one path", "lars_path", GREEDY, "lars_on_grid"),
    "stepwise_cv": Task(
        "Forward stepwise to five features, cross-validation", "stepwise_cv", ("wine", "diabetes", "tecator")
    ),
    "stagewise_cv": Task("Forward stagewise, 350 steps, cross-validation", "stagewise_cv", GREEDY),
}
