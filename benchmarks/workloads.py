"""The data sets and the tasks. A new workload is a function in `WORKLOADS` that returns a `Workload`'s fields."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

XY = tuple[np.ndarray, np.ndarray]


class Workload(NamedTuple):
    X: Any
    y: np.ndarray
    family: str = "gaussian"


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


def table(
    name: str, target: list[str], family: str, drop: tuple[str, ...] = (), levels: tuple[str, ...] = ()
) -> Workload:
    path = data_file(f"{name}.csv.gz")
    import pandas as pd

    frame = pd.read_csv(path).astype(dict.fromkeys(levels, "category"))
    X = pd.get_dummies(frame.drop(columns=[*target, *drop])).to_numpy(float)
    return labelled((X, frame[target].to_numpy().squeeze()), family)


def labelled(data: XY, family: str) -> Workload:
    X, y = data
    return Workload(X, np.unique(y, return_inverse=True)[1] if family.endswith("nomial") else y, family)


def sms(family: str) -> Workload:
    path = data_file("sms_bow.npz")
    with np.load(path) as file:
        return labelled((scipy.sparse.load_npz(path), file["y"].astype(float)), family)


def sparse(n: int, p: int, density: float) -> XY:
    """Gaussian entries. One column in a hundred carries signal."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal, format="csc")
    signal = X @ (rng.standard_normal(p) * (rng.random(p) < 0.01))
    return X, signal + signal.std() / 2 * rng.standard_normal(n)


def one_hot(n: int, n_factors: int, n_levels: int) -> XY:
    """Every level of each factor has a column. Their frequencies fall like a power, and one in twenty has an effect."""
    rng = np.random.default_rng(0)
    levels = np.minimum(rng.zipf(1.3, (n, n_factors)), n_levels) - 1 + n_levels * np.arange(n_factors)
    places = np.arange(n, dtype=np.int32).repeat(n_factors), levels.ravel().astype(np.int32)
    X = scipy.sparse.csc_array((np.ones(levels.size), places), (n, n_factors * n_levels))
    signal = X @ (rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.05))
    return X, signal + signal.std() / 2 * rng.standard_normal(n)


def digits() -> Workload:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return Workload(X[:, X.std(axis=0) > 0], y.astype(float), "multinomial")


def simulated(n: int, p: int, family: str) -> Workload:
    (X, y), rng = synthetic(n, p, neighbours=0.5), np.random.default_rng(1)
    if family == "cox":
        return Workload(X, np.column_stack([rng.exponential(np.exp(-y / y.std())), rng.random(n) < 0.7]), family)
    return Workload(X, (y > 0) * 1.0, family)


def responses(n: int, p: int, count: int) -> XY:
    (X, _), rng = synthetic(n, p, neighbours=0.5), np.random.default_rng(1)
    signal = X @ (rng.standard_normal((p, count)) * (rng.random((p, count)) < 20 / p))
    return X, signal + signal.std(axis=0) / 2 * rng.standard_normal((n, count))


WORKLOADS: dict[str, Callable[[], XY | Workload]] = {
    "wine": partial(wine, "red"),
    "diabetes": diabetes,
    "tecator": partial(arrays, "tecator"),
    "ames": ames,
    "tall": partial(synthetic, 50_000, 200, neighbours=0.5),
    "mid": partial(synthetic, 2000, 500, neighbours=0.5),
    "correlated": partial(synthetic, 1000, 200, all_pairs=0.9),
    "riboflavin": partial(arrays, "riboflavin"),
    "gasoline": partial(arrays, "gasoline"),
    "wide": partial(synthetic, 200, 10_000, neighbours=0.5),
    "wider": partial(synthetic, 500, 50_000, neighbours=0.5),
    "sms": partial(sms, "gaussian"),
    "sparse": partial(sparse, 50_000, 100_000, 0.0005),
    "logistic": partial(simulated, 5000, 100, "binomial"),
    "spambase": partial(table, "spambase", ["class"], "binomial"),
    "leukemia": lambda: labelled(arrays("leukemia"), "binomial"),
    "bike_hour": partial(
        table,
        "bike_hour",
        ["cnt"],
        "poisson",
        drop=("instant", "dteday", "casual", "registered"),
        levels=("season", "mnth", "hr", "weekday", "weathersit"),
    ),
    "glass": partial(table, "glass", ["Type"], "multinomial"),
    "khan_srbct": lambda: labelled(arrays("khan_srbct"), "multinomial"),
    "veteran": partial(table, "veteran", ["time", "status"], "cox"),
    "survival": partial(simulated, 5000, 200, "cox"),
    "sms_logistic": partial(sms, "binomial"),
    "square": partial(synthetic, 1000, 2000, neighbours=0.5),
    "square_logistic": partial(simulated, 1000, 500, "binomial"),
    "one_hot": partial(one_hot, 20_000, 10, 300),
    "digits": digits,
    "responses": partial(responses, 2000, 500, 100),
}


class Task(NamedTuple):
    title: str
    action: str  # The contestants' method that is timed. Those that lack it sit out.
    workloads: tuple[str, ...]  # What it runs on, unless the command line names others.
    judged_by: str | None = None  # The method that gives coefficients on the grid, for the objective error.
    l1_ratios: tuple[float, ...] = (1.0,)
    peers: tuple[str, ...] = ("scikit-learn", "glmnet", "NumPy")


def _lasso_cv(title: str, workloads: tuple[str, ...], *peers: str) -> Task:
    return Task(f"{title}, cross-validation", "cross_validate", workloads, "paths", peers=("glmnet", *peers))


DENSE = ("wine", "diabetes", "tecator", "ames", "tall", "mid", "correlated")
GREEDY = ("wine", "mid", "riboflavin")
_GLM_PEERS = ("scikit-learn loop", "glum", "skglm", "adelie")
TASKS = {
    "cv": Task("Lasso, cross-validation", "cross_validate", DENSE, "paths"),
    "cv5": Task(
        "Elastic net, cross-validation over five mixes", "cross_validate", DENSE, "paths", (0.1, 0.5, 0.7, 0.9, 1.0)
    ),
    "path": Task("Lasso, one path", "paths", DENSE, "paths"),
    "wide": _lasso_cv(
        "Wide data", ("riboflavin", "gasoline", "wide", "wider"), "scikit-learn", "celer", "skglm", "adelie"
    ),
    "sparse": _lasso_cv("Sparse data", ("sms", "sparse"), "scikit-learn loop", "celer", "skglm", "adelie"),
    "glm": _lasso_cv("Binomial and Poisson", ("logistic", "spambase", "leukemia", "bike_hour"), *_GLM_PEERS),
    "families": _lasso_cv(
        "Multinomial, Cox and sparse binomial",
        ("glass", "khan_srbct", "veteran", "survival", "sms_logistic"),
        *_GLM_PEERS,
    ),
    "large_models": _lasso_cv(
        "Models with hundreds of terms", ("square", "square_logistic", "one_hot", "digits"), "adelie"
    ),
    "responses": _lasso_cv("A hundred responses", ("responses",), "scikit-learn"),
    "lars_cv": Task("Lasso by LARS, cross-validation", "lars_cv", GREEDY, "lars_on_grid"),
    "lars_path": Task("Lasso by LARS, one path", "lars_path", GREEDY, "lars_on_grid"),
    "stepwise_cv": Task(
        "Forward stepwise to five features, cross-validation", "stepwise_cv", ("wine", "diabetes", "tecator")
    ),
    "stagewise_cv": Task("Forward stagewise, 350 steps, cross-validation", "stagewise_cv", GREEDY),
}
