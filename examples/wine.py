"""The lasso, forward stagewise and forward stepwise on the red-wine data of Cortez et al. (2009).

Usage: python examples/wine.py winequality-red.csv [FIGURE.png]

The file is in the Wine Quality data set of the UCI Machine Learning Repository:
https://archive.ics.uci.edu/dataset/186/wine+quality
"""

import argparse
import csv
from pathlib import Path

import numpy as np

import jaxpenreg as jpr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("file", type=Path)
parser.add_argument("figure", type=Path, nargs="?", help="where to save the plots")
arguments = parser.parse_args()

with arguments.file.open(newline="") as file:
    (*names, _), *rows = csv.reader(file, delimiter=";")
table = np.array(rows, float)
X, y = table[:, :-1], table[:, -1]


def order(path: jpr.Path) -> str:
    return ", ".join(names[column] for column in path.entry_order)


lambda_max = jpr.fit_path(X, y, n_lambdas=1).lambdas[0]
lasso = jpr.fit_path(X, y, lambdas=lambda_max * 0.93 ** np.arange(1, 101))
print(f"Lasso, from lambda_max = {lambda_max:.6f}: {order(lasso)}")

stagewise = jpr.stagewise_path(X, y, step=0.004, n_steps=350)
print(f"Stagewise: {names[stagewise.entry_order[0]]} is alone for {np.argmax(stagewise.n_nonzero > 1) - 1} steps")

# Michael Bowles's textbook listing reports this error as a 10-fold result. A slip in its fold test leaves nine of
# the folds empty, so it is really this one split, on data standardized over all rows.
fold = np.arange(len(y)) % 10
scaled = (table - table.mean(axis=0)) / table.std(axis=0)
textbook = jpr.cross_validate(
    scaled[:, :-1], scaled[:, -1], method="stagewise", folds=[(fold > 0, fold == 0)], standardize=False, intercept=False
)
print(f"Stagewise, one split, standardized: error {textbook.mean.min():.13f} after {textbook.index_min} steps")
cv = jpr.cross_validate(X, y, method="stagewise", folds=fold)
print(f"Stagewise, ten folds, raw units: error {cv.mean.min():.10f} after {cv.index_min} steps")

stepwise = jpr.stepwise_path(X, y)
print(f"Stepwise: {order(stepwise)}")

if arguments.figure:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(13, 8), layout="constrained")
    for path, title, ax in zip(
        (lasso, stepwise, stagewise), ("Lasso", "Stepwise", "Stagewise"), axes.flat, strict=False
    ):
        jpr.plot.coefficients(path, names=names, ax=ax).set_title(title)
    jpr.plot.cv_curve(cv, ax=axes[1, 1]).set_title("Stagewise, ten folds")
    figure.savefig(arguments.figure)
