"""Fits from batches of rows and from memory maps give the in-memory answer, in bounded memory."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from jaxpenreg._design.tiles import ALL_ROWS, lay_out

N, P = 600, 8


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P))
    return {"X": X, "y": X[:, 0] - X[:, 3] + rng.normal(size=N), "folds": rng.integers(5, size=N)}


def cut(rows, ends=(1, 1, 90, 93, 400)):
    for start, end in zip((0, *ends), (*ends, None), strict=True):
        yield {name: values[start:end] for name, values in rows.items()}


def assert_same(ours, theirs, rtol=1e-9):
    for name in ("lambdas", "fold_scores", "mean", "se"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=rtol)
    assert_allclose(ours.path.coef, theirs.path.coef, atol=rtol)
    assert (ours.index_min, ours.index_1se) == (theirs.index_min, theirs.index_1se)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_batches_give_the_answer_of_all_rows(rows, scale):
    weights = scale * np.linspace(0.1, 7, N)
    weights[:93] = 0
    rows |= {"weights": weights, "offset": np.cos(np.arange(N))}
    options = {"lower": -0.5, "penalty_factor": np.arange(P), "tol": 1e-13}
    summary, expected = jpr.summarize(cut(rows)), jpr.cross_validate(**rows, **options)
    assert (summary.n_rows, summary.n_features) == (N - 93, P)
    assert_same(summary.cross_validate(**options), expected)
    assert_allclose(summary.fit_path(**options).intercept, expected.path.intercept, atol=1e-9)
    fit = summary.fit(expected.lambda_min, **options)
    assert_allclose(fit.coef, expected.fit_min.coef, atol=1e-9)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(rows["X"])


def test_large_means_and_a_held_out_outlier_cost_no_digits(rows):
    rows["X"] = rows["X"].round(3) + 1e9
    rows["X"][7, 1] = 1e15
    summary = jpr.summarize(cut(rows, range(1, N)))
    expected = jpr.cross_validate(**{**rows, "X": rows["X"] - 1e9}, tol=1e-13)
    ours = summary.cross_validate(tol=1e-13)
    assert_allclose(ours.path.coef, expected.path.coef, atol=1e-11)
    assert_allclose(ours.fold_scores, expected.fold_scores, rtol=1e-5)


def test_summaries_add_up_by_fold_label_and_survive_pickling(rows):
    rows["folds"] = np.sort(np.array(list("edcba"))[rows["folds"]])[::-1]
    first, second = (jpr.summarize([batch]) for batch in cut(rows, (250,)))
    total = pickle.loads(pickle.dumps(first)) + second
    assert total.folds == tuple("abcde")
    assert_same(total.cross_validate(), jpr.cross_validate(**rows))


def test_more_folds_than_one_layout_holds_and_fewer_rows_than_columns(rows):
    many = rows | {"folds": np.arange(N) % 70}
    assert_same(jpr.summarize(cut(many)).cross_validate(), jpr.cross_validate(**many))
    X, y = rows["X"][:6], rows["y"][:6]
    assert_allclose(jpr.summarize([(X, y)]).fit_path(tol=1e-13).coef, jpr.fit_path(X, y, tol=1e-13).coef, atol=1e-8)


def test_random_folds_follow_the_seed_and_not_the_batches(rows):
    del rows["folds"]
    whole, pieces, other = (
        jpr.summarize(batches, folds=5, seed=seed).cross_validate()
        for batches, seed in (([rows], 1), (cut(rows), 1), ([rows], 2))
    )
    assert_same(pieces, whole)
    assert len(whole.fold_scores) == 5
    assert not np.allclose(other.fold_scores, whole.fold_scores)


def test_frames_are_matched_by_name_and_sparse_batches_work(rows):
    frame, y, expected = (
        pd.DataFrame(rows["X"], columns=list("abcdefgh")),
        rows["y"],
        jpr.fit_path(rows["X"], rows["y"]),
    )
    path = jpr.summarize([(frame[:100], y[:100]), (frame[100:].iloc[:, ::-1], y[100:])]).fit_path()
    assert path.feature_names == tuple("abcdefgh")
    assert_allclose(path.coef, expected.coef, atol=1e-9)
    with pytest.raises(ValueError, match="the first batch lacks: 'h'"):
        jpr.summarize([(frame[:100].drop(columns="h"), y[:100]), (frame[100:], y[100:])])
    sparse = jpr.summarize([(scipy.sparse.coo_array(rows["X"]), y)]).fit_path()
    assert_allclose(sparse.coef, expected.coef, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.full((2, P), np.nan)}, "from row 600 .*X must be finite, but is nan at row 0, column 0"),
        ({"X": np.full((2, P), 1e200)}, "Column 0 of X reaches"),
        ({"X": np.ones((2, 3))}, "agree in n_features"),
        ({"y": [0, np.inf]}, "y must be finite"),
        ({"y": [1, 2, 3]}, "y must have a value for each"),
        ({"weights": [1, 1]}, "Every batch must have"),
        ({"weight": [1, 1]}, "any of 'weights'"),
        ({"folds": ["a", "b"]}, "labels of one kind"),
    ],
)
def test_a_bad_batch_is_named(rows, change, message):
    with pytest.raises(ValueError, match=message):
        jpr.summarize([rows, {name: values[:2] for name, values in rows.items()} | change])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: jpr.summarize([]), "no rows"),
        (lambda rows: jpr.summarize((rows["X"], rows["y"])), r"pass \[\(X, y\)\]"),
        (lambda rows: jpr.summarize([rows], folds=3), "just one"),
        (lambda rows: jpr.summarize([rows]).fit_path(family="poisson"), "only family='gaussian'"),
        (lambda rows: jpr.summarize([rows]).fit_path(weights=np.ones(5)), "come with the rows"),
        (lambda rows: jpr.summarize([rows | {"weights": np.zeros(N)}]).fit_path(), "no row of positive weight"),
        (lambda rows: jpr.summarize([rows | {"folds": np.zeros(N)}]).cross_validate(), "two folds"),
    ],
)
def test_what_a_summary_cannot_do_is_refused(rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(rows)


def test_a_memory_map_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpenreg._streaming._PART", 2**19)
    monkeypatch.setattr("jaxpenreg._threads.run_tasks.__defaults__", (2,))
    n_rows, rng = 200_000, np.random.default_rng(0)
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(n_rows, 100))
    rng.random(dtype=np.float32, out=X)
    y, folds, results = X[:, 0] + rng.normal(size=n_rows), np.arange(n_rows) % 10, []
    jpr.cross_validate(X[:999], y[:999])
    for fit in (jpr.cross_validate, lambda **rows: jpr.summarize([rows]).cross_validate()):
        tracemalloc.start()
        results.append(fit(X=X, y=y, folds=folds))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 2
    assert_same(*results)


def test_the_grams_of_a_huge_memory_map_stay_small():
    shape = 2_000_000, 1000
    (layout,) = lay_out([ALL_ROWS], shape, at_once=False, grams=True)
    n_tiles, height = layout.tiles.rows.shape
    assert max(n_tiles * shape[1], height) < shape[0] / 40
    assert_array_equal(layout.tiles.sizes.sum(), shape[0])
