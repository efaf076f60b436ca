"""The package's shape, its docs and its benchmark."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
# A module may import only from its own layer and later ones.
LAYERS = [
    "__main__", "cli", "estimators", "_storage", "_files",
    "_tuning", "_relaxed", "_stability", "_refits", "_streaming", "_processes",
    "plot", "_zou_hastie", "_criteria", "_cross_validation", "_path",
    "_row_fitter", "_training", "_working_set", "_screening", "_scores", "_metrics", "_folds", "_steps", "_elastic_net",
    "_least_squares", "_grid", "_fitting", "_dispatch", "_mesh", "_results", "_knots",
    "_inputs", "_options", "_backends", "_compiled", "_threads", "_progress", "_platforms",
    "_memory", "_newton", "_greedy", "_design", "_solver", "_families", "_frames", "_checks", "_penalties", "_arrays",
]  # fmt: skip


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True, capture_output=True, text=True).stdout


def test_imports_run_one_way_and_the_reference_stands_alone():
    for file in (ROOT / "jaxpenreg").rglob("*.py"):
        layer = file.relative_to(ROOT / "jaxpenreg").with_suffix("").parts[0]
        if layer == "__init__":
            continue
        allowed = ["reference"] if layer == "reference" else LAYERS[LAYERS.index(layer) :]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpenreg."):
                assert node.module.split(".")[1] in allowed, f"{file} imports {node.module}"


def test_importing_loads_no_optional_dependency():
    loaded = run_python("-c", "import sys, jaxpenreg; print(*sys.modules)").split()
    assert not {"sklearn", "matplotlib", "pandas", "threadpoolctl", "optax"} & set(loaded)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/families.md",
        "docs/greedy.md",
        "docs/estimators.md",
        "docs/gradients.md",
        "docs/selection.md",
        "docs/gpu.md",
    ],
)
def test_snippets_in_the_docs_run(page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    plt.switch_backend("agg")
    exec("\n".join(snippets), {})
    plt.close("all")


def test_the_benchmark_measures_and_reports(tmp_path):
    contestants = ["--contestants", "jaxpenreg", "scikit-learn"]
    run_python(
        "-m",
        "benchmarks",
        "--workloads",
        "diabetes",
        "--tasks",
        "cv",
        *contestants,
        "--seconds",
        "0.01",
        "--out",
        tmp_path,
    )
    ours, peer = json.loads((tmp_path / "results.json").read_text())["rows"][0]["results"]
    assert ours["error"] <= 1e-7
    assert peer["error"] <= 1e-5
    assert "Geometric mean" in (tmp_path / "results.md").read_text()
