"""Derivatives of the Gaussian fit, against finite differences of plain calls and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from benchmarks.workloads import arrays
from tests.problems import regression

X, Y = regression(63, 8)
FOLDS = np.arange(63) % 3
INPUTS = {
    "X": X,
    "y": Y,
    "lambdas": np.array([0.03, 0.4, 50.0]),
    "l1_ratio": np.array(0.8),
    "weights": np.linspace(0.2, 2, 63),
    "offset": np.cos(np.arange(63)),
    "penalty_factor": np.array([1, 1, 2, 0.1, np.inf, 1, 1, 1]),
    "lower": np.array([-np.inf, -0.3, -1, -np.inf, -1, -1, -1, -1]),
    "upper": np.array([0.4, np.inf, np.inf, np.inf, 1, 1, 1, 1]),
}


def outputs(inputs):
    cv = jpr.cross_validate(folds=FOLDS, tol=0, **inputs)
    parts = cv.mean, cv.se, cv.path.coef.ravel(), cv.path.intercept, cv.path.deviance_ratio
    return (np if isinstance(cv.mean, np.ndarray) else jnp).concatenate(parts)


def quickly_compiled(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


jacobian = quickly_compiled(jax.jacrev(outputs))


def slope(function, inputs, name, direction, step=1e-6):
    """A one-sided difference of second order, so that it serves at the edge of an input's range too."""
    here, near, far = (function({**inputs, name: inputs[name] + k * step * direction}) for k in range(3))
    return (4 * near - 3 * here - far) / (2 * step)


def assert_matches_differences(inputs, names):
    found = jacobian(inputs)
    assert all(np.isfinite(part).all() for part in found.values())
    for name in names:
        direction = np.random.default_rng(0).uniform(0.1, 1, inputs[name].shape) * (-1 if name == "lower" else 1)
        product = np.tensordot(found[name], direction, direction.ndim)
        assert_allclose(product, slope(outputs, inputs, name, direction), rtol=1e-5, atol=1e-7, err_msg=name)
    return found


@pytest.mark.usefixtures("x64")
def test_every_input_matches_finite_differences():
    found = assert_matches_differences(INPUTS, INPUTS)
    assert all(part.any() for part in found.values())
    zeros = 6 + np.flatnonzero(outputs(INPUTS)[6:30] == 0)
    assert len(zeros) > 8
    assert not any(part[zeros].any() for part in found.values())


def with_column(values):
    return np.column_stack([X[:, :7], values])


@pytest.mark.parametrize(
    ("changes", "kinks"),
    [
        ({"X": with_column(np.full(63, 0.1))}, ["X"]),
        ({"X": with_column(np.arange(63) == 5)}, ["X"]),
        ({"X": with_column(3 * X[:, 2])}, []),
        ({"weights": INPUTS["weights"] * (np.arange(63) % 7 > 0)}, []),
        ({"lambdas": np.array([90.0, 80, 70])}, []),
        ({"lambdas": np.array([0.0, 0.1, 1]), "l1_ratio": np.array(0.0)}, []),
        ({"lower": np.zeros(8), "upper": np.where(np.arange(8) == 0, 0, np.inf)}, []),
        ({"penalty_factor": np.array([0.0, 0, 0, 0, 1, 1, 1, 1])}, []),
    ],
    ids=["constant", "constant in a fold", "duplicate", "zero weights", "empty", "ridge", "zero bounds", "free"],
)  # fmt: skip
@pytest.mark.usefixtures("x64")
def test_hard_inputs(changes, kinks):
    assert_matches_differences({**INPUTS, **changes}, INPUTS.keys() - kinks)


@pytest.mark.usefixtures("x64")
def test_a_constant_response_and_a_fold_of_no_weight():
    inputs = {**INPUTS, "y": np.ones(63), "offset": np.zeros(63), "l1_ratio": np.array(0.0)}
    direction = np.sin(np.arange(63))
    found = assert_matches_differences(inputs, [])["y"] @ direction
    assert_allclose(found[6:33], slope(outputs, inputs, "y", direction)[6:33], atol=1e-7)

    inputs = {**INPUTS, "weights": INPUTS["weights"] * (FOLDS > 0)}
    found = assert_matches_differences(inputs, INPUTS.keys() - {"weights"})["weights"] @ direction**2
    # The standard error jumps when a fold starts to count.
    assert_allclose(*(np.delete(side, [3, 4, 5]) for side in (found, slope(outputs, inputs, "weights", direction**2))),
                    rtol=1e-5, atol=1e-7)  # fmt: skip


