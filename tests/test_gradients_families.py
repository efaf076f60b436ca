"""Derivatives of the fits that work from the rows: every family, several outputs, and wide or sparse X."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxpenreg as jpr
from tests.problems import regression
from tests.test_gradients import quickly_compiled, slope

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, Y = regression(48, 6)
SIGNAL = (Y - Y.mean()) / Y.std()
SHARES = np.eye(3)[np.digitize(SIGNAL + RNG.normal(size=48) / 2, [-0.5, 0.5])] * 0.9 + 0.1 / 3
TIMES = np.column_stack([np.ceil(4 * RNG.exponential(np.exp(-SIGNAL))), RNG.random(48) < 0.8])
BOUNDS = {"lower": np.array([-1, -0.1, -np.inf, 0, -1, -1]), "upper": np.array([0.1, np.inf, np.inf, 5, 5, 5])}
THIN = X * (RNG.random(X.shape) < 0.5)
THIN[:, 0] = X[:, 0] * (np.arange(48) != 5)

# Each case has the inputs to differentiate, and the fixed options.
CASES = {
    "binomial": ({"X": X, **BOUNDS}, {"family": "binomial", "y": SIGNAL + RNG.normal(size=48) > 0, "folds": 3}),
    "poisson": ({"y": RNG.poisson(np.exp(SIGNAL)) + 0.5}, {"family": "poisson", "X": sparse.csr_array(THIN)}),
    "gamma": ({"X": X, "y": np.exp(SIGNAL)}, {"family": "gamma", "standardize": False, "intercept": False}),
    "cox": ({"X": X}, {"family": "cox", "y": TIMES, "ties": "efron", "strata": np.arange(48) % 2}),
    "multinomial": ({"X": X, "offset": RNG.normal(size=(48, 3)) / 5}, {"family": "multinomial", "y": SHARES}),
    "grouped": ({"X": X, "y": np.column_stack([SIGNAL, X[:, 3]]), **BOUNDS}, {"grouped": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_input_matches_finite_differences(case):
    own, fixed = CASES[case]
    inputs = {
        "lambdas": np.array([0.01, 0.15, 50]),
        "l1_ratio": np.array(0.8),
        "weights": np.linspace(0.2, 2, 48) * (np.arange(48) != 5),
        "offset": np.cos(np.arange(48)) / 3,
        "penalty_factor": np.array([1, 1, 2, 0.1, np.inf, 1]),
        **own,
    }

    def outputs(inputs):
        result = (jpr.cross_validate if "folds" in fixed else jpr.fit_path)(tol=0, **inputs, **fixed)
        path, scores = (result.path, [result.mean, result.se]) if "folds" in fixed else (result, [])
        values = jnp.concatenate([path.coef.ravel(), path.intercept.ravel(), path.deviance_ratio, *scores])
        return values, (values, path.coef)

    differentiate = quickly_compiled(jax.jacrev(outputs, has_aux=True))
    jacobian, (_, coef) = differentiate(inputs)
    # Column 3 may be held at zero by a bound, which it then follows.
    zeros = np.flatnonzero((coef == 0) & (np.arange(6) != 3).reshape(-1, *[1] * (coef.ndim - 2)))
    assert coef[0].any()
    assert not coef[2].any()
    for name, value in inputs.items():
        direction = np.random.default_rng(0).uniform(0.1, 1, value.shape) * (-1 if name == "lower" else 1)
        expected = slope(lambda inputs: differentiate(inputs)[1][0], inputs, name, direction, step=1e-5)
        assert_allclose(np.tensordot(jacobian[name], direction, value.ndim), expected, 1e-4, 1e-5, err_msg=name)
        assert not np.asarray(jacobian[name])[zeros].any()

    # A row of no weight may overflow the loss, a column may be constant, and two may be copies.
    hard = {"offset": (inputs["offset"].T + 1e6 * (inputs["weights"] == 0)).T}
    if "X" in inputs:
        hard["X"] = np.column_stack([X[:, :3], X[:, 0], X[:, 4], np.full(48, 0.1)])
    jacobian, _ = differentiate({**inputs, **hard, "l1_ratio": np.array(1.0), "penalty_factor": np.ones(6)})
    assert all(np.isfinite(part).all() for part in jacobian.values())


def test_wide_data_in_float32_matches_the_closed_form_and_forms_no_square_matrix():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 1000))
    y = X[:, :4] @ [3, -2, 2, 1.5] + rng.normal(size=100) / 10

    def total(factors, X):
        coef = jpr.fit(X, y, 0.4, penalty_factor=factors, standardize=False).coef
        return coef.sum(), coef

    with jax.enable_x64(False):
        arguments = np.ones(1000, np.float32), X.astype(np.float32)
        lowered = jax.jit(jax.grad(total, (0, 1), has_aux=True)).lower(*arguments)
        (by_factor, by_X), coef = jax.device_get(lowered.compile()(*arguments))
    assert not any(f"{a}x{b}x" in lowered.as_text() for a in (1000, 1001) for b in (1000, 1001))
    assert np.flatnonzero(coef).tolist() == [0, 1, 2, 3]
    exact = -0.4 * np.sign(coef[:4]) * np.linalg.solve(np.cov(X[:, :4].T, bias=True), np.ones(4))
    assert_allclose(by_factor[:4], exact, rtol=1e-4)
    assert not by_factor[4:].any()
    assert not by_X[:, 4:].any()
