"""The wide schedule's benchmark.

`python -m benchmarks.device` counts its sequential loop steps, which needs no GPU. With `--run`, it runs the
device tests and five workloads on JAX's default device, times the CPU beside them, and writes the table.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxpenreg as jpr
from benchmarks.device_checks import CHECKS
from benchmarks.steps import count_steps

FOLDS, LAMBDAS, MIXES, MOST_STEPS = 10, 100, (0.1, 0.5, 0.7, 0.9, 1.0), 5000
# The rows that one thread draws at a time.
_BLOCK = 8192


class Workload(NamedTuple):
    n: int
    p: int
    l1_ratios: tuple[float, ...] = MIXES
    family: str = "gaussian"

    def scaled(self, scale: float) -> "Workload":
        return self._replace(n=max(round(self.n * scale), 40), p=max(round(self.p * scale), 5))

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Like `workloads.synthetic` with AR(0.5) columns, but drawn on all cores: the largest X is 8 GB."""
        X, rng = np.empty((self.n, self.p)), np.random.default_rng(0)

        def draw(start: int) -> None:
            columns = np.random.default_rng([1, start]).standard_normal((self.p, min(_BLOCK, self.n - start)))
            for j in range(1, self.p):
                columns[j] = 0.5 * columns[j - 1] + 0.75**0.5 * columns[j]
            X[start : start + _BLOCK] = columns.T

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(draw, range(0, self.n, _BLOCK)))
        live = rng.choice(self.p, min(self.p, 20), replace=False)
        signal = X[:, live] @ rng.standard_normal(len(live))
        y = signal + signal.std() / 2 * rng.standard_normal(self.n)
        return X, y if self.family == "gaussian" else (y > 0) * 1.0

    def cross_validate(self, X: Any, y: Any, schedule: Any) -> jpr.CrossValidation:
        options = {"l1_ratio": self.l1_ratios, "n_lambdas": LAMBDAS, "folds": np.arange(len(y)) % FOLDS}
        return jpr.cross_validate(X, y, family=self.family, schedule=schedule, **options)

    def scikit_learn(self, X: np.ndarray, y: np.ndarray) -> None:
        """On all cores, at its default tolerance, with the same folds and recipe for the grid."""
        from sklearn.linear_model import ElasticNetCV, LogisticRegressionCV
        from sklearn.model_selection import PredefinedSplit

        X, depth = (X - X.mean(axis=0)) / X.std(axis=0), 1e-2 if self.n < self.p else 1e-3
        options = {"cv": PredefinedSplit(np.arange(len(y)) % FOLDS), "n_jobs": -1}
        if self.family == "gaussian":
            search = ElasticNetCV(l1_ratio=self.l1_ratios, alphas=LAMBDAS, eps=depth, **options)
        else:
            strengths = abs((y - y.mean()) @ X).max() * np.geomspace(1, depth, LAMBDAS)
            search = LogisticRegressionCV(
                Cs=1 / strengths, l1_ratios=self.l1_ratios, solver="saga", scoring="neg_log_loss", **options
            )
        with warnings.catch_warnings(action="ignore"):
            search.fit(X, y)


WORKLOADS = {
    "mid": Workload(2000, 500),
    "tall": Workload(100_000, 500),
    "logistic": Workload(100_000, 500, (1.0,), "binomial"),
    "wide": Workload(500, 100_000, (1.0,)),
    "tallest": Workload(1_000_000, 1000),
}


def sequential_steps(workload: Workload, schedule: Any = "wide") -> int:
    """Loop steps in one whole cross-validation in float64, from the raw rows to the chosen model."""
    with jax.enable_x64(True):
        steps, cv = count_steps(functools.partial(workload.cross_validate, schedule=schedule), *workload.data())
    if not cv.converged:
        raise RuntimeError("The counted cross-validation did not converge.")
    return steps


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _ours(workload: Workload, schedule: str) -> Iterator[dict[str, Any]]:
    """From NumPy to NumPy, so transfers are included."""
    X, y = workload.data()
    first, cv = _timed(workload.cross_validate, X, y, schedule)
    yield {"first": first, "converged": bool(cv.converged), "score": float(cv.mean.min())}
    yield {"warm": min(_timed(workload.cross_validate, X, y, schedule)[0] for _ in range(3 if first < 5 else 1))}


