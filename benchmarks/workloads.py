"""The data sets and the tasks. A new workload is one entry in `WORKLOADS`: a function that returns X and y."""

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
}


class Task(NamedTuple):
    title: str
    action: str  # The contestant's method that is timed.
    l1_ratios: tuple[float, ...]


TASKS = {
    "cv": Task("Lasso, 10-fold cross-validation", "cross_validate", (1.0,)),
    "cv5": Task("Elastic net, 10-fold cross-validation over five mixes", "cross_validate", (0.1, 0.5, 0.7, 0.9, 1.0)),
    "path": Task("Lasso, one path", "paths", (1.0,)),
}
