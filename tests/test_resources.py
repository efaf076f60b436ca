"""Compilation, memory and threads."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import jaxpenreg as jpr
from jaxpenreg._checks import Checks
from jaxpenreg._inputs import one_ratio, read_job, read_point
from jaxpenreg._options import DEFAULTS
from tests.problems import regression


def test_one_compiled_solver_serves_new_values_and_row_counts(compilations):
    # A caller who is debugging a program of their own must still get the compiled solver.
    with jax.disable_jit():
        jpr.cross_validate(*regression(60, 70))
    assert compilations
    compilations.clear()
    X, y = regression(333, 75)
    jpr.cross_validate(X, y, folds=7, seed=5, l1_ratio=0.3, weights=np.arange(333), n_lambdas=50, metric="mae")
    jpr.fit_path(X, y, penalty_factor=np.arange(75), lower=0, standardize=False)
    jpr.fit(X, y, 0.2, tol=1e-3, max_iter=500, intercept=False)
    assert not compilations


@pytest.mark.parametrize(("lam", "l1_ratio", "lone"), [(1, 0.5, True), (1, 0.5, False), (0, 1, True), (1, 0, True)])
def test_only_one_sparse_model_goes_without_the_gram_of_many_columns(lam, l1_ratio, lone):
    plan = read_point(lam, one_ratio(l1_ratio), Checks(), lone=lone)
    job = read_job(np.ones((600, 600)), np.ones(600), plan, DEFAULTS, Checks())
    assert job.uses_grams == (not lone or lam * l1_ratio == 0)


def test_new_values_do_not_recompile_under_a_transform(compilations):
    X, y = regression()

    def run(seed):
        weights = np.random.default_rng(seed).random((2, 60))
        return jax.vmap(lambda w: jpr.cross_validate(X, y, weights=w, seed=seed, l1_ratio=1 / seed).mean)(weights)

    run(1)
    compilations.clear()
    assert np.isfinite(run(2)).all()
    assert not compilations


@pytest.mark.parametrize("options", [{}, {"metric": "mae", "folds": 40, "n_lambdas": 20}])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32])
def test_working_memory_is_below_one_copy_of_x(convert, options, monkeypatch):
    # Each thread holds a tile of a few megabytes.
    monkeypatch.setattr("jaxpenreg._threads.CORES", 2)
    X, y = regression(200_000, 64)
    X = convert(X)
    jpr.cross_validate(X[:500], y[:500])
    tracemalloc.start()
    jpr.cross_validate(X, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("shape", [(4001, 140), (20, 300)], ids=["from a Gram", "from the rows"])
def test_calls_from_several_threads_agree_with_serial_ones_and_restore_blas(shape):
    problems = [regression(*shape, seed) for seed in range(4)]
    expected = [jpr.cross_validate(*problem).mean for problem in problems]
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda problem: jpr.cross_validate(*problem).mean, problems)), expected)
    assert threadpool_info() == before


@pytest.mark.parametrize("shape", [(60, 70), (20, 300)], ids=["from a Gram", "from the rows"])
def test_repeated_fits_keep_nothing(shape):
    def held_after(seeds):
        for seed in seeds:
            jpr.fit(*regression(*shape, seed), 1.0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    held_after([0])
    tracemalloc.start()
    (bytes_before, arrays_before), (bytes_after, arrays_after) = held_after(range(20)), held_after(range(20, 100))
    tracemalloc.stop()
    # One kept coefficient vector for each fit would be more.
    assert bytes_after - bytes_before < 80 * 8 * shape[1]
    assert arrays_after == arrays_before
