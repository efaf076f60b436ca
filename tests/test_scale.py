"""Four devices, and two processes on loopback, give the answer of one device and exchange little."""

import contextlib
import math
import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxpenreg as jpr
from tests.scale_worker import N, P, binomial, gaussian, problem


@contextlib.contextmanager
def worker(file, *arguments):
    command = [sys.executable, "-m", "tests.scale_worker", file, *map(str, arguments)]
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "no_grpc_proxy": "127.0.0.1"}
    with file.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(command, cwd=Path(__file__).parent.parent, env=settings, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def results_of(file):
    assert file.exists(), file.with_suffix(".log").read_text()
    return pickle.loads(file.read_bytes())


def assert_same(ours, expected):
    assert ours.converged
    for name in ("lambdas", "fold_scores", "se", "predictions")[: 3 + (expected.predictions is not None)]:
        assert_allclose(getattr(ours, name), getattr(expected, name), rtol=1e-7)
    assert_allclose(ours.path.coef, expected.path.coef, atol=1e-9)
    assert (ours.index_min, ours.path.classes) == (expected.index_min, expected.path.classes)


@pytest.fixture(scope="module")
def one_device():
    X, y, weights, labels = problem()
    return {"gaussian": gaussian(X, y, weights), "binomial": binomial(X, labels, weights)}


# Each group of processes serves one test, so that parallel test runners start it once.
def test_four_devices(one_device, tmp_path):
    with worker(tmp_path / "results") as process:
        process.wait(300)
    results = results_of(tmp_path / "results")
    exchanges, refusals = results["exchanges"], results["refusals"]
    for family, expected in one_device.items():
        assert_same(results[f"rows {family}"], expected)
        assert_same(results[f"lanes {family}"], expected)
        # Lanes meet only after the loops, to share their results.
        assert {(kind, outside_loops) for kind, outside_loops, _ in exchanges[f"lanes {family}"]} == {
            ("all-gather", True)
        }
    assert_same(results["array"], gaussian(*(array[:-1] for array in problem()[:3])))

    for moments in (exchanges["rows gaussian"], exchanges["array"]):
        assert {(kind, outside_loops) for kind, outside_loops, _ in moments} == {("all-reduce", True)}
        assert sum(math.prod(shape) for *_, shapes in moments for shape in shapes) == 5 * (P + 2) ** 2
    in_loops = [(kind, shapes) for kind, outside_loops, shapes in exchanges["rows binomial"] if not outside_loops]
    assert {kind for kind, _ in in_loops} == {"all-reduce"}
    assert max(math.prod(shape) for _, shapes in in_loops for shape in shapes) == (P + 1) ** 2
    for *_, shapes in exchanges["rows binomial"]:
        assert not any(math.prod(shape) >= N and {P, P + 1} & {*shape} for shape in shapes)

    assert "risk sets" in refusals["cox"]
    assert "moments alone" in refusals["greedy"]
    assert "column 4" in refusals["nan"]
    assert "under jit" in refusals["traced"]


def test_two_processes_agree_and_then_one_dies(one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = tmp_path / "first", tmp_path / "second"
    with worker(files[0], port, 0) as first, worker(files[1], port, 1) as second:
        assert second.wait(300) == 9, files[1].with_suffix(".log").read_text()
        died = time.monotonic()
        assert first.wait(60) != 0
        print(f"The survivor stopped after {time.monotonic() - died:.1f} s.")
    assert "finished alone" not in files[0].with_suffix(".log").read_text()
    for results, held in zip(map(results_of, files), (152, 304), strict=True):
        assert results["held"] == held
        assert_same(results["arrays"], gaussian(*(array[1:] for array in problem()[:3])))
        assert results["short"].startswith("In process 1: Argument 2")
        assert "same columns" in results["narrow"]
        for family, expected in one_device.items():
            assert_same(results[family], expected)


def test_a_masked_value_by_row_is_refused():
    with pytest.raises(ValueError, match="with none missing"):
        jpr.shard_rows([[0], [1]], np.ma.masked_array([1, 2], [False, True]))
