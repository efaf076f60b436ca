"""Each row's influence on one prediction, from one gradient in the weights, beside refits without the row."""

import jax
import numpy as np
from sklearn.datasets import load_diabetes

import jaxpenreg as jpr

X, y = load_diabetes(return_X_y=True, scaled=False)
patient, X, y = X[:1], X[1:], y[1:]


def prediction(weights: jax.Array | np.ndarray) -> jax.Array:
    return jpr.fit(X, y, lam=1.0, weights=weights, tol=0).predict(patient)[0]


ones = np.ones(len(X))
# Deleting a row lowers its weight by 1.
estimated = -np.asarray(jax.grad(prediction)(ones))
refitted = np.array([prediction(weights) for weights in ones - np.eye(len(X))]) - prediction(ones)

print(f"The prediction is {prediction(ones):.1f}. Deleting one row changes it by:")
print(f"{'row':>5}{'gradient':>10}{'refit':>10}")
for row in np.argsort(-abs(estimated))[:5]:
    print(f"{row:>5}{estimated[row]:>10.3f}{refitted[row]:>10.3f}")
print(f"Correlation over all {len(X)} rows: {np.corrcoef(estimated, refitted)[0, 1]:.4f}")
