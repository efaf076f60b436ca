"""Each command gives what the library gives."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import jaxpenreg as jpr
from tests.cli.sample import CSV, NAMES, TABLE, X, Y, with_cell

PROGRAM = [sys.executable, "-m", "jaxpenreg"]
CV = ["cv", "table.csv", "--target", "y"]


@pytest.fixture(autouse=True)
def table(run):
    Path("table.csv").write_bytes(CSV.encode())


def frame(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


def test_the_report_has_the_choices_and_the_coefficients_in_order_of_entry(run):
    cv = jpr.cross_validate(X, Y)
    rows = {line.split()[0]: line.split()[1:] for line in run(*CV).out.splitlines() if line}
    assert_allclose(np.array(rows["min"][:2], float), [cv.lambda_min, cv.mean.min()], rtol=1e-5)
    assert_allclose(float(rows["1se"][0]), cv.lambda_1se, rtol=1e-5)
    shown = [NAMES.index(name) for name in rows if name in NAMES]
    assert shown == [k for k in cv.path.entry_order if cv.fit_min.coef[k] or cv.fit_1se.coef[k]]
    assert_allclose([float(rows[NAMES[k]][0]) for k in shown], cv.fit_min.coef[shown], rtol=1e-5)


def test_options_reach_the_library(run):
    weights, offset, folds = 1 + np.arange(60) % 3, np.linspace(0, 1, 60), np.arange(60) % 4
    TABLE.assign(w=weights, o=offset, fold=folds, junk="a").to_csv("table.csv")
    flags = "--weights w --offset o --folds fold --drop junk --unpenalized open --l1-ratio 0.5 --metric mae"
    found = run(*CV, *flags.split(), "--no-standardize", "--n-lambdas", 9, "--json", "--save", "model").json
    model = {"weights": weights, "offset": offset, "penalty_factor": [1] * 5 + [0], "standardize": False}
    cv = jpr.cross_validate(X, Y, folds=folds, l1_ratio=0.5, metric="mae", n_lambdas=9, **model)
    for name in ("lambda_min", "lambda_1se", "l1_ratio_min", "index_min", "mean", "se", "lambdas", "converged"):
        assert_array_equal(found[name], getattr(cv, name))
    assert_array_equal(found["fit_1se"]["coef"], cv.fit_1se.coef)
    assert_allclose(frame(run("predict", "model", "table.csv")).prediction, cv.predict(X, offset=offset))


def test_greedy_methods_and_paths(run):
    found = run(*CV, "--method", "stepwise", "--max-steps", 3, "--seed", 4, "--folds", 5, "--json").json
    assert found["lambda_min"] is None
    assert_array_equal(found["mean"], jpr.cross_validate(X, Y, method="stepwise", max_features=3, seed=4, folds=5).mean)
    out = run("path", "table.csv", "-t", "y", "--save", "model", "--plot", "path.svg").out
    path = jpr.fit_path(X, Y)
    assert [word[1:].rstrip(",") for word in out.split() if word[0] == "+"][:4] == [
        NAMES[k] for k in path.entry_order[:4]
    ]
    assert "région=west" in Path("path.svg").read_text(encoding="utf-8")
    assert_allclose(frame(run("predict", "model", "table.csv", "--index", 30)).prediction, path[30].predict(X))


def test_the_demo_is_the_diabetes_data(run):
    found = run("demo", "--json", "--write-data", "diabetes.csv", "--plot", "demo.png").json
    assert_array_equal(found["mean"], jpr.cross_validate(*load_diabetes(return_X_y=True, scaled=False)).mean)
    assert found == run("cv", "diabetes.csv", "-t", "progression", "--json").json
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")


def test_predict_finds_columns_by_name_and_keeps_the_levels(run, refusal):
    run(*CV, "--save", "model")
    cv, west = jpr.load("model"), (TABLE.région == "west").to_numpy()
    assert cv.fit_min.feature_names == tuple(NAMES)
    TABLE[west].iloc[:, -2::-1].to_csv("new.csv", sep=";", decimal=",")
    assert_allclose(frame(run("predict", "model", "new.csv")).prediction, cv.predict(X[west]))
    run("predict", "model", "new.csv", "--rule", "1se", "--keep", "price", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv"), np.column_stack([X[west, 1], cv.fit_1se.predict(X[west])]))
    TABLE.drop(columns="price").to_csv("new.csv")
    assert "lacks 'price'" in refusal("predict", "model", "new.csv")


def test_predict_never_shifts_rows_or_guesses_a_level(run, refusal):
    run(*CV, "--save", "model")
    cv = jpr.load("model")
    Path("new.csv").write_bytes(with_cell("région", 2, "south").encode())
    assert "line 4: column 'région' has 'south', a level" in refusal("predict", "model", "new.csv")
    dropped = frame(run("predict", "model", "new.csv", "--missing", "drop")).prediction
    assert_allclose(dropped, np.where(np.arange(60) == 2, np.nan, cv.predict(X)))
    row = np.r_[X[2, :2], X[:, 2:5].mean(axis=0), X[2, 5]]
    assert_allclose(frame(run("predict", "model", "new.csv", "--missing", "fill")).prediction[2], cv.predict([row])[0])


@pytest.mark.parametrize(("file", "empty"), [("new.csv", [0, 1, 30]), ("new.parquet", [0, 30, 59])])
def test_an_empty_row_keeps_its_place_among_the_predictions(run, refusal, file, empty):
    run(*CV, "--save", "model")
    table = TABLE.convert_dtypes()
    table.iloc[empty] = pd.NA
    table.to_csv("new.csv", index=False)
    table.to_parquet("new.parquet")
    assert "has no value" in refusal("predict", "model", file)
    expected = jpr.load("model").predict(X)
    expected[empty] = np.nan
    assert_allclose(frame(run("predict", "model", file, "--missing", "drop")).prediction, expected)


def test_predict_ignores_capitals_unless_they_tell_columns_apart(run, refusal):
    run(*CV, "--save", "model")
    TABLE.rename(columns=str.upper).to_csv("new.csv", index=False)
    assert run("predict", "model", "new.csv").out == run("predict", "model", "table.csv").out
    TABLE.rename(columns={"price": "Size"}).to_csv("twins.csv", index=False)
    run("cv", "twins.csv", "-t", "y", "--save", "model")
    assert "lacks 'Size'" in refusal("predict", "model", "table.csv")


def test_kept_columns_are_copied_as_they_are(run):
    keys = ["A  1", "two\nlines", "no\N{NO-BREAK SPACE}break", "a\N{ZERO WIDTH NON-JOINER}b", "007"] * 12
    run(*CV, "--save", "model")
    TABLE.assign(key=keys, code="\x1b[2J", sum="\t=1").to_csv("new.csv", index=False)
    kept = frame(run("predict", "model", "new.csv", "--keep", "key,code,sum"))
    assert kept.key.tolist() == keys
    assert {*kept.code, *kept["sum"]} == {"\\x1b[2J", "'=1"}


def test_weights_equal_repeated_rows_when_values_are_filled_in(run):
    weights, table = np.arange(60) % 3, TABLE.assign(size=TABLE["size"].where(np.arange(60) % 5 > 0))
    table.loc[3, "size"] = 1e6
    table.assign(w=weights).to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(weights)].to_csv("repeated.csv", index=False)
    options = ["-t", "y", "--missing", "fill", "--tol", 0, "--json"]
    found, expected = run("path", "weighted.csv", "--weights", "w", *options), run("path", "repeated.csv", *options)
    assert_allclose(found.json["deviance_ratio"], expected.json["deviance_ratio"], atol=1e-10)


def test_models_without_column_names_go_by_position(run, refusal):
    np.savetxt("bare.csv", np.column_stack([Y, X]), delimiter=",")
    np.savetxt("new.csv", X[:1], delimiter=",")
    np.savetxt("narrow.csv", X[:, 1:], delimiter=",")
    run("cv", "bare.csv", "-t", 1, "--save", "from-file")
    jpr.save(cv := jpr.cross_validate(X, Y), "from-python")
    assert_allclose(frame(run("predict", "from-file", "bare.csv")).prediction, cv.predict(X))
    for model in ("from-file", "from-python"):
        assert_allclose(frame(run("predict", model, "new.csv")).prediction, cv.predict(X[:1]))
        assert "by position" in refusal("predict", model, "narrow.csv")


def test_text_from_a_file_stays_text(run):
    TABLE.assign(note="=1+1").rename(columns={"size": "[red]\x1b[2J:smile:"}).to_csv("table.csv")
    assert "[red]\\x1b[2J:smile:" in run(*CV, "--save", "model").out
    assert set(frame(run("predict", "model", "table.csv", "--keep", "note")).note) == {"'=1+1"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cv absent.csv -t y", "absent.csv: No such file"),
        ("cv table.csv -t prize", "Did you mean 'price'?"),
        ("cv table.csv -t y --save ./table.csv", "would replace a file"),
        ("cv table.csv -t y --save a.png --plot a.png", "would replace a file"),
        ("cv table.csv -t y --save absent/model", "no such folder"),
        ("cv table.csv -t y --plot figure.txt", "must end in .png"),
        ("cv table.csv -t y --weights size", "in table.csv, line 3"),
        ("cv table.csv -t y --folds 61", "--folds must be"),
        ("cv table.csv -t y --method stepwise --max-steps 0", "--max-steps must be"),
        ("cv table.csv -t y --event-value dead", "only with --event"),
        ("cv table.csv -t y --drop size,price,région,open", "no column left"),
        ("cv table.csv -t y --family cox", "--event"),
        ("path table.csv -t y --method lars --l1-ratio 0.5", "--l1-ratio does not apply to --method lars"),
        ("path table.csv -t y --max-steps 3", "--max-steps does not apply"),
        ("predict table.csv table.csv", "not a saved jaxpenreg model"),
    ],
)
def test_an_error_is_one_line(refusal, arguments, cause):
    assert cause in refusal(*arguments.split())
    assert Path("table.csv").read_bytes() == CSV.encode()


def test_usage_errors_and_warnings_are_one_line(run, refusal):
    assert "--target" in refusal("cv", "table.csv", status=2)
    (line,) = run(*CV, "--max-iter", 1).err.splitlines()
    assert line.startswith("warning: The solver did not reach")
    assert "Raise --max-iter" in line


def test_one_column_may_have_two_roles(run):
    sizes = 0.5 + np.arange(60) % 3
    TABLE.assign(batch=sizes).to_csv("table.csv", index=False)
    found = run(*CV, "--weights", "batch", "--folds", "batch", "--json").json
    assert_allclose(found["mean"], jpr.cross_validate(X, Y, weights=sizes, folds=sizes).mean)


@pytest.fixture
def environment(tmp_path):
    if sys.platform != "linux":
        pytest.skip("moves the cache folder and sends signals as on Linux")
    (tmp_path / "scratch").mkdir()
    own = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_COMP", "PYTHONUNBUF"))}
    places = {"XDG_CACHE_HOME": tmp_path, "TMPDIR": tmp_path / "scratch", "PYTHONPATH": Path(jpr.__file__).parents[1]}
    return own | {name: str(place) for name, place in places.items()}


def test_a_second_run_compiles_nothing_and_imports_little(environment):
    def run():
        command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "cv", "-", "-t", "y"]
        logged = environment | {"JAX_LOG_COMPILES": "1", "JAX_EXPLAIN_CACHE_MISSES": "1"}
        return subprocess.run(command, input=CSV.encode(), env=logged, capture_output=True, check=True)

    first, second = run(), run()
    assert first.stdout == second.stdout
    assert b"CACHE MISS" in first.stderr
    assert b"cache hit" in second.stderr
    assert b"COMPILATION CACHE MISS" not in second.stderr
    assert any(Path("jaxpenreg").iterdir())
    imported = {line.split()[-1] for line in second.stderr.splitlines() if line.startswith(b"import time")}
    assert not imported & {b"pandas", b"sklearn", b"matplotlib", b"pyarrow", b"scipy.sparse"}


def test_ctrl_c_stops_the_program_and_leaves_no_file(environment):
    TABLE.to_csv("table.csv")
    command = [*PROGRAM, *CV, "--save", "model"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        # The note on the index column comes just before the solver is compiled.
        assert process.stderr.readline().startswith("note: ")
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=5) == 130
        assert process.stderr.read().strip() == "error: Interrupted."
    assert not Path("model").exists()
    assert not any(Path("scratch").iterdir())
