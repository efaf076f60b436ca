"""Write a run's results as Markdown."""

import statistics
from typing import Any

from benchmarks.contestants import OURS
from benchmarks.workloads import TASKS


def _milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1000:.3g}'):,g}"


def speed_up(row: dict[str, Any]) -> float | None:
    """The fastest peer's warm time over ours."""
    times = {result["contestant"]: result["warm_s"] for result in row["results"]}
    ours = times.pop(OURS, None)
    return min(times.values()) / ours if ours and times else None


def _table(rows: list[dict[str, Any]]) -> list[str]:
    lines = [
        "| workload | contestant | warm ms | first call ms | peak MB | objective error | setting | speed-up |",
        "|---|---|--:|--:|--:|--:|---|--:|",
    ]
    for row in rows:
        ratio = speed_up(row)
        for result in row["results"]:
            cells = [
                f"{row['workload']}, {row['n']:,} x {row['p']:,}" if result is row["results"][0] else "",
                result["contestant"],
                _milliseconds(result["warm_s"]),
                _milliseconds(result["first_s"]),
                "" if result["peak_mb"] is None else f"{result['peak_mb']:.0f}",
                "" if result["error"] is None else f"{result['error']:.0e}",
                ", ".join(
                    [f"tol {result['tol']:.0e}"] * bool(result["tol"])
                    + [f"{result['jobs']} jobs"] * (result["jobs"] > 1)
                ),
                f"**{ratio:.1f}x**" if ratio and result["contestant"] == OURS else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    if ratios := [ratio for row in rows if (ratio := speed_up(row))]:
        lines += ["", f"Geometric mean **{statistics.geometric_mean(ratios):.1f}x**, least {min(ratios):.1f}x."]
    return lines


def markdown(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = ["# Benchmark results", "", f"{run['machine']}. {versions}."]
    for key, task in TASKS.items():
        if rows := [row for row in run["rows"] if row["task"] == key]:
            lines += ["", f"## {task.title}", "", *_table(rows)]
    if run["skipped"]:
        lines += ["", "## Skipped", "", *(f"- {name}: {reason}" for name, reason in run["skipped"].items())]
    return "\n".join(lines) + "\n"
