"""Time jaxpenreg and the peers that are installed, and write results.json and results.md."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.report import markdown
from benchmarks.workloads import TASKS, WORKLOADS, MissingDataError, Workload


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name, choices in (("workloads", WORKLOADS), ("tasks", TASKS), ("contestants", CONTESTANTS)):
        parser.add_argument(
            f"--{name}", nargs="+", choices=list(choices), default=None if name == "workloads" else list(choices)
        )
    parser.add_argument("--seconds", type=float, default=1.5, help="time to spend on each setting's warm calls")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a peer's process is stopped")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"), help="folder for the results")
    arguments = parser.parse_args()
    if arguments.seconds <= 0:
        parser.error("--seconds must be positive")

    # This process and its workers share a GPU, so none may claim most of its memory at the start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from benchmarks.measure import Referee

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
                data = Workload(*WORKLOADS[workload]())
            except MissingDataError as error:
                run["skipped"][workload] = str(error)
                continue
            print(f"{task}: {workload}", file=sys.stderr)
            row = {"workload": workload, "task": task, "n": len(data.y), "p": data.X.shape[1], "results": []}
            with tempfile.TemporaryDirectory() as folder:
                referee = Referee(data, TASKS[task], Path(folder), arguments.seconds, arguments.patience)
                for name in (OURS, *TASKS[task].peers):
                    if name not in run["versions"] or not CONTESTANTS[name].can_do(TASKS[task].action, data.family):
                        continue
                    try:
                        row["results"].append(referee.measure(name)._asdict())
                    except subprocess.SubprocessError as error:
                        late = isinstance(error, subprocess.TimeoutExpired)
                        run["skipped"][f"{name} on {workload}"] = f"over {error.timeout:.0f} s" if late else "failed"
            run["rows"].append(row)
            (arguments.out / "results.json").write_text(json.dumps(run, indent=1) + "\n")
    (arguments.out / "results.md").write_text(markdown(run))
    print(markdown(run))


if __name__ == "__main__":
    main()
