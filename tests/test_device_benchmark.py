"""The device benchmark, at a tiny scale."""

from pathlib import Path

import pytest

from benchmarks import device


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent.parent)


def test_the_command_runs_and_writes_the_table(tmp_path):
    assert device.main(["--run", "--scale", "0.01", "--workloads", "mid", "--checks", "--out", str(tmp_path)]) == 0
    (row,) = (line for line in (tmp_path / "device.md").read_text().splitlines() if "40 x 5" in line)
    *times, _, _, apart = row.strip("| ").split(" | ")[2:]
    assert all(float(seconds) > 0 for seconds in times)
    assert float(apart) < 1e-3


def test_it_keeps_to_its_time_and_says_what_did_not_finish(tmp_path):
    assert device.main(["--run", "--minutes", "0", "--out", str(tmp_path)]) == 1
    assert (tmp_path / "device.md").read_text().count("did not finish") == 4 * 5 + len(device.CHECKS)


def test_the_steps_do_not_grow_with_the_columns_or_the_lambdas():
    # A walk down the lambdas would take a step for each of the 25 columns at each of the 100 lambdas, at least.
    assert 10 < device.sequential_steps(device.Workload(100, 25)) < 300
