"""Time jaxpenreg and the peers that are installed, and write results.json and results.md."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

from benchmarks.contestants import CONTESTANTS
from benchmarks.report import markdown
from benchmarks.workloads import TASKS, WORKLOADS, MissingDataError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name, choices in (("workloads", WORKLOADS), ("tasks", TASKS), ("contestants", CONTESTANTS)):
        parser.add_argument(
            f"--{name}", nargs="+", choices=list(choices), default=None if name == "workloads" else list(choices)
        )
    parser.add_argument("--seconds", type=float, default=1.5, help="time to spend on each setting's warm calls")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"), help="folder for the results")
    arguments = parser.parse_args()
    if arguments.seconds <= 0:
        parser.error("--seconds must be positive")

    # This process and its workers share a GPU, so none may claim most of its memory at the start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from benchmarks.measure import measure

    found = {name: CONTESTANTS[name].version() for name in arguments.contestants}
    run: dict[str, Any] = {
        "machine": f"{os.cpu_count()} {platform.machine()} cores, JAX device: {jax.devices()[0].device_kind}, "
        f"Python {platform.python_version()}",
        "versions": {name: version for name, version in found.items() if version},
        "skipped": {name: "not installed" for name, version in found.items() if not version},
        "rows": [],
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    for task in arguments.tasks:
        for workload in arguments.workloads or TASKS[task].workloads:
            try:
                X, y = WORKLOADS[workload]()
            except MissingDataError as error:
                run["skipped"][workload] = str(error)
                continue
            print(f"{task}: {workload}", file=sys.stderr)
            results = [row._asdict() for row in measure(X, y, TASKS[task], list(run["versions"]), arguments.seconds)]
            run["rows"].append({"workload": workload, "task": task, "n": len(X), "p": X.shape[1], "results": results})
    (arguments.out / "results.json").write_text(json.dumps(run, indent=1) + "\n")
    (arguments.out / "results.md").write_text(markdown(run))
    print(markdown(run))


if __name__ == "__main__":
    main()
