"""Under `jit` and `vmap`, and in each precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import jaxpenreg as jpr
from jaxpenreg import reference
from tests.problems import objectives, regression

X, Y = regression(63, 8)
ARRAY_OPTIONS = {
    "weights": np.linspace(0, 2, 63),
    "offset": np.cos(np.arange(63)),
    "penalty_factor": np.array([1, 1, 2, 0, np.inf, 1, 1, 1]),
    "lower": np.full(8, -0.5),
    "upper": np.full(8, 0.9),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 4},
        {"folds": TimeSeriesSplit(3), "metric": "mae", "keep_predictions": True, "intercept": False, "schedule": 4},
    ],
)
def test_cross_validation_under_jit_equals_the_eager_one(settings):
    def run(X, y, l1_ratio, options):
        return jpr.cross_validate(X, y, l1_ratio=l1_ratio, n_lambdas=12, tol=0, **settings, **options)

    arguments = X, Y, np.array([0.5, 1]), ARRAY_OPTIONS
    traced, eager = jax.jit(run)(*arguments), run(*arguments)
    for name in ("lambdas", "fold_scores", "se", "index_min", "index_1se", "l1_ratio_min", "converged"):
        assert_allclose(getattr(traced, name), getattr(eager, name), rtol=1e-9, err_msg=name)
    assert_allclose(traced.fit_1se.coef, eager.fit_1se.coef, atol=1e-10)
    order = eager.path.entry_order.tolist()
    assert traced.path.entry_order.tolist() == order + [-1] * (8 - len(order))
    if settings.get("keep_predictions"):
        assert_allclose(traced.predictions, eager.predictions, atol=1e-9)


@pytest.mark.usefixtures("x64")
def test_vmap_over_data_and_lambda():
    Xs, ys = (np.array(arrays) for arrays in zip(*(regression(seed=seed) for seed in range(3)), strict=True))
    lams = np.array([0.5, 0.0, 0.02])
    fits = jax.vmap(lambda X, y, lam: jpr.fit(X, y, lam, tol=0))(Xs, ys, lams)
    assert_allclose(fits.coef, [reference.fit(*item).coef for item in zip(Xs, ys, lams, strict=True)], atol=1e-9)
    assert_allclose(jax.vmap(jpr.Fit.predict)(fits, Xs)[1], jpr.fit(Xs[1], ys[1], 0).predict(Xs[1]))
    assert "float64[3, 8]" in repr(fits)


@pytest.mark.parametrize("function", [functools.partial(jpr.fit, lam=0.1), jpr.lars_path], ids=["fit", "lars"])
def test_vmap_leaves_each_problem_its_own_loops_on_a_cpu(function):
    def conditions(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "while":
                yield equation.params["cond_jaxpr"].out_avals[0].shape
            for inner in jaxprs_in_params(equation.params):
                yield from conditions(inner)

    assert set(conditions(jax.make_jaxpr(jax.vmap(function, (None, 0)))(X, np.array([Y, Y])).jaxpr)) == {()}


@pytest.mark.usefixtures("x64")
def test_vmap_over_cross_validations():
    ys = np.array([Y, Y[::-1]])
    batch = jax.vmap(lambda y: jpr.cross_validate(X, y, folds=3, n_lambdas=10, tol=0))(ys)
    for y, mean, lambda_1se in zip(ys, batch.mean, batch.lambda_1se, strict=True):
        single = jpr.cross_validate(X, y, folds=3, n_lambdas=10, tol=0)
        assert_allclose(mean, single.mean)
        assert_allclose(lambda_1se, single.lambda_1se)


@pytest.mark.parametrize(("shape", "correlation"), [((200, 30), 0.3), ((200, 30), 0.95), ((20, 30), 0.3)])
def test_float32_under_jit_reaches_its_default_accuracy(shape, correlation):
    X, y = (array.astype(np.float32) for array in regression(*shape, correlation=correlation))
    path = jax.jit(jpr.fit_path)(X, y)
    assert path.coef.dtype == path.lambdas.dtype == path.intercept.dtype == jnp.float32
    assert path.converged.all()
    assert not path.coef[0].any()
    lambdas = np.asarray(path.lambdas, float)
    exact = jpr.fit_path(X, y, lambdas=lambdas, tol=0)
    assert (objectives(X, y, path, lambdas) - objectives(X, y, exact, lambdas)).max() <= 1e-5


def test_bad_traced_values_give_nan():
    good = {"X": X, "y": Y, "lambdas": np.array([0.5, 0.1]), "l1_ratio": np.array(1.0), **ARRAY_OPTIONS}
    run = jax.jit(lambda given: jpr.cross_validate(folds=3, **given))
    assert run(good).converged
    for name, value in [
        ("X", np.nan), ("X", np.inf), ("y", np.inf), ("lambdas", -1), ("lambdas", np.nan), ("l1_ratio", 2),
        ("weights", -1), ("offset", np.nan), ("penalty_factor", -1), ("lower", 1), ("upper", np.nan),
    ]:  # fmt: skip
        bad = good[name].copy()
        bad.flat[0] = value
        cv = run({**good, name: bad})
        assert not cv.converged, name
        assert not cv.path.converged.any(), name
        assert jnp.isnan(cv.path.coef).all(), name
        assert jnp.isnan(cv.mean).all(), name


def test_concrete_values_are_still_checked_under_jit():
    with pytest.raises(ValueError, match="X must be finite"):
        jax.jit(lambda lam: jpr.fit(X * np.nan, Y, lam))(0.1)
    with pytest.raises(TypeError, match="folds must be concrete"):
        jax.jit(lambda ids: jpr.cross_validate(X, Y, folds=ids))(np.arange(63) % 3)


def test_a_fit_on_constants_runs_inside_a_transform():
    slope = jax.jit(jax.grad(lambda row: jpr.fit(X, Y, 0.1).predict(row[None])[0]))(jnp.ones(8))
    assert_allclose(slope, jpr.fit(X, Y, 0.1).coef, rtol=1e-6)


def test_numpy_input_comes_back_as_numpy_float64_and_changes_no_setting():
    before = dict(jax.config.values)
    cv = jpr.cross_validate(X.astype(np.float32), Y)
    assert all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(cv))
    assert cv.path.coef.dtype == cv.predict(X).dtype == np.float64
    assert jax.config.values == before


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float64])
@pytest.mark.usefixtures("x64")
def test_jax_input_keeps_its_dtype(dtype):
    cv = jpr.cross_validate(jnp.asarray(X, dtype), jnp.asarray(Y, dtype))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(cv))
    assert cv.mean.dtype == cv.fit_min.coef.dtype == cv.predict(jnp.asarray(X, dtype)).dtype == dtype
    assert_array_equal(cv.path.entry_order, jpr.fit_path(X, Y).entry_order)


def test_the_accelerator_route_gives_the_same_numpy_result(monkeypatch):
    expected = jpr.cross_validate(X, Y, folds=3, tol=0)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cv = jpr.cross_validate(X, Y, folds=3, tol=0)
    assert isinstance(cv.mean, np.ndarray)
    assert_allclose(cv.mean, expected.mean, rtol=1e-10)
    with pytest.raises(ValueError, match="X must be finite"):
        jpr.cross_validate(X * np.nan, Y, folds=3, tol=0)


def test_it_lowers_for_cuda_with_products_at_full_precision():
    run = jax.jit(lambda X, y: jpr.cross_validate(X, y, folds=3, schedule=4).mean)
    module = jax.export.export(run, platforms=["cuda"])(jnp.asarray(X), jnp.asarray(Y)).mlir_module()
    products = [line for line in module.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_float32_values_too_small_to_square_are_not_taken_for_constants():
    run = jax.jit(jpr.fit)
    assert [bool(run(*pair, 0.0).converged) for pair in ((X, Y * 1e-12), (X, Y * 1e-20), (X * 1e-20, Y))] == [
        True,
        False,
        False,
    ]
