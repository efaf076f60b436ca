"""LARS and the Zou-Hastie elastic net on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004).

Usage: python examples/diabetes_lars.py [FIGURE.png]
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

import jaxpenreg as jpr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("figure", type=Path, nargs="?", help="where to save the plots")
arguments = parser.parse_args()

names = ["AGE", "SEX", "BMI", "BP", "S1", "S2", "S3", "S4", "S5", "S6"]
X, y = load_diabetes(return_X_y=True, scaled=False)
# The paper works on centred columns of unit norm.
X = (X - X.mean(axis=0)) / np.linalg.norm(X - X.mean(axis=0), axis=0)

lars = jpr.lars_path(X, y, standardize=False)
print(f"LARS: {', '.join(names[column] for column in lars.entry_order)}; final L1 norm {lars.l1_norm[-1]:.2f}")
lasso = jpr.lars_path(X, y, lasso=True, standardize=False)
print(f"Its lasso form has {lasso.n_steps} steps")
print(f"AIC chooses {lasso[jpr.information_criteria(lasso, X, y).aic.argmin()]}")

net = jpr.zou_hastie_path(X, y, lambda1=np.logspace(3, 0, 31), lambda2=1)
print(f"Zou-Hastie at lambda1 = {net.lambdas[10]:g}: {', '.join(f'{value:.4f}' for value in net.coef[10])}")
print(f"Zou-Hastie at lambda1 = {net.lambdas[-1]:g}: L1 norm {net.l1_norm[-1]:.3f}")

if arguments.figure:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    jpr.plot.coefficients(lasso, names=names, against="l1_norm", ax=left).set_title("Lasso, by LARS")
    jpr.plot.coefficients(net, names=names, against="l1_norm", ax=right).set_title(
        "Zou-Hastie elastic net, lambda2 = 1"
    )
    figure.savefig(arguments.figure)
