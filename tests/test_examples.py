"""The examples run, and give the published values."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from benchmarks.workloads import data_file


@pytest.fixture
def run_example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))

    plt.switch_backend("agg")
    yield run
    plt.close("all")


def test_diabetes(run_example, capsys):
    assert run_example("diabetes.py")["cv"].converged
    assert "bmi" in capsys.readouterr().out


def test_diabetes_lars(run_example, tmp_path, capsys):
    found = run_example("diabetes_lars.py", tmp_path / "figure.png")
    assert "BMI, S5, BP, S3, SEX, S6, S1, S4, S2, AGE; final L1 norm 3459.98" in capsys.readouterr().out
    assert found["lasso"].n_steps == 12
    expected = [0, -20.7008, 566.0324, 334.4782, 0, 0, -226.0579, 170.9151, 489.2364, 165.8231]
    assert_allclose(found["net"].coef[10], expected, atol=5e-5)
    assert_allclose(found["net"].l1_norm[-1], 2590.910, atol=5e-4)
    assert (tmp_path / "figure.png").exists()


def test_wine(run_example, tmp_path):
    found = run_example("wine.py", data_file("winequality-red.csv"), tmp_path / "figure.png")
    leaders = "alcohol, volatile acidity, sulphates, total sulfur dioxide, chlorides, "
    assert_allclose(found["lambda_max"], 0.384417, atol=5e-7)
    assert (
        found["order"](found["lasso"])
        == leaders + "fixed acidity, pH, free sulfur dioxide, residual sugar, citric acid, density"
    )
    assert (
        found["order"](found["stepwise"])
        == leaders + "pH, free sulfur dioxide, citric acid, residual sugar, fixed acidity, density"
    )
    assert found["stagewise"].entry_order[0] == found["names"].index("alcohol")
    assert found["stagewise"].n_nonzero[:29].tolist() == [0] + [1] * 27 + [2]
    assert (found["textbook"].index_min, found["cv"].index_min) == (312, 294)
    assert_allclose(found["textbook"].mean.min(), 0.5873018933136, rtol=0, atol=1e-13)
    assert_allclose(found["cv"].mean.min(), 0.4242918530, rtol=0, atol=1e-10)
    assert (tmp_path / "figure.png").exists()
