"""Time one Python contestant in this process. `benchmarks.measure` describes the folder that it is given."""

import json
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.protocol import Problem


def memory_mb(field: str) -> float:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1024 if found else np.nan


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    problem = Problem.read(folder)
    contestant = CONTESTANTS[job["contestant"]]
    contestant.load()
    warnings.simplefilter("ignore")
    action = getattr(contestant, job["action"])

    before, times = memory_mb("VmRSS"), []
    while not times or (job["seconds"] and (len(times) < 2 or sum(times[1:]) < job["seconds"])):
        start = time.perf_counter()
        result = action(problem, job["tol"], job["jobs"])
        times.append(time.perf_counter() - start)
    (folder / "result.json").write_text(json.dumps({"times": times, "peak_mb": memory_mb("VmHWM") - before}))
    if not job["seconds"]:
        np.asarray(result, float).tofile(folder / "coef")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
