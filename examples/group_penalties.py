"""Tune one penalty factor for each source of features, and compare with LassoCV on rows that neither has seen."""

import numpy as np
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import jaxpenreg as jpr

# Five sources of 20 columns: one is informative, one is faintly so, and three are noise.
sources = np.repeat(np.arange(5), 20)
effect_sizes = np.array([0.6, 0.15, 0, 0, 0])

errors = []
for seed in range(10):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(5120, 100))
    y = X @ (effect_sizes[sources] * rng.normal(size=100)) + 1.5 * rng.normal(size=len(X))
    (X, X_test), (y, y_test) = np.split(X, [120]), np.split(y, [120])

    folds = KFold(10)
    peer = LassoCV(cv=folds, max_iter=10_000).fit(X, y)
    tuned = jpr.tune(X, y, feature_groups=sources, folds=folds)
    errors.append([np.mean((model.predict(X_test) - y_test) ** 2) for model in (peer, tuned)])

errors = np.array(errors)
gains = 100 * (1 - errors[:, 1] / errors[:, 0])
for name, column in zip(("LassoCV", "tune"), errors.T, strict=True):
    print(f"{name:<8} test error {column.mean():.2f}, standard deviation over seeds {column.std(ddof=1):.2f}")
print(f"Lower by {gains.mean():.1f}%, standard deviation {gains.std(ddof=1):.1f}, on {(gains > 0).sum()} of 10 seeds.")
print("The last seed's factors, by source:", tuned.penalty_factor[::20].round(2))