def test_float32_forward_mode_under_vmap_matches_float64():
    def coef(lam, y):
        return jpr.fit(X, y, lam, standardize=False, intercept=False).coef

    lams = np.array([0.05, 0.5], np.float32)
    by_lam, by_y = quickly_compiled(jax.vmap(jax.jacfwd(coef, (0, 1)), (0, None)))(lams, Y.astype(np.float32))
    assert by_lam.dtype == np.float32
    for k, lam in enumerate(lams):
        signs = np.sign(coef(lam, Y))
        inverse = np.linalg.inv(X[:, signs != 0].T @ X[:, signs != 0])
        assert_allclose(by_lam[k, signs != 0], -63 * inverse @ signs[signs != 0], rtol=1e-3, atol=1e-4)
        assert_allclose(by_y[k, signs != 0], inverse @ X[:, signs != 0].T, rtol=1e-3, atol=1e-4)
        assert_array_equal(by_y[k, signs == 0], 0)


@pytest.mark.usefixtures("x64")
def test_duplicates_with_no_ridge_term_have_the_derivatives_of_one_column():
    """How the copies share their coefficient is arbitrary. Their sum is not."""
    inputs = {**INPUTS, "X": with_column(X[:, 2]), "l1_ratio": np.array(1.0), "lambdas": np.array([0, 0.03, 0.4])}
    inputs |= {"penalty_factor": np.ones(8), "lower": np.full(8, -np.inf), "upper": np.full(8, np.inf)}
    both = assert_matches_differences(inputs, [])
    one = jacobian({**inputs, "X": with_column(np.zeros(63))})
    for name in ("y", "weights", "lambdas"):
        merged = np.array(both[name])
        merged[8:30:8] += merged[13:30:8]
        merged[13:30:8] = 0
        rows = np.s_[:, 1:] if name == "lambdas" else np.s_[:]
        assert_allclose(merged[rows], one[name][rows], atol=1e-6, err_msg=name)


@pytest.mark.usefixtures("x64")
def test_second_derivatives():
    def loss(lam):
        return (jpr.fit(X, Y, lam, l1_ratio=0.5, tol=0).coef ** 2).sum()

    assert_allclose(
        quickly_compiled(jax.hessian(loss))(0.2), (loss(0.2001) - 2 * loss(0.2) + loss(0.1999)) / 1e-8, rtol=1e-5
    )


@pytest.mark.usefixtures("x64")
def test_near_collinear_spectra_match_a_direct_solve():
    X, y = arrays("tecator")
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    @quickly_compiled
    def tangent(lam, mix):
        fit, change = jax.jvp(lambda lam: jpr.fit(X, y, lam, l1_ratio=mix, tol=0), (lam,), (1.0,))
        return fit.lam, fit.coef, change.coef

    for lam, mix in [(1e-2, 1.0), (1e-5, 1.0), (1e-5, 0.5), (1e-7, 0.0)]:
        used, coef, found = map(np.asarray, tangent(lam, mix))
        assert used == lam
        live = coef != 0
        hessian = X[:, live].T @ X[:, live] / len(X) + lam * (1 - mix) * np.eye(live.sum())
        exact = -np.linalg.solve(hessian, mix * np.sign(coef[live]) + (1 - mix) * coef[live])
        assert_allclose(found[live], exact, atol=1e-4 * abs(exact).max())


@pytest.mark.usefixtures("x64")
def test_the_accelerator_route_gives_the_same_derivatives(monkeypatch):
    def error(lambdas):
        return jpr.cross_validate(X, Y, folds=2, lambdas=lambdas, l1_ratio=0.5, tol=0).mean.sum()

    inputs, direction = {"lambdas": np.array([0.4, 0.03])}, np.array([1.0, 2.0])
    expected = slope(lambda inputs: error(**inputs), inputs, "lambdas", direction)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_allclose(quickly_compiled(jax.grad(error))(inputs["lambdas"]) @ direction, expected, rtol=1e-6)
