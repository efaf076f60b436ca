import dataclasses
import json
import os
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from jaxpenreg import cli
from jaxpenreg._families import find_family
from tests.cli import sample
from tests.problems import regression

X, Y = regression()
FRAME = pd.DataFrame(X, columns=["größe", *"bcdefgh"])
RESULTS = {
    "fit": lambda: jpr.fit(FRAME, Y, 0.1, offset=X[:, 0]),
    "path": lambda: jpr.fit_path(X, Y, lower=0, penalty_factor=[0, np.inf, *[1] * 6]),
    "steps": lambda: jpr.stepwise_path(X, Y),
    "cross-validation": lambda: jpr.cross_validate(FRAME, Y, folds=[(range(40), range(40, 60))], keep_predictions=True),
    "JAX": lambda: jpr.fit(jnp.asarray(X), Y, 0.1),
}


@pytest.fixture
def file(tmp_path):
    jpr.save(jpr.fit(X, Y, 0.1), tmp_path / "model")
    return tmp_path / "model"


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for one, other in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert_array_equal(one, other, strict=True)


def rewrite(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    change(header)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {**members, "model.json": json.dumps(header)}.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("kind", RESULTS)
def test_results_come_back_exactly(file, kind):
    result = RESULTS[kind]()
    jpr.save(result, file)
    assert_identical(jpr.load(file), result)
    assert repr(jpr.load(str(file))) == repr(result)
    assert os.listdir(file.parent) == ["model"]


@pytest.mark.parametrize("classes", [("no", "yes"), (0, 1), (False, True), (0.5, 2.0)])
def test_labels_keep_their_type(file, classes):
    jpr.save(dataclasses.replace(jpr.load(file), family="binomial", classes=classes), file)
    assert repr(jpr.load(file).classes) == repr(classes)


def test_numpy_alone_can_read_it(file):
    with np.load(file, allow_pickle=False) as arrays:
        assert_array_equal(arrays["coef"], jpr.fit(X, Y, 0.1).coef)


def test_no_damage_gives_another_model(file):
    original, content = jpr.load(file), file.read_bytes()
    flipped = [content[:k] + bytes([content[k] ^ 0x55]) + content[k + 1 :] for k in range(0, len(content), 3)]
    messages = []
    for damaged in [*flipped, *(content[:k] for k in range(0, len(content), 50))]:
        file.write_bytes(damaged)
        try:
            # Some bytes, such as those of a date, carry nothing of the model.
            assert_identical(jpr.load(file), original)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > len(flipped) / 2
    assert all("is damaged" in message for message in messages)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header: header.update(version=2), "format version 2.*Upgrade"),
        (lambda header: header["result"]["fields"].update(novelty=1), "no Fit.novelty. Upgrade"),
        (lambda header: header["result"]["fields"].pop("coef"), "damaged"),
        (lambda header: header["result"].update(type="Popen"), "damaged"),
        (lambda header: header.update(format="other"), "not a saved jaxpenreg model"),
    ],
)
def test_newer_and_foreign_files_are_refused(file, change, cause):
    rewrite(file, change)
    with pytest.raises(ValueError, match=cause):
        jpr.load(file)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    content = file.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        jpr.save(jpr.fit(X, Y, 0.5), file)
    assert file.read_bytes() == content
    assert os.listdir(file.parent) == ["model"]


def test_a_read_only_file_is_not_replaced(file):
    file.write_bytes(b"kept")
    file.chmod(0o444)
    if os.access(file, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError):
        jpr.save(jpr.fit(X, Y, 0.1), file)
    assert file.read_bytes() == b"kept"


def test_what_cannot_be_saved(file):
    fit = jpr.load(file)
    with pytest.raises(TypeError, match="and then the file"):
        jpr.save(file, fit)
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda fit: jpr.save(fit, file))(fit)
    with pytest.raises(TypeError, match="classes holds a"):
        jpr.save(dataclasses.replace(fit, classes=(Path("a"), Path("b"))), file)
    with pytest.raises(FileNotFoundError, match="absent"):
        jpr.save(fit, file.parent / "absent" / "model")


class Squared:
    def loss(self, eta, y):
        return (eta - y) ** 2 / 2

    def mean(self, eta):
        return 2 * eta


def test_a_family_of_ones_own_is_passed_again(file):
    fit = dataclasses.replace(jpr.load(file), family=find_family(Squared()))
    jpr.save(fit, file)
    with pytest.raises(ValueError, match="family=Squared"):
        jpr.load(file)
    assert_array_equal(jpr.load(file, family=Squared()).predict(X), 2 * fit.predict(X, kind="link"))


def test_version_1_stays_readable(tmp_path):
    """The file is from `jaxpenreg cv --folds 3 --lambdas 1,0.1,0` on the sample table. Never write it again."""
    file = Path(__file__).parent / "fixtures" / "version-1.jpr"
    cv, design = jpr.load(file), np.column_stack([np.ones(60), sample.X])
    assert cv.lambdas.tolist() == [1, 0.1, 0]
    assert cv.fit_1se.feature_names == tuple(sample.NAMES)
    (tmp_path / "new.csv").write_bytes(sample.CSV.encode())
    assert cli.main(["predict", str(file), f"{tmp_path}/new.csv", "--index", "2", "-o", f"{tmp_path}/out.csv"]) == 0
    least_squares = design @ np.linalg.lstsq(design, sample.Y)[0]
    assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, least_squares, atol=1e-8)
