"""Show results: as tables for people, and as JSON for programs."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxpenreg._results import CrossValidation, Fit, Path
from jaxpenreg.cli._recipe import Recipe
from jaxpenreg.cli._terminal import counted, printable

_PROPERTIES = ("lambda_min", "lambda_1se", "l1_ratio_min", "l1_norm")


def print_json(result: CrossValidation | Path, recipe: Recipe, n_rows: int) -> None:
    extra = {"targets": recipe.targets, "feature_names": recipe.feature_names, "n_rows": n_rows}
    print(json.dumps({**extra, **_plain(result)}, allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, CrossValidation | Path | Fit):
        names = [*(field.name for field in dataclasses.fields(value)), *_PROPERTIES]
        return {name: _plain(getattr(value, name)) for name in names if name != "model" and hasattr(value, name)}
    if isinstance(value, np.ndarray | np.generic):
        return np.ma.masked_array(value, ~np.isfinite(np.asarray(value, float))).tolist()
    return value


def print_tables(result: CrossValidation | Path, recipe: Recipe, n_rows: int) -> None:
    path = result.path if isinstance(result, CrossValidation) else result
    method = path.method
    if method == "elastic_net":
        method = {1.0: "lasso", 0.0: "ridge"}.get(float(path.l1_ratio), f"elastic net at l1_ratio {path.l1_ratio:g}")
    folds = f", {len(result.fold_scores)} folds" if isinstance(result, CrossValidation) else ""
    size = f"{counted(n_rows, 'row')}, {counted(len(recipe.feature_names), 'feature')}{folds}"
    print(printable(f"{', '.join(recipe.targets)}: {path.family} {method}, {size}"))
    if path.classes is not None and path.coef.ndim == 2:
        print(printable(f"The coefficients are log odds of {path.classes[1]!r} against {path.classes[0]!r}."))
    if isinstance(result, CrossValidation):
        _print_choices(result)
        _print_coefficients({"min": result.fit_min, "1se": result.fit_1se}, path, recipe)
    else:
        _print_changes(path, recipe.feature_names)
        _print_coefficients({"last model": path[-1]}, path, recipe)


def _print_choices(cv: CrossValidation) -> None:
    mean, se = (np.atleast_2d(array)[cv.index_ratio] for array in (cv.mean, cv.se))
    rows = []
    for rule, fit, index in (("min", cv.fit_min, cv.index_min), ("1se", cv.fit_1se, cv.index_1se)):
        place = str(index) if cv.lambdas is None else _number(fit.lam)
        rows.append([rule, place, _number(mean[index]), f"{se[index]:.3g}", str(cv.path.n_nonzero[index])])
    metric = "mse" if (cv.metric, cv.path.family) == ("deviance", "gaussian") else cv.metric
    _print(["rule", "step" if cv.lambdas is None else "lambda", f"CV {metric}", "se", "nonzero"], rows, text=(0,))


def _print_changes(path: Path, names: Sequence[str]) -> None:
    active = (path.coef != 0).reshape(len(path), len(names), -1).any(axis=2)
    changes = np.diff(active.astype(int), axis=0, prepend=0)
    rows = []
    for index, change in enumerate(changes):
        if change.any() or index in (0, len(path) - 1):
            moves = [
                f"{'+' if change[k] > 0 else '-'}{names[k]}" for k in path.entry_order[change[path.entry_order] != 0]
            ]
            lam = [] if path.lambdas is None else [_number(path.lambdas[index])]
            explained = f"{path.deviance_ratio[index]:z.4f}"
            rows.append([str(index), *lam, explained, str(active[index].sum()), ", ".join(moves)])
    header = ["index", *["lambda"] * (path.lambdas is not None), "explained", "nonzero", "enters or leaves"]
    _print(header, rows, text=(len(header) - 1,))


def _print_coefficients(fits: Mapping[str, Fit], path: Path, recipe: Recipe) -> None:
    names, outputs = recipe.feature_names, [""]
    if path.coef.ndim == 3:
        outputs = [f" [{output}]" for output in path.classes or recipe.targets]
    coef = np.stack([fit.coef.reshape(len(names), -1) for fit in fits.values()], axis=-1)
    intercept = np.stack([np.atleast_1d(fit.intercept) for fit in fits.values()], axis=-1)
    blocks = [("(intercept)", intercept)] * bool(intercept.any()) + [(names[k], coef[k]) for k in path.entry_order]
    rows = [
        [name + output, *map(_number, values)]
        for name, block in blocks
        for output, values in zip(outputs, block, strict=True)
        if values.any()
    ]
    _print(["in order of entry", *fits], rows, text=(0,))
    if unused := len(names) - coef.any(axis=(1, 2)).sum():
        print(f"Not shown: {counted(unused, 'feature')} at zero.")


def _number(value: Any) -> str:
    return f"{value:z.6g}"


def _print(header: Sequence[str], rows: Iterable[Sequence[str]], text: tuple[int, ...]) -> None:
    columns = (Column(name, justify="left" if k in text else "right", overflow="fold") for k, name in enumerate(header))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # Outside a terminal nothing wraps, so that each row is one line to search.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as capture:
        console.print(table)
    print("", *(line.rstrip() for line in capture.get().splitlines()), sep="\n")