def _peer(workload: Workload, seconds: float) -> Iterator[dict[str, Any]]:
    """Lengthen the longer side of X fourfold for as long as the next run should fit in `seconds`."""
    side, end = "n" if workload.n >= workload.p else "p", time.perf_counter() + seconds
    length = getattr(workload, side)
    for size in sorted({max(length // 4**k, min(length, 2000)) for k in range(5)}):
        part = workload._replace(**{side: size})
        spent, _ = _timed(part.scikit_learn, *part.data())
        yield {"warm": spent, "shape": part[:2]}
        if time.perf_counter() + 5 * spent > end:
            return


def _check(name: str) -> Iterator[dict[str, Any]]:
    CHECKS[name]()
    yield {"passed": True}


def _work(stage: str, options: argparse.Namespace) -> None:
    """Print each finding at once, as a line of JSON: the process may be stopped at any time."""
    names, end = options.checks if stage == "checks" else options.workloads, time.perf_counter() + options.minutes * 60
    print(json.dumps(["machine", {"kind": jax.devices()[0].device_kind}]), flush=True)
    for done, name in enumerate(names):
        if stage == "checks":
            findings = _check(name)
        elif stage == "peer":
            findings = _peer(WORKLOADS[name].scaled(options.scale), (end - time.perf_counter()) / (len(names) - done))
        else:
            findings = _ours(WORKLOADS[name].scaled(options.scale), "wide" if stage == "device" else "auto")
        try:
            for finding in findings:
                print(json.dumps([name, finding]), flush=True)
        except Exception as error:  # One failure must not cost the rest of a rented machine's time.
            traceback.print_exc()
            print(json.dumps([name, {"error": type(error).__name__}]), flush=True)


# Each stage has a process of its own, and must end by this share of the time. What one saves goes to the next.
_STAGES = {"checks": 0.25, "device": 0.6, "cpu": 0.78, "peer": 0.97}


def _stage(stage: str, seconds: float, arguments: list[str]) -> dict[str, dict[str, Any]]:
    command = [sys.executable, "-m", "benchmarks.device", *arguments, "--stage", stage, "--minutes", str(seconds / 60)]
    environment = os.environ | ({"JAX_PLATFORMS": "cpu"} if stage in ("cpu", "peer") else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        process.kill()
        lines = process.communicate()[0].splitlines()
    found: dict[str, dict[str, Any]] = {}
    for name, finding in map(json.loads, lines):
        found.setdefault(name, {}).update(finding)
    return found


def _cell(finding: dict[str, Any], key: str = "warm") -> str:
    if key not in finding:
        return finding.get("error", "did not finish")
    return f"{finding[key]:.3g}" + ("" if finding.get("converged", True) else " (not converged)")


def markdown(found: dict[str, dict[str, dict[str, Any]]], options: argparse.Namespace) -> str:
    kind = found["device"].get("machine", {}).get("kind", "unknown")
    lines = [
        "# Device benchmark",
        "",
        f"Device: {kind}. {os.cpu_count()} cores, JAX {jax.__version__}, float64, {FOLDS} folds, {LAMBDAS} lambdas. "
        "Times are in seconds, and include transfers.",
        "",
        "| workload | mixes | device, first call | device | our CPU path | scikit-learn | over our CPU path "
        "| over scikit-learn | best scores differ by |",
        "|---|--:|--:|--:|--:|--:|--:|--:|--:|",
    ]
    gains, bound = [], ""
    for name in options.workloads:
        workload = WORKLOADS[name].scaled(options.scale)
        device, cpu, peer = (found[stage].get(name, {}) for stage in ("device", "cpu", "peer"))
        n, p = peer.get("shape", workload[:2])
        cut = (n, p) != workload[:2]
        over_cpu, over_peer = (
            other["warm"] / device["warm"] if "warm" in other and "warm" in device else None for other in (cpu, peer)
        )
        if over_peer:
            gains, bound = [*gains, over_peer], "at least " if cut else bound
        cells = [
            f"{workload.family}, {workload.n:,} x {workload.p:,}",
            str(len(workload.l1_ratios)),
            _cell(device, "first"),
            _cell(device),
            _cell(cpu),
            _cell(peer) + f" (scaled down to {n:,} x {p:,})" * cut,
            f"{over_cpu:.3g}x" if over_cpu else "",
            "at least " * cut + f"{over_peer:.3g}x" if over_peer else "",
            f"{abs(device['score'] / cpu['score'] - 1):.0e}" if "score" in device and "score" in cpu else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    if gains:
        mean, count = statistics.geometric_mean(gains), f"{len(gains)} of {len(options.workloads)} workloads"
        lines += ["", f"Geometric mean over scikit-learn, on {count}: {bound}{mean:.3g}x."]
    lines += ["", "| device test | result |", "|---|---|"]
    for name in options.checks:
        check = found["checks"].get(name, {})
        lines.append(f"| {name} | {'passed' if 'passed' in check else _cell(check)} |")
    return "\n".join(lines) + "\n"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("--run", action="store_true", help="run the device tests and the workloads")
    parser.add_argument("--minutes", type=float, default=7.5, help="the time that --run may take")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows and the columns")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--checks", nargs="*", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"), help="the folder for device.md")
    parser.add_argument("--stage", choices=_STAGES, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.stage:
        _work(options.stage, options)
        return 0
    if not options.run:
        workload = WORKLOADS["mid"].scaled(options.scale)
        steps = sequential_steps(workload)
        print(
            f"{steps:,} sequential loop steps for {workload.n} x {workload.p} with {FOLDS} folds, {len(MIXES)} mixes "
            f"and {LAMBDAS} lambdas. The target is at most {MOST_STEPS:,}."
        )
        return int(steps > MOST_STEPS)

    options.out.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    found = {
        stage: _stage(stage, start + share * 60 * options.minutes - time.perf_counter(), arguments)
        for stage, share in _STAGES.items()
    }
    table = markdown(found, options)
    (options.out / "device.md").write_text(table)
    print(table)
    passed = all("passed" in found["checks"].get(name, {}) for name in options.checks)
    return int(not (passed and all(found["device"].get(name, {}).get("converged") for name in options.workloads)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
