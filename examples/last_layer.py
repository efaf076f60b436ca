"""A lasso as the last layer of a small network. Optax trains the hidden layer through the lasso's exact solution."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxpenreg as jpr

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 6))
y = np.sin(X[:, 0] + X[:, 1]) + np.abs(X[:, 2] - X[:, 3]) + 0.2 * rng.normal(size=len(X))
# The lasso is fitted on the first rows, the hidden layer is judged on the second, and the third are never seen.
inner, outer, test = ((X[rows], y[rows]) for rows in np.split(np.arange(len(X)), 3))

Layer = dict[str, jax.Array]


def features(layer: Layer, X: np.ndarray) -> jax.Array:
    return jnp.tanh(X @ layer["weights"] + layer["bias"])


@jax.jit
def error(layer: Layer, rows: tuple[np.ndarray, np.ndarray]) -> tuple[jax.Array, jpr.Fit]:
    head = jpr.fit(features(layer, inner[0]), inner[1], lam=0.01)
    return ((head.predict(features(layer, rows[0])) - rows[1]) ** 2).mean(), head


layer = {"weights": jnp.asarray(rng.normal(size=(6, 24)) / 2), "bias": jnp.asarray(rng.normal(size=24))}
optimizer = optax.adam(0.03)


@jax.jit
def step(layer: Layer, state: optax.OptState) -> tuple[Layer, optax.OptState]:
    gradient, _ = jax.grad(error, has_aux=True)(layer, outer)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(layer, updates), state


before, _ = error(layer, test)
state = optimizer.init(layer)
for _ in range(200):
    layer, state = step(layer, state)
after, head = error(layer, test)

print(f"Test error with random features: {before:.3f}. After training: {after:.3f}. The noise alone: 0.040.")
print(f"The lasso keeps {np.count_nonzero(head.coef)} of {len(head.coef)} hidden units.")
