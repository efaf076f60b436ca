"""A Parquet file that is read in batches gives what it gives when it is loaded whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def frame(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["a", " b.c ", "known", "noise"])
    frame = frame.assign(y=frame.a + frame.known + frame.noise, flag=frame.a > 1, size=rng.integers(9, size=300))
    frame = frame.assign(site=rng.choice(list("pqrs"), 300), w=rng.random(300, np.float32)).drop(columns="noise")
    frame.loc[[5, 250], "a"], frame.loc[7, "site"] = np.nan, None
    frame.set_index(rng.permutation(300)).to_parquet(tmp_path / "t[1].parquet", row_group_size=110)
    return frame


@pytest.fixture
def large(monkeypatch):
    """Call it, and every file counts as large."""
    monkeypatch.setattr("jaxpenreg.cli._stream._BATCH", 500)
    return lambda: monkeypatch.setattr("jaxpenreg.cli._stream._LARGE", 0)


@pytest.mark.parametrize("command", [["cv", "--folds", "site", "--metric", "mse"], ["path", "--drop", "site"]])
def test_the_fit_and_its_predictions_are_those_of_the_whole_table(frame, large, run, command):
    options = ["-t", "y", "--weights", "w", "--offset", "known", "--missing", "drop", "--unpenalized", "size"]

    def fit():
        outcome = run(command[0], "t[1].parquet", *command[1:], *options, "--json", "--save", "model")
        lines = run("predict", "model", "t[1].parquet", "--index", 50, "--missing", "fill").out.split()[1:]
        return outcome, np.array(lines, float)

    whole, expected = fit()
    large()
    streamed, predictions = fit()
    assert "one pass" in streamed.err
    assert "one pass" not in whole.err
    assert_allclose(predictions, expected, atol=1e-7)
    assert streamed.json.keys() == whole.json.keys()
    for key in whole.json.keys() & {"n_rows", "feature_names", "metric", "index_min"}:
        assert streamed.json[key] == whole.json[key]
    for key in whole.json.keys() & {"lambdas", "fold_scores", "coef"}:
        assert_allclose(streamed.json[key], whole.json[key], atol=1e-7)


def test_a_count_of_folds_and_what_needs_the_whole_table(frame, large, run):
    large()
    options = ["cv", "t[1].parquet", "-t", "y", "--missing", "drop", "--json"]
    assert len(run(*options, "--drop", "site", "--folds", 4).json["fold_scores"]) == 4
    outcome = run(*options)
    assert "because of column 'site'" in outcome.err
    assert "site=p" in outcome.json["feature_names"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("a", np.nan, "missing in 'a', first at bad.parquet, row 201"),
        ("y", np.inf, "row 201: column 'y' has inf"),
        ("w", -1, "row 201: column 'w' has -1.0, and must be at least 0"),
        ("known", 1e200, "Column 'known' reaches"),
    ],
)
def test_a_bad_cell_is_named(frame, large, refusal, column, value, message):
    large()
    frame = frame.drop(columns="site").fillna(0)
    frame.loc[200, column] = value
    frame.to_parquet("bad.parquet")
    assert message in refusal("cv", "bad.parquet", "-t", "y", "--weights", "w")
