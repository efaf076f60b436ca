"""The wide schedule, forced on the CPU and lowered for CUDA."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxpenreg as jpr
from benchmarks.device_checks import CHECKS, OPTIONS, assert_optimal, problem, wide_cv
from benchmarks.steps import count_steps
from jaxpenreg._design.blocks import Panel
from jaxpenreg._design.shared import SharedPanel
from jaxpenreg._platforms import by_platform
from jaxpenreg._solver.batch import in_batches

X, Y = problem("binomial", 61, 7)


@pytest.mark.parametrize("name", CHECKS)
def test_the_device_checks(name):
    CHECKS[name]()


def test_the_walk_finishes_what_products_cannot():
    X, y = problem("gaussian")
    X = X[:, :1] + X * np.logspace(0, -4, 8)
    free = {"lower": np.full(8, -np.inf), "upper": np.full(8, np.inf), "penalty_factor": np.zeros(8)}
    # Half of these passes go to products, which need more than that for columns so nearly collinear.
    path = wide_cv(X, y, "gaussian", 0.0, max_iter=40, **free).path
    root = np.sqrt(OPTIONS["weights"])
    exact = np.linalg.lstsq(np.column_stack([X, np.ones(60)]) * root[:, None], (y - OPTIONS["offset"]) * root)[0]
    assert path.n_iter.max() > 20
    assert_allclose(path.coef, np.tile(exact[:-1], (6, 1)), rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_hard_columns_and_too_few_passes(family):
    X, y = problem(family)
    X[:, 1], X[:, 2], X[:, 5] = 2 * X[:, 0], 0.1, np.arange(60) == 7
    path = wide_cv(X, y, family, 1e-7).path
    assert not path.coef[:, 2].any()
    assert_optimal(X, y, path, 1e-7, family=family, **OPTIONS)
    with pytest.warns(jpr.ConvergenceWarning):
        assert not wide_cv(X, y, family, 1e-7, max_iter=1).converged


def test_a_row_of_no_weight_may_hold_anything():
    X, y = problem("binomial")
    weights = OPTIONS["weights"] * (np.arange(60) != 30)
    expected = wide_cv(X, y, "binomial", 0.0, weights=weights)
    X[30] = 1e100
    assert_allclose(wide_cv(X, y, "binomial", 0.0, weights=weights).mean, expected.mean, rtol=1e-9)


def test_one_fold_s_outlier_costs_the_others_no_digits_of_the_x_that_they_share():
    columns, used = np.float32(X.T + 1e4), np.arange(61) != 30
    columns[:, 30] = 1e12
    centre, factor, coef = columns[:, used].mean(axis=1), np.linspace(1, 2, 7), np.ones((1, 7))

    def products(panel):
        panel = panel.scaled(centre, factor, used)
        return panel.times(coef), panel.pull(Y[None]), panel.squares(Y[None])

    results = jax.jit(lambda panel: (products(SharedPanel.of(panel, None)), products(panel)))(Panel(columns))
    for shared, own in zip(*results, strict=True):
        assert_allclose(shared, own, rtol=1e-5, atol=1e-4)


def test_batches_of_any_width_keep_the_items_in_order():
    for width in (3, 4, 9):
        assert in_batches(lambda item: 2 * item, width, np.arange(7)).tolist() == list(range(0, 14, 2))


def for_cuda(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()


PUBLIC = {
    "fit": lambda X: jpr.fit(X, Y, 0.1).predict(X),
    "fit_path": lambda X: jpr.information_criteria(jpr.fit_path(X, Y), X, Y).aic,
    "lars_path": lambda X: jpr.lars_path(X, Y, lasso=True).coef,
    "stagewise_path": lambda X: jpr.stagewise_path(X, Y).coef,
    "stepwise_path": lambda X: jpr.stepwise_path(X, Y).coef,
    "zou_hastie_path": lambda X: jpr.zou_hastie_path(X, Y, lambda1=[1, 0.1], lambda2=0.1).coef,
    "gradient": jax.grad(lambda X: jpr.cross_validate(X, Y, folds=3).mean.sum()),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_lowers_for_cuda_with_products_at_full_precision(name):
    products = re.findall(r"stablehlo\.dot_general.*", for_cuda(PUBLIC[name], jnp.asarray(X)))
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_cuda_gets_all_lanes_at_once_and_no_copy_of_x_for_each(family):
    def run(X):
        return jpr.cross_validate(X, Y, family=family, folds=np.arange(61) % 4, l1_ratio=[0.2, 0.5, 1], n_lambdas=11)

    products = re.findall(r"stablehlo\.dot_general.*", module := for_cuda(lambda X: run(X).mean, jnp.asarray(X)))
    assert all("HIGHEST" in line for line in products)
    shapes = [sorted(map(int, found.split("x")[:-1])) for found in set(re.findall(r"tensor<((?:\d+x)+)f32>", module))]
    if family == "gaussian":
        assert any("5x3x11x7xf32" in line and "5x7x7xf32" in line for line in products)
        assert not any(shape.count(7) == 2 and 11 in shape for shape in shapes)
    else:
        assert any("15x11x1x8xf32" in line and "<8x61xf32" in line for line in products)
        assert not any({8, 61} <= set(shape) and np.prod(shape) > 8 * 61 for shape in shapes)


def test_the_other_platform_s_program_is_traced_late_and_transforms_correctly(monkeypatch):
    traces = []

    def on_cpu(x, count):
        traces.append(1)
        return jnp.sin(x) * count, count + 1

    def total(x):
        return by_platform(on_cpu, lambda x, count: (x, count), x, 3)[0].sum()

    # With an accelerator at home, it is the CPU's program that waits.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    x = jnp.arange(6.0).reshape(2, 3)
    traced = jax.jit(jax.vmap(jax.grad(total))).trace(x)
    assert not traces
    assert_allclose(traced.lower().compile()(x), 3 * np.cos(x), rtol=1e-6)
    assert_allclose(jax.jit(jax.hessian(total))(x[1]), np.diag(-3 * np.sin(x[1])), rtol=1e-6)


def test_steps_are_counted_at_every_depth_and_by_the_slowest_lane():
    def climb(limit):
        return lax.while_loop(lambda k: k < limit, lambda k: lax.fori_loop(0, 2, lambda _, k: k + 0.5, k), 0.0)

    steps, tops = count_steps(lambda limits: lax.map(jax.vmap(climb), limits), jnp.array([[1.0, 4], [5, 2]]))
    assert steps == 2 + (4 + 5) * 3
    assert tops.tolist() == [[1, 4], [5, 2]]
